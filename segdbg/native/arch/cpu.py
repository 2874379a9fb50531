"""All that segdbg asks of a CPU."""

from collections.abc import Callable, Collection, Iterable, Mapping

from segdbg.model import stop
from segdbg.model.light_typing import NamedTuple
from segdbg.model.stop import Context, FatalSignal, Fault
from segdbg.native.memory import SMALLEST_PAGE, WORD, Memory, Region, read_available

EINTR, ERESTARTSYS, ERESTARTNOHAND = 4, 512, 514
# The kernel's own errors, for a call that it will start again or turn into EINTR.
_RESTART_CODES = (ERESTARTSYS, 513, ERESTARTNOHAND, 516)
THREAD_DESCRIPTOR_SIZE = 0x900
"""No libc's `struct pthread` is much longer."""
LONGEST_SCAN = 1 << 15
"""How many bytes of a function are searched for the addresses that it uses."""
_UNMAPPED, _FORBIDDEN, _NO_PAGE = PAGE_FAULTS = (
    (FatalSignal.SIGSEGV, stop.SEGV_MAPERR),
    (FatalSignal.SIGSEGV, stop.SEGV_ACCERR),
    (FatalSignal.SIGBUS, stop.BUS_ADRERR),
)


class SystemCall(NamedTuple):
    name: str | None
    arguments: tuple[int, ...]
    result: int
    """Minus the error number, if it failed."""

    @property
    def was_blocked(self) -> bool:
        return -self.result in (EINTR, *_RESTART_CODES)


class Instruction(NamedTuple):
    """What an instruction's text tells by itself."""

    text: str = ""
    """Without the disassembler's comment."""
    mnemonic: str = ""
    """Without prefixes such as `lock`."""
    operands: str = ""
    is_valid: bool = True
    is_trap: bool = False
    """Whether it is there to stop the program, so that every CPU refuses it."""
    divides: bool = False
    """Whether it divides integers."""
    returns: bool = False
    checks_return_address: bool = False
    """Whether it checks the signature of a return address, and so may refuse one that was overwritten."""
    branches: bool = False
    """Whether it is a call or a jump."""
    uses_memory: bool = False
    alignment: int | None = None
    """What its address must be a multiple of."""


class Cpu:
    """This class itself stands for a CPU that segdbg does not know: gdb can unwind there, but nothing is decoded."""

    name = machine = elf_machine = gdb_architecture = ""
    pc_register, sp_register = "pc", "sp"
    general_registers: tuple[str, ...] = ()
    """Those that a report holds."""
    wanted_registers: tuple[str, ...] = ()
    """Those that the methods below need in a `Context`."""
    float_registers: tuple[str, ...] = ()
    """gdb's names for those in which compilers keep floating-point variables."""
    elf_number = kernel_registers_size = kernel_floats_size = 0
    extra_registers: Mapping[int, str] = {}
    """Registers that are in a set of their own, by the number of that set in ptrace and in a core's notes."""
    call_number_set: int | None = None
    """The set that has the number of the system call, on a CPU whose kernel forgets it before a thread stops."""
    call_number_offset = 0
    """Where the general registers have it."""
    call_numbers: Mapping[str, int] = {}
    page_sizes: tuple[int, ...] = (SMALLEST_PAGE,)
    address_mask = -1
    """The bits of a pointer that loads and stores look at."""
    kept_registers: tuple[str, ...] = ()
    """Those that a call leaves as they were."""
    trampolines: Mapping[bytes, tuple[str, ...]] = {}
    """The code after the call in each trampoline of `python -X perf`, and where each word that it pops goes."""
    red_zone = 0
    """How many bytes below the stack pointer a function may use."""
    high_memory = 0x7000_0000_0000
    """Linux puts stacks, libraries and other mappings above this address."""
    sanitizer_shadow = 0
    """Where AddressSanitizer's shadow memory starts, with zeros. Other processes seldom have anything there."""

    @property
    def is_supported(self) -> bool:
        return bool(self.name)

    def page_size(self, edges: Iterable[int]) -> int:
        """From where mappings start and end: the largest size that all of them are multiples of."""
        sizes = self.page_sizes
        bits = 0
        for edge in edges if len(sizes) > 1 else ():
            bits |= edge
        return max((size for size in sizes if bits and bits % size == 0), default=sizes[0])

    def context_from_kernel(self, data: bytes) -> Context:
        """From a `user_regs_struct`, as ptrace and cores give it."""
        raise NotImplementedError

    def context_from_handler(self, ucontext: bytes, thread_pointer: int) -> Context:
        """From the start of the `ucontext_t` that a signal handler was given."""
        raise NotImplementedError

    def context_to_kernel(self, context: Context) -> bytes:
        raise NotImplementedError

    def notes_for_gdb(self, regions: list[Region]) -> dict[int, bytes]:
        """What else gdb needs for each thread in a core, by the note's number."""
        return {}

    def in_call(self, context: Context, call: SystemCall) -> Context:
        """`context`, changed to that of a thread that has stopped at the end of `call`."""
        raise NotImplementedError

    def before_call(self, context: Context, call: SystemCall) -> Context:
        """From the `context` at the end of some system call: one that makes `call` next, from the same place."""
        raise NotImplementedError

    def registers_for_gdb(self, context: Context) -> bytes:
        """The fixed start of gdb's `g` packet. Some gdb builds cannot read the XML that would describe any other."""
        raise NotImplementedError

    def view_for_gdb(
        self, contexts: Mapping[int, Context], memory: Memory, regions: list[Region]
    ) -> tuple[Mapping[int, Context], Memory]:
        """The threads and the memory, without what gdb could only understand through that XML."""
        return contexts, memory

    def call_name(self, number: int) -> str | None:
        return next((name for name, known in self.call_numbers.items() if known == number), None)

    def thread_descriptor(self, context: Context) -> int | None:
        """The thread's `pthread_t` lies in the `THREAD_DESCRIPTOR_SIZE` bytes from here."""
        return None

    def tls_vector_slot(self, context: Context) -> int | None:
        """Where glibc keeps the address of the thread's table of thread-local blocks (its DTV)."""
        return None

    def system_call(self, context: Context, memory: Memory) -> SystemCall | None:
        """The system call that a stopped thread is in."""
        return None

    def is_entering_call(self, context: Context) -> bool:
        """At ptrace's stop for a system call: whether it is the one before the call, so that there is no result yet."""
        raise NotImplementedError

    def faulting_address(self, context: Context, memory: Memory) -> int | None:
        """If the registers show that the thread's instruction has just faulted, an address that it must use.

        The fault may be a harmless one, which only brings a page in.
        """
        return None

    def position_in_signal_frame(self, context: Context) -> bytes:
        """Bytes by which to find the frame that the kernel saves for a handler. Most CPUs have sp and then pc."""
        return context.sp.to_bytes(WORD, "little") + context.pc.to_bytes(WORD, "little")

    def fault_in_signal_frame(
        self, memory: Memory, sp: int, fatal: Fault, pid: int, region_at: Callable[[int], Region | None]
    ) -> Fault | None:
        """The fault that a handler was called for, in the thread that later took `fatal`.

        `sp` is that of the signal trampoline's frame. None for a signal that was no fault, such as a timer's.
        """
        return None

    def is_valid_address(self, address: int) -> bool:
        """Whether the CPU would look the address up at all."""
        return True

    def decode(self, text: str) -> Instruction:
        """`text` is as gdb prints it."""
        mnemonic, _, operands = " ".join(text.split()).partition(" ")
        return Instruction(" ".join(text.split()), mnemonic, operands)

    def failed_access(self, fault: Fault, text: str, length: int, memory: Memory) -> tuple[int | None, str | None]:
        """The address that the faulting instruction used, and whether to `read`, `write` or `execute` it."""
        return fault.address, None

    def pointers_to(self, address: int, instruction: Instruction, registers: Mapping[str, int]) -> list[int]:
        """The registers' values that may be the pointer from which the instruction reached `address`."""
        return []

    def missing_feature(self, instruction: Instruction, flags: Collection[str]) -> str | None:
        """A flag of /proc/cpuinfo that the instruction needs, and that is not among `flags`."""
        return None

    def divisor(self, instruction: Instruction, registers: Mapping[str, int]) -> int | None:
        """The signed divisor of a division, if it was in a register."""
        return None

    def may_be_return_address(self, memory: Memory, address: int) -> bool:
        return True

    def is_in_trampoline(self, memory: Memory, return_address: int) -> bool:
        return any(read_available(memory, return_address, len(code)) == code for code in self.trampolines)

    def jump_targets(self, code: bytes, start: int) -> list[int]:
        """Where the long jumps in `code` lead. It is not disassembled, so a few of them may be false."""
        return []

    def called_slots(self, memory: Memory, function: range) -> list[int]:
        """The slots of the GOT through which a function calls others. A few of them may be false."""
        return []

    def loaded_addresses(self, memory: Memory, function: range) -> list[int]:
        """The addresses that a function takes, such as its strings'. A few of them may be false."""
        return []

    def is_same_code(self, one: bytes, other: bytes) -> bool:
        """Whether two copies of a function differ only in where they were linked."""
        return False

    def float_registers_for_gdb(self, saved: bytes) -> str:
        """What follows `registers_for_gdb` in the `g` packet, from a `Fault`'s `floats`. It is in hex.

        The length is always the same, and `xx` stands for a byte that is not known.
        """
        return ""

    def floats_from_gdb(self, values: bytes) -> bytes:
        """A `Fault`'s `floats`, from the values of `float_registers` one after another."""
        return b""

    def returns_first_member(self, code: bytes) -> bool:
        """Whether a C++ method only returns the member that follows the vtable pointer."""
        return False


def signed(value: int, bits: int) -> int:
    sign = 1 << (bits - 1)
    return (value + sign) % (2 * sign) - sign


def page_fault(region: Region | None, needed: str, was_present: bool, fatal: Fault) -> tuple[int, int]:
    """The signal and code that the kernel must have chosen. `needed` is the letter of a permission."""
    if fatal.number == FatalSignal.SIGBUS:
        return _NO_PAGE
    if region is None:
        return _UNMAPPED
    # A core may not tell a file's permissions, but a file is seldom mapped unreadable.
    if was_present or needed not in region.permissions.replace("???", "r"):
        return _FORBIDDEN
    return _NO_PAGE if region.path.startswith("/") else _UNMAPPED  # the latter is a guard region

"""All that segdbg asks of a CPU."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from segdbg.model.stop import Context, Fault
from segdbg.native.memory import SMALLEST_PAGE, WORD, Memory, Region, read_available

EINTR, ERESTARTSYS, ERESTARTNOHAND = 4, 512, 514
# The kernel's own errors, for a call that it will start again or turn into EINTR.
_RESTART_CODES = (ERESTARTSYS, 513, ERESTARTNOHAND, 516)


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
    call_number_offset = 0
    call_numbers: Mapping[str, int] = {}
    page_size = SMALLEST_PAGE
    kept_registers: tuple[str, ...] = ()
    """Those that a call leaves as they were."""
    trampolines: Mapping[bytes, tuple[str, ...]] = {}
    """The code after the call in each trampoline of `python -X perf`, and where each word that it pops goes."""
    red_zone = 0
    """How many bytes below the stack pointer a function may use."""
    high_memory = 0x7000_0000_0000
    """Linux puts stacks, libraries and other mappings above this address."""

    @property
    def is_supported(self) -> bool:
        return bool(self.name)

    def context_from_kernel(self, data: bytes) -> Context:
        """From a `user_regs_struct`, as ptrace and cores give it."""
        raise NotImplementedError

    def context_from_handler(self, ucontext: bytes, thread_pointer: int) -> Context:
        """From the start of the `ucontext_t` that a signal handler was given."""
        raise NotImplementedError

    def floats_address(self, ucontext: bytes) -> int:
        """Where the kernel saved the floating-point registers for that handler."""
        raise NotImplementedError

    def context_to_kernel(self, context: Context) -> bytes:
        raise NotImplementedError

    def in_call(self, context: Context, call: SystemCall) -> Context:
        """`context`, changed to that of a thread that has stopped at the end of `call`."""
        raise NotImplementedError

    def before_call(self, context: Context, call: SystemCall) -> Context:
        """From the `context` at the end of some system call: one that makes `call` next, from the same place."""
        raise NotImplementedError

    def registers_for_gdb(self, context: Context) -> bytes:
        """The fixed start of gdb's `g` packet. Some gdb builds cannot read the XML that would describe any other."""
        raise NotImplementedError

    def call_name(self, number: int) -> str | None:
        return next((name for name, known in self.call_numbers.items() if known == number), None)

    def thread_descriptor(self, context: Context) -> int | None:
        """The thread's `pthread_t`."""
        return None

    def tls_vector_slot(self, context: Context) -> int | None:
        """Where glibc keeps the address of the thread's table of thread-local blocks (its DTV)."""
        return None

    def system_call(self, context: Context) -> SystemCall | None:
        """The system call that a stopped thread is in."""
        return None

    def was_call_refused(self, context: Context) -> bool:
        """Whether the registers show a system call that was taken back before it ran, as seccomp does."""
        return False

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

"""aarch64: its registers, system calls, signal frames and instructions."""

import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from segdbg.model import stop
from segdbg.model.light_typing import TYPE_CHECKING
from segdbg.model.patterns import lazy_pattern
from segdbg.model.stop import Context, FatalSignal, Fault
from segdbg.native.arch.cpu import (
    ERESTARTSYS,
    LONGEST_SCAN,
    THREAD_DESCRIPTOR_SIZE,
    Cpu,
    Instruction,
    SystemCall,
    page_fault,
    signed,
)
from segdbg.native.memory import ADDRESS_SPACE, SMALLEST_PAGE, WORD, Memory, Region, read_available

if TYPE_CHECKING:
    from re import Match

_NUMBERED = tuple(f"x{n}" for n in range(31))
_ORDER = (*_NUMBERED, "sp", "pc", "cpsr")  # the same for ptrace, cores, signal frames and gdb
_REGISTERS = struct.Struct(f"<{len(_ORDER)}Q")
_THREAD_POINTER, _FIRST_ARGUMENT = "tpidr", "orig_x0"
_NT_ARM_TLS, _NT_ARM_SYSTEM_CALL, _NT_ARM_PAC_MASK = 0x401, 0x404, 0x406
_VECTORS_SIZE, _FLOATS_SIZE, _FLOAT_STATE_FOR_GDB = 512, 528, 8
_UNTAGGED = (1 << 56) - 1
_SIGNATURE_END = 55  # a signature takes the bits from the end of the address up to this one

# A signal frame is a siginfo and then a ucontext, which ends in records that each begin with a magic and a size.
_UCONTEXT_IN_FRAME = 128
_ADDRESS_IN_UCONTEXT, _REGISTERS_IN_UCONTEXT, _RECORDS_IN_UCONTEXT, _VECTORS_IN_UCONTEXT = 176, 184, 464, 480
_SYNDROME_RECORD = struct.Struct("<I4xQ")  # it follows the floating-point record
_SYNDROME_MAGIC = 0x45535201
_SVE_RECORD = lazy_pattern(rb"(?s)\x01EVS(?=..\0\0)")
_SIGINFO = struct.Struct("<i4xi4xQ")  # si_signo, si_code, si_addr
# Parts of the syndrome: the class of the exception, and the details of a failed access.
_CLASS_SHIFT, _FAILED_FETCH, _MISALIGNED_PC, _FAILED_ACCESS = 26, 0x20, 0x22, 0x24
_WAS_WRITE, _STATUS, _MISALIGNED, _FORBIDDEN = 0x40, 0x3F, 0x21, range(0x0C, 0x10)

_CALL_NUMBERS = {
    "io_getevents": 4, "epoll_pwait": 22, "fcntl": 25, "ioctl": 29, "flock": 32, "openat": 56, "read": 63, "write": 64,
    "readv": 65, "writev": 66, "pread64": 67, "pwrite64": 68, "sendfile": 71, "pselect6": 72, "ppoll": 73, "exit": 93,
    "exit_group": 94, "waitid": 95, "futex": 98, "nanosleep": 101, "clock_nanosleep": 115, "restart_syscall": 128,
    "kill": 129, "tkill": 130, "tgkill": 131, "rt_sigsuspend": 133, "rt_sigtimedwait": 137, "rt_sigreturn": 139,
    "semtimedop": 192, "semop": 193, "accept": 202, "connect": 203, "sendto": 206, "recvfrom": 207, "sendmsg": 211,
    "recvmsg": 212, "execve": 221, "accept4": 242, "recvmmsg": 243, "wait4": 260, "sendmmsg": 269, "getrandom": 278,
    "execveat": 281, "pidfd_send_signal": 424, "clone": 220, "io_uring_enter": 426, "epoll_pwait2": 441,
}  # fmt: skip
_CALL_NAMES = {number: name for name, number in _CALL_NUMBERS.items()}


class _Encoding(NamedTuple):
    """The bits that all instructions of one kind share."""

    mask: int
    bits: int

    def fits(self, code: int) -> bool:
        return code & self.mask == self.bits


_LENGTH = 4
_SVC, _BTI_C = 0xD4000001, 0xD503245F
_SIGNAL_RETURN = 0xD2801168  # mov x8, #139, to which a handler returns
_B, _B_OR_BL = _Encoding(0xFC000000, 0x14000000), _Encoding(0x7C000000, 0x14000000)
_CALLS = (_Encoding(0xFC000000, 0x94000000), _Encoding(0xFEFF0000, 0xD63F0000))  # bl; blr, which may check a signature
_BR_OR_BLR = _Encoding(0xFFDFFC1F, 0xD61F0000)
_ADR, _ADRP = _Encoding(0x9F000000, 0x10000000), _Encoding(0x9F000000, 0x90000000)
_ADD, _LDR = _Encoding(0xFFC00000, 0x91000000), _Encoding(0xFFC00000, 0xF9400000)  # with a 12-bit number
_ACCESS_WITH_NUMBER = _Encoding(0x3B000000, 0x39000000)
_ACCESSES = (_Encoding(0x0A000000, 0x08000000), _Encoding(0x9E000000, 0x84000000))  # the usual ones; SVE's
_CACHE_OPERATION, _BRK = _Encoding(0xFFFFF000, 0xD50B7000), _Encoding(0xFFE0001F, 0xD4200000)
_LONGEST_STUB, _LONGEST_ACCESSOR, _FARTHEST_OFFSET = 12, 48, 1 << 16
_TRAMPOLINES = {
    bytes.fromhex("fd7bc1a8 c0035fd6"): ("x29", "pc"),  # ldp x29, x30, [sp], #16; ret
    bytes.fromhex("fd7bc1a8 bf2303d5 c0035fd6"): ("x29", "pc"),  # the same, with autiasp
}
_RETURN_FIRST_MEMBER = [0xF9400400, 0xD65F03C0]  # ldr x0, [x0, #8]; ret

_WIDEST_ACCESS = 64  # bytes, of four vector registers
_MEMORY_OPERAND = lazy_pattern(
    r"\[(?P<base>x\d+|sp)(?:, #(?P<offset>-?\d+)(?P<in_vectors>, mul vl)?"
    r"|, (?P<index>[xw](?:\d+|zr))(?:, (?P<extension>lsl|[us]xt[wx])(?: #(?P<shift>\d))?)?)?\]"
)
_DATA_REGISTER = lazy_pattern(r"\b([wx])(?:\d+|zr),")
_WRITES = lazy_pattern(r"st|cas|swp|set|dc g?z?va|ld(?:add|clr|eor|set|[us]m(?:ax|in))")
_NEEDS_ALIGNMENT = lazy_pattern(
    r"(?:cas|swp|(?:ld|st)(?:add|clr|eor|set|[us]m(?:ax|in)))(?P<pair>p)?a?l?(?P<size>[bh])?"
    r"|(?:ld(?:a?x|a|ap|apu|la)|st(?:l?x|l|lu|ll))(?:(?P<both>p)|rs?(?P<part>[bhw])?)"
)
_SIZES = {"b": 1, "h": 2, "w": 4, "x": 8}
_CHECKS_RETURN_ADDRESS = ("autiasp", "autibsp", "retaa", "retab")
# The feature in /proc/cpuinfo that an instruction needs. The first match that the CPU lacks is named.
_NEEDS = [
    ("sme", r"sm(?:start|stop)\b.*|.*\bza\d*[hv]?\b.*"),
    ("sve", r".*\b(?:z\d\d?|p\d\d?)\b(?!>).*|(?:rdvl|add[vp]l|(?:cnt|inc|dec)[bhwd]) .*"),
    ("sve2", r"(?:n?match|histcnt|eor3|bcax|xar|bsl|[us]m(?:la|ul)l[bt]|while(?:ge|gt|rw|wr)) [zp]\d.*"),
    ("atomics", r"(?:cas|swp|(?:ld|st)(?:add|clr|eor|set|[us]m(?:ax|in)))\w* .*"),
    ("lrcpc", r"ldapr[bh]? .*"),
    ("ilrcpc", r"(?:ldapur|stlur)\w* .*"),
    ("i8mm", r"(?:[us]|us)mmla .*|(?:us|su)dot .*"),
    ("bf16", r"bf(?:dot|mmla|mlal[bt]|cvt\w*) .*"),
    ("asimddp", r"[us]dot v.*"),
    ("asimdfhm", r"fml[as]l2? .*"),
    ("asimdhp", r"f(?!cvt[ln]2? )\w+ v\d+\.[48]h.*"),
    ("fphp", r"f(?!cvt )\w+ h\d.*"),
    ("asimdrdm", r"sqrdml[as]h .*"),
    ("fcma", r"fc(?:add|mla) .*"),
    ("jscvt", r"fjcvtzs .*"),
    ("sha512", r"sha512\w+ .*"),
    ("sha3", r"(?:eor3|bcax|xar|rax1) v.*"),
    ("sha2", r"sha256\w+ .*"),
    ("sha1", r"sha1\w+ .*"),
    ("aes", r"aes\w+ .*"),
    ("pmull", r"pmull2? v\d+\.1q.*"),
    ("crc32", r"crc32\w+ .*"),
    ("paca", r"(?:reta[ab]|bl?ra[ab]z?|(?:pac|aut)[id]z?[ab])\b.*"),
    ("mops", r"(?:cpyf?|set)[pme]\w* .*"),
]


class Aarch64(Cpu):
    name, machine, elf_machine, gdb_architecture = "aarch64", "aarch64", "EM_AARCH64", "aarch64"
    general_registers = _ORDER
    wanted_registers = (*_ORDER, _THREAD_POINTER)
    float_registers = tuple(f"v{n}" for n in range(32))
    elf_number, kernel_registers_size, kernel_floats_size = 183, _REGISTERS.size, _FLOATS_SIZE
    extra_registers = {_NT_ARM_TLS: _THREAD_POINTER}
    call_number_set = _NT_ARM_SYSTEM_CALL
    call_number_offset = WORD * _ORDER.index("x8")
    call_numbers = _CALL_NUMBERS
    page_sizes = (4 << 10, 16 << 10, 64 << 10)
    address_mask = _UNTAGGED
    kept_registers = _NUMBERED[19:30]
    trampolines = _TRAMPOLINES
    high_memory = 1 << 38  # some kernels have addresses of only 39 bits
    sanitizer_shadow = 1 << 36

    def context_from_kernel(self, data: bytes) -> Context:
        registers = dict(zip(_ORDER, _REGISTERS.unpack_from(data), strict=True))
        return Context(registers["pc"], registers["sp"], registers)

    def context_from_handler(self, ucontext: bytes, thread_pointer: int) -> Context:
        context = self.context_from_kernel(ucontext[_REGISTERS_IN_UCONTEXT:])
        return context._replace(registers=context.registers | {_THREAD_POINTER: thread_pointer})

    def context_to_kernel(self, context: Context) -> bytes:
        return _REGISTERS.pack(*(context.registers.get(name, 0) % ADDRESS_SPACE for name in _ORDER))

    def notes_for_gdb(self, regions: list[Region]) -> dict[int, bytes]:
        return {_NT_ARM_PAC_MASK: _signature_mask(regions).to_bytes(WORD, "little") * 2}  # for data, and for code

    def in_call(self, context: Context, call: SystemCall) -> Context:
        changed = dict(zip((_FIRST_ARGUMENT, *_NUMBERED[1:6]), call.arguments, strict=False))
        changed |= {"x8": _CALL_NUMBERS[call.name or ""], "x0": call.result % ADDRESS_SPACE}
        return context._replace(registers=context.registers | changed | {"pc": context.pc, "sp": context.sp})

    def before_call(self, context: Context, call: SystemCall) -> Context:
        registers, pc = self.in_call(context, call).registers, context.pc - _LENGTH
        first = registers.pop(_FIRST_ARGUMENT)
        return Context(pc, context.sp, registers | {"pc": pc, "x0": first})

    def system_call(self, context: Context, memory: Memory) -> SystemCall | None:
        # No register says that a thread is in a call, so the code does. Where the call has ended, its result has
        # replaced the first argument. Where it will be restarted, the kernel has put that back, and the pc too.
        registers = context.registers
        if "x8" not in registers:
            return None
        name, first = _CALL_NAMES.get(registers["x8"]), registers.get(_FIRST_ARGUMENT, registers["x0"])
        arguments = (first, *(registers[each] for each in _NUMBERED[1:6]))
        if _FIRST_ARGUMENT in registers or _code_at(memory, context.pc - _LENGTH) == _SVC:
            return SystemCall(name, arguments, signed(registers["x0"], 64))
        return SystemCall(name, arguments, -ERESTARTSYS) if _code_at(memory, context.pc) == _SVC else None

    def is_entering_call(self, context: Context) -> bool:
        return context.registers["x7"] == 0  # the kernel shows 0 or 1 there during these stops

    def registers_for_gdb(self, context: Context) -> bytes:
        return self.context_to_kernel(context)[:-4]  # gdb's cpsr has four bytes

    def float_registers_for_gdb(self, saved: bytes) -> str:
        return saved[:_VECTORS_SIZE].hex().ljust(2 * (_VECTORS_SIZE + _FLOAT_STATE_FOR_GDB), "x")

    def floats_from_gdb(self, values: bytes) -> bytes:
        return values.ljust(_FLOATS_SIZE, b"\0") if len(values) == _VECTORS_SIZE else b""

    def view_for_gdb(
        self, contexts: Mapping[int, Context], memory: Memory, regions: list[Region]
    ) -> tuple[Mapping[int, Context], Memory]:
        view = _UnsignedMemory(memory, _signature_mask(regions), self)
        return {tid: view.context(context) for tid, context in contexts.items()}, view

    def thread_descriptor(self, context: Context) -> int | None:
        pointer = context.registers.get(_THREAD_POINTER)
        return pointer - THREAD_DESCRIPTOR_SIZE if pointer else None  # it ends at the thread pointer

    def tls_vector_slot(self, context: Context) -> int | None:
        return context.registers.get(_THREAD_POINTER)

    def fault_in_signal_frame(
        self, memory: Memory, sp: int, fatal: Fault, pid: int, region_at: Callable[[int], Region | None]
    ) -> Fault | None:
        # The frame has a siginfo only under SA_SIGINFO, so the signal is worked out from the rest.
        start = sp + _UCONTEXT_IN_FRAME
        ucontext = memory.read(start, _RECORDS_IN_UCONTEXT + _FLOATS_SIZE + _SYNDROME_RECORD.size)
        context = self.context_from_handler(ucontext, fatal.context.registers.get(_THREAD_POINTER, 0))
        code, call = _code_at(memory, context.pc), self.system_call(context, memory)
        if call and call.name == "tgkill" and call.result == 0 and call.arguments[2] in stop.FATAL_SIGNALS:
            return Fault(fatal.tid, context, call.arguments[2], stop.SI_TKILL, sender=pid)  # as raise() does
        floats = ucontext[_VECTORS_IN_UCONTEXT:][:_FLOATS_SIZE]
        fault = Fault(fatal.tid, context, fatal.number, None, context.pc, floats=floats)
        if _BRK.fits(code):
            return fault._replace(number=FatalSignal.SIGTRAP)
        # The syndrome and the address stay from the thread's last fault, so they count only if they fit the code.
        magic, syndrome = _SYNDROME_RECORD.unpack_from(ucontext, _RECORDS_IN_UCONTEXT + _FLOATS_SIZE)
        kind = syndrome >> _CLASS_SHIFT & 0x3F if magic == _SYNDROME_MAGIC else None
        address = int.from_bytes(ucontext[_ADDRESS_IN_UCONTEXT:][:WORD], "little")
        if kind == _MISALIGNED_PC and context.pc % _LENGTH:
            return fault._replace(number=FatalSignal.SIGBUS, code=stop.BUS_ADRALN)
        if kind == _FAILED_FETCH and (address ^ context.pc) & _UNTAGGED == 0:
            needed = "x"
        elif kind == _FAILED_ACCESS and _may_reach(code, context, address):
            needed = "w" if syndrome & _WAS_WRITE else "r"
        else:
            return fault if fatal.number == FatalSignal.SIGILL and not call else None
        told, reason, where = _SIGINFO.unpack(memory.read(sp, _SIGINFO.size))
        if syndrome & _STATUS == _MISALIGNED:
            told, reason = FatalSignal.SIGBUS, stop.BUS_ADRALN
        elif where != address or told not in (FatalSignal.SIGSEGV, FatalSignal.SIGBUS) or reason <= 0:
            told, reason = page_fault(region_at(address), needed, syndrome & _STATUS in _FORBIDDEN, fatal)
        return fault._replace(number=told, code=reason, address=address)

    def is_valid_address(self, address: int) -> bool:
        return address >> 48 & 0xFF in (0, 0xFF)  # the top byte is a tag, which loads and stores ignore

    def decode(self, text: str) -> Instruction:
        text = " ".join(text.partition("//")[0].split())
        mnemonic, _, operands = text.partition(" ")
        return Instruction(
            text,
            mnemonic,
            operands,
            is_valid=mnemonic not in (".inst", "udf"),  # zeros are `udf`, and compilers trap with `brk`
            is_trap=mnemonic in ("brk", "hlt"),
            returns=mnemonic.startswith("ret"),
            checks_return_address=mnemonic in _CHECKS_RETURN_ADDRESS,
            branches=mnemonic.startswith(("br", "blr")) and mnemonic != "brk",
            uses_memory=mnemonic == "dc" or any(start in operands for start in ("[x", "[sp", "[z")),
            alignment=_alignment(mnemonic, operands),
        )

    def failed_access(self, fault: Fault, text: str, length: int, memory: Memory) -> tuple[int | None, str | None]:
        instruction, address = self.decode(text), fault.address
        if address is None or not instruction.uses_memory:
            return address, None
        kind: str | None = "write" if _WRITES.match(instruction.text) else "read"
        reached = _reaching(address, instruction, fault.context.registers)
        if instruction.mnemonic.startswith("cpy"):  # it copies from its second pointer to its first
            kind = ("read" if reached[0] else "write") if reached else None
        # A handler is told the address without its top byte.
        return (reached[1] if reached else address), kind

    def pointers_to(self, address: int, instruction: Instruction, registers: Mapping[str, int]) -> list[int]:
        reached = _reaching(address, instruction, registers)
        # An atomic takes no offset, so its register may hold a field of a NULL object, and not the pointer itself.
        may_be_field = instruction.alignment and 0 < address < SMALLEST_PAGE and address % instruction.alignment == 0
        if reached is None or may_be_field:
            return []
        has_lost_tag = reached[1] != address
        return [pointer & _UNTAGGED if has_lost_tag else pointer for pointer in reached[2]]

    def missing_feature(self, instruction: Instruction, flags: Collection[str]) -> str | None:
        needed = (flag for flag, pattern in _NEEDS if lazy_pattern(pattern).fullmatch(instruction.text))
        return next((flag for flag in needed if flag not in flags), None)

    def may_be_return_address(self, memory: Memory, address: int) -> bool:
        if address % _LENGTH:
            return False
        before = _code_at(memory, address - _LENGTH)
        return any(call.fits(before) for call in _CALLS) or _code_at(memory, address) == _SIGNAL_RETURN

    def jump_targets(self, code: bytes, start: int) -> list[int]:
        return [_destination(place, each) for place, each in _placed(code, start) if _B.fits(each)]

    def called_slots(self, memory: Memory, function: range) -> list[int]:
        code = read_available(memory, function.start, min(len(function), LONGEST_SCAN))
        placed = dict(_placed(code, function.start))
        # Without a PLT, the slot is loaded and then called at once.
        slots = [
            slot
            for place, each, slot in _addresses_made(code, function.start)
            if _LDR.fits(each) and _BR_OR_BLR.fits(then := placed.get(place + _LENGTH, 0)) and _base(then) == each & 31
        ]
        for to in (_destination(place, each) for place, each in placed.items() if _B_OR_BL.fits(each)):
            stub = () if to in function else _addresses_made(read_available(memory, to, _LONGEST_STUB), to)
            slots += [slot for _, each, slot in stub if _LDR.fits(each) and _base(each) == 16]
        return list(dict.fromkeys(slots))

    def loaded_addresses(self, memory: Memory, function: range) -> list[int]:
        code = read_available(memory, function.start, min(len(function), LONGEST_SCAN))
        return [address for _, each, address in _addresses_made(code, function.start) if not _LDR.fits(each)]

    def is_same_code(self, one: bytes, other: bytes) -> bool:
        masked = list(_without_addresses(one))
        has_addresses = any(_ADRP.fits(each) or _B_OR_BL.fits(each) for each in masked)
        # All accessors of a static variable look alike, whatever they give access to.
        return masked == list(_without_addresses(other)) and (not has_addresses or len(one) > _LONGEST_ACCESSOR)

    def returns_first_member(self, code: bytes) -> bool:
        return [each for _, each in _placed(code, 0) if each != _BTI_C][:2] == _RETURN_FIRST_MEMBER


CPU = Aarch64()


class _UnsignedMemory:
    """Memory as a gdb needs it that was told nothing of the CPU's features.

    It would stop at a signed return address, and gdb 13 would spin for ever on a signal frame's SVE record.
    """

    def __init__(self, memory: Memory, signature_mask: int, cpu: Cpu) -> None:
        self._memory, self._mask, self._cpu = memory, signature_mask, cpu

    def read(self, address: int, size: int) -> bytes:
        skip = address % WORD
        data = self._memory.read(address - skip, -(-(skip + size) // WORD) * WORD)
        words = struct.unpack(f"<{len(data) // WORD}Q", data)
        data = struct.pack(f"<{len(words)}Q", *map(self._unsigned, words))
        return _SVE_RECORD.sub(bytes(4), data)[skip : skip + size]

    def context(self, context: Context) -> Context:
        link = context.registers.get("x30", 0)
        # A return that has failed leaves the bad address in both, and that one leads to no caller.
        has_failed = (link ^ context.pc) & _UNTAGGED == 0
        return context if has_failed else context._replace(registers=context.registers | {"x30": self._unsigned(link)})

    def _unsigned(self, word: int) -> int:
        bare = word & ~self._mask
        is_signed = bare != word and not word >> _SIGNATURE_END and self._cpu.may_be_return_address(self._memory, bare)
        return bare if is_signed else word


def _signature_mask(regions: list[Region]) -> int:
    """Only a tracer can ask for the mask, but the stack lies near the end of the addresses that are in use."""
    width = max(((region.end - 1).bit_length() for region in regions), default=48)
    return max((1 << _SIGNATURE_END) - (1 << width), 0)


def _code_at(memory: Memory, address: int) -> int:
    return int.from_bytes(read_available(memory, address, _LENGTH), "little")


def _placed(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Each instruction, after its address."""
    count = len(code) // _LENGTH
    return zip(range(start, start + len(code), _LENGTH), struct.unpack_from(f"<{count}I", code), strict=False)


def _base(code: int) -> int:
    return code >> 5 & 31


def _destination(place: int, branch: int) -> int:
    return place + _LENGTH * signed(branch, 26)


def _addresses_made(code: bytes, start: int) -> Iterator[tuple[int, int, int]]:
    """Where an address is completed, by which instruction, and the address. `adrp` gives its page beforehand."""
    pages: dict[int, int] = {}
    for place, each in _placed(code, start):
        distance = signed((each >> 5 & 0x7FFFF) << 2 | each >> 29 & 3, 21)
        if _ADRP.fits(each):
            pages[each & 31] = (place >> 12) + distance << 12
        elif _ADR.fits(each):
            yield place, each, place + distance
        elif (_ADD.fits(each) or _LDR.fits(each)) and _base(each) in pages:
            yield place, each, pages[_base(each)] + (each >> 10 & 0xFFF) * (WORD if _LDR.fits(each) else 1)
            pages.pop(each & 31, None)


def _without_addresses(code: bytes) -> Iterator[int]:
    with_pages = set()
    for _, each in _placed(code, 0):
        if _ADRP.fits(each):
            with_pages.add(each & 31)
            yield each & (_ADRP.mask | 31)
        elif _base(each) in with_pages and (_ADD.fits(each) or _ACCESS_WITH_NUMBER.fits(each)):
            with_pages.discard(each & 31)
            yield each & ~(0xFFF << 10)
        else:
            yield each & _B.mask if _B_OR_BL.fits(each) else each


def _may_reach(code: int, context: Context, address: int) -> bool:
    """Whether the instruction is a load or a store, and its registers point near `address`."""
    values = [context.registers[name] for name in (*_NUMBERED, "sp")]
    if _CACHE_OPERATION.fits(code):
        starts = [values[code & 31]]
    elif any(access.fits(code) for access in _ACCESSES):
        index = values[code >> 16 & 31]
        offsets = (each << shift for each in (0, index, index % 2**32, signed(index, 32)) for shift in range(5))
        starts = [values[_base(code)] + offset for offset in offsets]
    else:
        return False
    return any(abs(signed(address - start, 56)) < _FARTHEST_OFFSET for start in starts)


def _bases(mnemonic: str, operands: str) -> list["Match[str]"]:
    """The operands that are addresses. That of a cache operation, by which memset writes zeros, has no brackets."""
    return list(_MEMORY_OPERAND.finditer(f"[{operands.rpartition(' ')[2]}]" if mnemonic == "dc" else operands))


def _reaching(
    address: int, instruction: Instruction, registers: Mapping[str, int]
) -> tuple[int, int, list[int]] | None:
    """Which address operand led to `address`, the address with its top byte, and the values that may be the pointer."""
    for position, operand in enumerate(_bases(instruction.mnemonic, instruction.operands)):
        name = (operand["index"] or "xzr").replace("w", "x")
        index = 0 if name == "xzr" else registers.get(name)
        if operand["base"] not in registers or index is None:
            continue
        base = registers[operand["base"]]
        extended = {"sxtw": signed(index, 32), "uxtw": index % 2**32}.get(operand["extension"], index)
        offset = 0 if operand["in_vectors"] else int(operand["offset"] or 0)
        start = base + offset + (extended << int(operand["shift"] or 0))
        distance = signed(address - start, 56)
        if abs(distance) < _FARTHEST_OFFSET if operand["in_vectors"] else 0 <= distance < _WIDEST_ACCESS:
            # An index that is not scaled may as well be the pointer.
            is_plain_index = name != "xzr" and not operand["extension"]
            return position, (start + distance) % ADDRESS_SPACE, [base, index] if is_plain_index else [base]
    return None


def _alignment(mnemonic: str, operands: str) -> int | None:
    """Only atomic and ordered accesses need any."""
    found = _NEEDS_ALIGNMENT.fullmatch(mnemonic)
    data = _DATA_REGISTER.findall(operands.partition("[")[0])
    if not (found and data):
        return None
    return _SIZES[found["size"] or found["part"] or data[-1]] * (2 if found["pair"] or found["both"] else 1)

"""x86-64: its registers, system calls, signal frames and instructions."""

import struct
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from segdbg.errors import UnreadableMemory
from segdbg.model import stop
from segdbg.model.light_typing import TYPE_CHECKING
from segdbg.model.patterns import lazy_pattern
from segdbg.model.stop import Context, FatalSignal, Fault
from segdbg.native.arch.cpu import LONGEST_SCAN, PAGE_FAULTS, Cpu, Instruction, SystemCall, page_fault, signed
from segdbg.native.arch.x86_64_operands import LONGEST_INSTRUCTION, operand_address
from segdbg.native.memory import ADDRESS_SPACE, WORD, Memory, Region, read_available, read_word

if TYPE_CHECKING:
    from re import Match

_THREAD_POINTER = "fs_base"
_KERNEL_ORDER = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi"),
    *("orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs"),
)
_GDB_ORDER = ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)), "rip")
_SIGNAL_FRAME_ORDER = (
    *(f"r{n}" for n in range(8, 16)),
    *("rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip", "eflags", "segments", "err", "trapno"),
    *("oldmask", "cr2", "fpstate"),
)
_REGISTERS_IN_UCONTEXT, _SIGINFO_IN_FRAME = 40, 304
_SIGINFO = struct.Struct("<i4xi4xQ")  # si_signo, si_code, si_addr
_RESUME_FLAG = 1 << 16  # RF in eflags

_CALL_NUMBERS = {
    "read": 0, "write": 1, "open": 2, "poll": 7, "rt_sigreturn": 15, "ioctl": 16, "pread64": 17, "pwrite64": 18,
    "readv": 19, "writev": 20, "select": 23, "pause": 34, "nanosleep": 35, "sendfile": 40, "connect": 42,
    "accept": 43, "sendto": 44, "recvfrom": 45, "sendmsg": 46, "recvmsg": 47, "execve": 59, "exit": 60, "wait4": 61,
    "semop": 65, "fcntl": 72, "flock": 73, "rt_sigtimedwait": 128, "rt_sigsuspend": 130, "futex": 202,
    "io_getevents": 208, "restart_syscall": 219, "semtimedop": 220, "clock_nanosleep": 230, "exit_group": 231,
    "epoll_wait": 232, "tgkill": 234, "waitid": 247, "openat": 257, "pselect6": 270, "ppoll": 271,
    "epoll_pwait": 281, "accept4": 288, "recvmmsg": 299, "sendmmsg": 307, "getrandom": 318, "execveat": 322,
    "io_uring_enter": 426, "epoll_pwait2": 441, "kill": 62, "tkill": 200, "pidfd_send_signal": 424, "clone": 56,
}  # fmt: skip
_CALL_NAMES = {number: name for name, number in _CALL_NUMBERS.items()}
_CALL_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
_SEGMENT_OF_32_BIT_CODE = 0x23
_ENOSYS = 38  # the result of a call that has not begun
_SYSCALL_INSTRUCTION = b"\x0f\x05"

# The signal and its code for each of the CPU's exceptions, by trap number. A page fault is worked out apart.
_PAGE_FAULT = 14
_WAS_PRESENT, _WAS_WRITE, _WAS_FETCH = 1, 2, 16  # in a page fault's error code
_TRAPS = {
    0: (FatalSignal.SIGFPE, stop.FPE_INTDIV),
    3: (FatalSignal.SIGTRAP, None),
    6: (FatalSignal.SIGILL, stop.ILL_ILLOPN),
    12: (FatalSignal.SIGBUS, stop.SI_KERNEL),
    13: (FatalSignal.SIGSEGV, stop.SI_KERNEL),
    16: (FatalSignal.SIGFPE, None),
    17: (FatalSignal.SIGBUS, stop.SI_KERNEL),
    19: (FatalSignal.SIGFPE, None),
}

_JUMP = lazy_pattern(rb"(?s)(?:\xe9|\x0f[\x80-\x8f])(?=(....))")
# A call or a tail call, directly or through a slot; and the jump through a slot that a PLT entry begins with.
_CALL = lazy_pattern(rb"(?s)(?:[\xe8\xe9]|(\xff[\x15\x25]))(?=(....))")
_PLT_STUB = lazy_pattern(rb"(?s)(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)")
_LEA_FROM_RIP = lazy_pattern(rb"(?s)[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)")
# The operand of a call, of a jump, or of an access relative to rip.
_DISTANCE = lazy_pattern(rb"(?s)(?<=[\xe8\xe9\x05\x0d\x15\x1d\x25\x2d\x35\x3d])....")
_LONGEST_STUB, _LONGEST_ACCESSOR = 11, 48
_FXSAVE_SIZE, _XMM_IN_FXSAVE, _XMM_SIZE = 512, 160, 256
_X87_SIZE_FOR_GDB = 112  # eight registers of ten bytes, and eight control words
# `call rel32`, or `call r/m64` in each of its lengths, ending where the text does.
_ENDS_IN_CALL = lazy_pattern(
    rb"(?s)(?:\xe8....|\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97]....|[\x14\x94].....))\Z"
)
_TRAMPOLINES = {
    b"\x48\x83\xc4\x08\xc3": ("", "rip"),  # add $8,%rsp; ret
    b"\x5d\xc3": ("rbp", "rip"),  # pop %rbp; ret
}
_LONGEST_CALL = 7
_ENDBR64 = b"\xf3\x0f\x1e\xfa"
_RETURN_FIRST_MEMBER = b"\x48\x8b\x47\x08\xc3"  # mov 0x8(%rdi),%rax; ret
_WIDEST_ACCESS = 64  # bytes, of an AVX-512 register
_PREFIXES = lazy_pattern(r"^(?:(?:lock|rep\w*|bnd|notrack|data16|[c-gs]s|\{\w+\})\s+)+")
_NEEDS_ALIGNMENT = lazy_pattern(r"v?mov(?:ap[sd]|dqa\d*|ntp[sd]|ntdqa?)|cmpxchg16b|f?x(?:save|rstor)\w*")
_MEMORY_OPERAND = lazy_pattern(
    r"(?<![^,*])(?:%(?P<segment>[c-gs]s):)?(?=[-0(])(?P<displacement>-?0x[0-9a-f]+)?"
    r"(?:\((?:%(?P<base>\w+))?(?:,%(?P<index>\w+),(?P<scale>\d))?\))?(?![^,])"
)
_MASKS_AND_SPACES = lazy_pattern(r"\{.*?\}| ")
_BRANCH = lazy_pattern(r"call|j|loop|xbegin")
_READS_ITS_LAST_OPERAND = lazy_pattern(
    r"(?:cmp(?!xchg)|test|bt[wlq]?$|i?div|i?mul|call|jmp|push|v?ldmxcsr|f?xrstor|f(?!i?st|nst|xsave))"
)
_USES_THE_STACK = {"push": ("write", -8), "call": ("write", -8), "pop": ("read", 0), "ret": ("read", 0)}
# The flag in /proc/cpuinfo that an instruction needs, by its mnemonic and operands. The first match that the CPU lacks
# is named, so the list may be general where the instruction set is.
_NEEDS = [
    ("avx512f", r".*(?:%zmm|%k[0-7]|%[xy]mm(?:1[6-9]|[23]\d)|\{1to\d+\}).*|(?:vmovdq[au]\d+|vpternlog[dq]) .*"),
    ("amx_tile", r"(?:tile\w+|tdp\w+|(?:ld|st)tilecfg)\b.*"),
    ("avx512_fp16", r"v(?:add|sub|mul|div|sqrt|min|max|fn?m(?:add|sub)\d+)[ps]h .*"),
    ("avx512_bf16", r"(?:vdpbf16ps|vcvtne2ps2bf16) .*"),
    ("avx512_vnni", r"vpdp(?:busd|wssd)s? .*%zmm.*"),
    ("avx512vbmi", r"vperm(?:[it]2)?b .*"),
    ("xop", r"(?:vprot[bwdq]|vpcmov|vpperm|vfrcz[ps][sd]) .*"),
    ("fma4", r"vfn?m(?:add|sub)[ps][sd] .*"),
    ("3dnow", r"(?:femms|pf(?:add|mul|sub)\w*)\b.*"),
    ("sse4a", r"(?:extrq|insertq) .*"),
    ("avx", r"v\w+ .*%[xy]mm.*|vzero\w+"),
    ("fma", r"vfn?m(?:add|sub)\w*\d{3}[ps][sd] .*"),
    ("avx2", r"vp(?:add|sub|mul|and|x?or|cmp|s[lr][la]|shuf|ack|unpck)\w* .*%ymm.*|(?:vpbroadcast\w|v\w+i128) .*"),
    ("f16c", r"vcvt(?:ph2ps|ps2ph) .*"),
    ("bmi2", r"(?:s[ah][lr]x|mulx|rorx|pdep|pext|bzhi)[lq]? .*"),
    ("bmi1", r"(?:andn|bextr|bls(?:i|r|msk))[lq]? .*"),
    ("adx", r"ad[co]x[lq]? .*"),
    ("sha_ni", r"sha(?:1|256)\w+ .*"),
    ("sse4_2", r"(?:crc32\w?|pcmp[ei]str[im]|pcmpgtq) .*"),
    ("sse4_1", r"(?:pinsr[bdq]|pextr[bdq]|round[ps][sd]|pmov[sz]x\w+|ptest|p?blend\w+|pmulld) .*"),
    ("popcnt", r"popcnt\w? .*"),
]


class X86_64(Cpu):
    name, machine, elf_machine, gdb_architecture = "x86-64", "x86_64", "EM_X86_64", "i386:x86-64"
    pc_register, sp_register = "rip", "rsp"
    general_registers = (*_GDB_ORDER, "eflags")
    wanted_registers = (*general_registers, "orig_rax", _THREAD_POINTER, "gs_base")
    kernel_registers_size = WORD * len(_KERNEL_ORDER)
    elf_number, kernel_floats_size = 62, _FXSAVE_SIZE
    float_registers = tuple(f"xmm{n}" for n in range(16))
    call_number_offset = WORD * _KERNEL_ORDER.index("orig_rax")
    call_numbers = _CALL_NUMBERS
    red_zone = 128
    sanitizer_shadow = 0x7FFF8000
    kept_registers = ("rbx", "rbp", "r12", "r13", "r14", "r15")
    trampolines = _TRAMPOLINES

    def context_from_kernel(self, data: bytes) -> Context:
        return _context(_KERNEL_ORDER, data)

    def context_from_handler(self, ucontext: bytes, thread_pointer: int) -> Context:
        context = _context(_SIGNAL_FRAME_ORDER, ucontext[_REGISTERS_IN_UCONTEXT:])
        kept = {name: context.registers[name] for name in self.general_registers}
        return context._replace(registers=kept | {_THREAD_POINTER: thread_pointer})

    def context_to_kernel(self, context: Context) -> bytes:
        return b"".join((context.registers[name] % ADDRESS_SPACE).to_bytes(WORD, "little") for name in _KERNEL_ORDER)

    def in_call(self, context: Context, call: SystemCall) -> Context:
        changed = dict(zip(_CALL_ARGUMENTS, call.arguments, strict=False))
        changed |= {"orig_rax": _CALL_NUMBERS[call.name or ""], "rax": call.result % ADDRESS_SPACE}
        return context._replace(registers=context.registers | changed | {"rip": context.pc, "rsp": context.sp})

    def before_call(self, context: Context, call: SystemCall) -> Context:
        registers = self.in_call(context, call).registers
        pc = context.pc - len(_SYSCALL_INSTRUCTION)
        # With orig_rax at -1 the kernel takes the thread to be in no call, and so does not restart one itself.
        return Context(pc, context.sp, registers | {"rip": pc, "rax": registers["orig_rax"], "orig_rax": -1})

    def registers_for_gdb(self, context: Context) -> bytes:
        wide = [context.registers.get(name, 0) for name in _GDB_ORDER]
        narrow = [context.registers.get(name, 0) for name in ("eflags", "cs", "ss", "ds", "es", "fs", "gs")]
        return struct.pack("<17Q7I", *wide, *(value & 0xFFFFFFFF for value in narrow))

    def thread_descriptor(self, context: Context) -> int | None:
        return context.registers.get(_THREAD_POINTER)

    def tls_vector_slot(self, context: Context) -> int | None:
        return context.registers.get(_THREAD_POINTER, 0) + WORD

    def system_call(self, context: Context, memory: Memory) -> SystemCall | None:
        number = context.registers.get("orig_rax")
        if number is None or number > 0xFFFF:  # it is -1 outside a call
            return None
        is_32_bit = context.registers.get("cs") == _SEGMENT_OF_32_BIT_CODE  # its calls have other numbers
        arguments = tuple(context.registers[name] for name in _CALL_ARGUMENTS)
        return SystemCall(
            None if is_32_bit else _CALL_NAMES.get(number), arguments, signed(context.registers["rax"], 64)
        )

    def is_entering_call(self, context: Context) -> bool:
        return signed(context.registers["rax"], 64) == -_ENOSYS

    def faulting_address(self, context: Context, memory: Memory) -> int | None:
        registers = context.registers
        if not registers["eflags"] & _RESUME_FLAG or registers["cs"] == _SEGMENT_OF_32_BIT_CODE:
            return None
        code = read_available(memory, context.pc, LONGEST_INSTRUCTION)
        return operand_address(code, registers) if code else context.pc

    def fault_in_signal_frame(
        self, memory: Memory, sp: int, fatal: Fault, pid: int, region_at: Callable[[int], Region | None]
    ) -> Fault | None:
        # The frame has a siginfo only under SA_SIGINFO, so the signal is worked out from the saved registers.
        context = _context(
            _SIGNAL_FRAME_ORDER, memory.read(sp + _REGISTERS_IN_UCONTEXT, WORD * len(_SIGNAL_FRAME_ORDER))
        )
        saved = context.registers
        saved[_THREAD_POINTER] = fatal.context.registers[_THREAD_POINTER]
        before_pc = read_available(memory, context.pc - len(_SYSCALL_INSTRUCTION), len(_SYSCALL_INSTRUCTION))
        has_sent_itself_one = before_pc == _SYSCALL_INSTRUCTION and saved["rax"] == 0 and saved["rdi"] == pid
        if has_sent_itself_one and saved["rdx"] in stop.FATAL_SIGNALS:  # with tgkill, as raise() does
            return Fault(fatal.tid, context, saved["rdx"], stop.SI_TKILL, sender=pid)
        # The trap number stays from the thread's last fault. The resume flag is set only if this signal is one.
        if not saved["eflags"] & _RESUME_FLAG:
            return None
        floats = read_available(memory, saved["fpstate"], _FXSAVE_SIZE)
        if saved["trapno"] == _PAGE_FAULT:
            address = saved["cr2"]
            told, reason, where = _SIGINFO.unpack(memory.read(sp + _SIGINFO_IN_FRAME, _SIGINFO.size))
            if where != address or (told, reason) not in PAGE_FAULTS:
                needed = "x" if saved["err"] & _WAS_FETCH else "w" if saved["err"] & _WAS_WRITE else "r"
                told, reason = page_fault(region_at(address), needed, bool(saved["err"] & _WAS_PRESENT), fatal)
            return Fault(fatal.tid, context, told, reason, address, floats=floats)
        if saved["trapno"] not in _TRAPS:
            return None
        number, code = _TRAPS[saved["trapno"]]
        return Fault(fatal.tid, context, number, code, None if code == stop.SI_KERNEL else context.pc, floats=floats)

    def is_valid_address(self, address: int) -> bool:
        return address >> 47 in (0, (1 << 17) - 1)  # canonical: the top 17 bits agree

    def decode(self, text: str) -> Instruction:
        text = " ".join(text.partition("#")[0].split())
        mnemonic, _, operands = _PREFIXES.sub("", text).partition(" ")
        width = 64 if "%zmm" in operands else 32 if "%ymm" in operands else 16
        # SSE arithmetic from before AVX needs alignment even though its name does not say so.
        is_old_sse = "%xmm" in operands and not mnemonic.startswith(("v", "mov"))
        instruction = Instruction(
            text,
            mnemonic,
            operands,
            is_valid=not mnemonic.startswith(("(bad)", ".byte")),
            is_trap=mnemonic in ("ud0", "ud1", "ud2", "ud2a", "int3", "hlt"),
            divides=mnemonic.removeprefix("i").rstrip("bwlq") == "div",
            returns=mnemonic.startswith("ret"),
            branches=mnemonic.startswith(("call", "jmp")),
            alignment=width if _NEEDS_ALIGNMENT.fullmatch(mnemonic) or is_old_sse else None,
        )
        return instruction._replace(uses_memory=bool(_MEMORY_OPERAND.search(_bare_operands(instruction))))

    def failed_access(self, fault: Fault, text: str, length: int, memory: Memory) -> tuple[int | None, str | None]:
        instruction = self.decode(text)
        accesses = _accesses(instruction, length, fault.context)
        if fault.address is not None:
            kinds = (kind for address, kind in accesses if 0 <= fault.address - address < _WIDEST_ACCESS)
            return fault.address, next(kinds, None)
        # stop.SI_KERNEL comes with no address: one was not canonical, or not aligned as the instruction demands.
        suspects = [*accesses, *((to, "execute") for to in _destinations(instruction, accesses, fault.context, memory))]
        invalid = (access for access in suspects if not self.is_valid_address(access[0]))
        return next(invalid, accesses[0] if len(accesses) == 1 else (None, None))

    def pointers_to(self, address: int, instruction: Instruction, registers: Mapping[str, int]) -> list[int]:
        for operand in _MEMORY_OPERAND.finditer(_bare_operands(instruction)):
            start = _effective_address(operand, registers)
            if start is not None and 0 <= address - start < _WIDEST_ACCESS:
                # An index that is not scaled may as well be the pointer.
                names = (operand["base"], operand["index"] if operand["scale"] == "1" else None)
                return [registers[name] for name in names if name]
        return []

    def missing_feature(self, instruction: Instruction, flags: Collection[str]) -> str | None:
        text = f"{instruction.mnemonic} {instruction.operands}".strip()
        needed = (flag for flag, pattern in _NEEDS if lazy_pattern(pattern).fullmatch(text))
        return next((flag for flag in needed if flag not in flags), None)

    def divisor(self, instruction: Instruction, registers: Mapping[str, int]) -> int | None:
        name = instruction.operands.removeprefix("%")
        whole = "r" + name[1:] if name.startswith("e") else name.removesuffix("d")  # of eax or r8d
        if whole not in registers:
            return None
        return signed(registers[whole], 64 if name == whole else 32)

    def may_be_return_address(self, memory: Memory, address: int) -> bool:
        return bool(_ENDS_IN_CALL.search(read_available(memory, address - _LONGEST_CALL, _LONGEST_CALL)))

    def jump_targets(self, code: bytes, start: int) -> list[int]:
        jumps = _JUMP.finditer(code)
        return [start + jump.end(1) + int.from_bytes(jump[1], "little", signed=True) for jump in jumps]

    def called_slots(self, memory: Memory, function: range) -> list[int]:
        code, slots = read_available(memory, function.start, min(len(function), LONGEST_SCAN)), []
        for call in _CALL.finditer(code):
            to = function.start + call.end(2) + int.from_bytes(call[2], "little", signed=True)
            if call[1]:
                slots.append(to)
            elif to not in function and (stub := _PLT_STUB.match(read_available(memory, to, _LONGEST_STUB))):
                slots.append(to + stub.end() + int.from_bytes(stub[1], "little", signed=True))
        return list(dict.fromkeys(slots))

    def loaded_addresses(self, memory: Memory, function: range) -> list[int]:
        loads = _LEA_FROM_RIP.finditer(read_available(memory, function.start, min(len(function), LONGEST_SCAN)))
        return [function.start + load.end() + int.from_bytes(load[1], "little", signed=True) for load in loads]

    def is_same_code(self, one: bytes, other: bytes) -> bool:
        masked, distances = _DISTANCE.subn(bytes(4), one)
        # All accessors of a static variable look alike, whatever they give access to.
        return masked == _DISTANCE.sub(bytes(4), other) and (not distances or len(one) > _LONGEST_ACCESSOR)

    def float_registers_for_gdb(self, saved: bytes) -> str:
        return "xx" * _X87_SIZE_FOR_GDB + saved[_XMM_IN_FXSAVE:][:_XMM_SIZE].hex().ljust(2 * _XMM_SIZE, "x")

    def floats_from_gdb(self, values: bytes) -> bytes:
        return (bytes(_XMM_IN_FXSAVE) + values).ljust(_FXSAVE_SIZE, b"\0") if len(values) == _XMM_SIZE else b""

    def returns_first_member(self, code: bytes) -> bool:
        return code.removeprefix(_ENDBR64).startswith(_RETURN_FIRST_MEMBER)


CPU = X86_64()


def _context(names: tuple[str, ...], data: bytes) -> Context:
    registers = dict(zip(names, struct.unpack_from(f"<{len(names)}Q", data), strict=True))
    return Context(registers["rip"], registers["rsp"], registers)


def _bare_operands(instruction: Instruction) -> str:
    """Without masks. A direct branch has none: its number is where it leads, and is not read."""
    if _BRANCH.match(instruction.mnemonic) and not instruction.operands.startswith("*"):
        return ""
    return _MASKS_AND_SPACES.sub("", instruction.operands)


def _accesses(instruction: Instruction, length: int, context: Context) -> list[tuple[int, str]]:
    """Each address that the instruction reads or writes, where its registers tell."""
    operands, registers = _bare_operands(instruction), context.registers | {"rip": context.pc + length}
    found = []
    for operand in _MEMORY_OPERAND.finditer(operands):
        address = _effective_address(operand, registers)
        writes = operand.end() == len(operands) and not _READS_ITS_LAST_OPERAND.match(instruction.mnemonic)
        if address is not None:
            found.append((address, "write" if writes else "read"))
    if implied := _USES_THE_STACK.get(instruction.mnemonic.removesuffix("q")):
        found.append((context.sp + implied[1], implied[0]))
    return found


def _destinations(
    instruction: Instruction, accesses: list[tuple[int, str]], context: Context, memory: Memory
) -> list[int]:
    """Where a `ret`, or an indirect call or jump, was going. Empty if that is not known."""
    if instruction.returns or instruction.branches:
        if (register := instruction.operands.removeprefix("*%")) in context.registers:
            return [context.registers[register]]
        with suppress(UnreadableMemory):
            return [read_word(memory, address) for address, kind in accesses if kind == "read"][:1]
    return []


def _effective_address(operand: "Match[str]", registers: Mapping[str, int]) -> int | None:
    terms = [(operand["base"], 1), (operand["index"], int(operand["scale"] or 1))]
    terms += [(f"{operand['segment']}_base", 1)] if operand["segment"] in ("fs", "gs") else []
    if any(name and name not in registers for name, _ in terms):
        return None
    total = sum(registers[name] * scale for name, scale in terms if name)
    return (total + int(operand["displacement"] or "0", 16)) % ADDRESS_SPACE

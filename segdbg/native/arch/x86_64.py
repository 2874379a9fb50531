"""Everything that is particular to x86-64: register layouts, system calls, signal frames and instructions."""

import os
import re
import struct
from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP
from typing import NamedTuple

from segdbg.model.stop import Context
from segdbg.native.memory import Memory, read_available

IS_THIS_MACHINE = os.uname().machine == "x86_64"
GDB_ARCHITECTURE = "i386:x86-64"
THREAD_POINTER = "fs_base"
RED_ZONE = 128

_KERNEL_ORDER = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi"),
    *("orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs"),
)
_GDB_ORDER = ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)), "rip")
_SIGNAL_FRAME_ORDER = (
    *(f"r{n}" for n in range(8, 16)),
    *("rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip", "eflags", "segments", "err", "trapno"),
    *("oldmask", "cr2"),
)
REGISTERS_SIZE = 8 * len(_KERNEL_ORDER)
GENERAL_REGISTERS = (*_GDB_ORDER, "eflags")
WANTED_REGISTERS = (*GENERAL_REGISTERS, "orig_rax", THREAD_POINTER)
_WORD_MASK = (1 << 64) - 1


def _context(names: tuple[str, ...], data: bytes) -> Context:
    registers = dict(zip(names, struct.unpack_from(f"<{len(names)}Q", data), strict=True))
    return Context(registers["rip"], registers["rsp"], registers)


def context_from_kernel(data: bytes) -> Context:
    """From a `user_regs_struct`, as ptrace and cores give it."""
    return _context(_KERNEL_ORDER, data)


def registers_for_gdb(context: Context) -> bytes:
    """The fixed start of gdb's `g` packet. Some gdb builds cannot read the XML that would describe any other."""
    wide = [context.registers.get(name, 0) for name in _GDB_ORDER]
    narrow = [context.registers.get(name, 0) & 0xFFFFFFFF for name in ("eflags", "cs", "ss", "ds", "es", "fs", "gs")]
    return struct.pack("<17Q7I", *wide, *narrow)


# System calls

_CALL_NAMES = {
    0: "read",
    1: "write",
    2: "open",
    7: "poll",
    17: "pread64",
    18: "pwrite64",
    19: "readv",
    20: "writev",
    23: "select",
    34: "pause",
    35: "nanosleep",
    42: "connect",
    43: "accept",
    44: "sendto",
    45: "recvfrom",
    46: "sendmsg",
    47: "recvmsg",
    60: "exit",
    61: "wait4",
    65: "semop",
    72: "fcntl",
    73: "flock",
    16: "ioctl",
    128: "rt_sigtimedwait",
    130: "rt_sigsuspend",
    202: "futex",
    208: "io_getevents",
    219: "restart_syscall",
    220: "semtimedop",
    230: "clock_nanosleep",
    231: "exit_group",
    232: "epoll_wait",
    247: "waitid",
    257: "openat",
    270: "pselect6",
    271: "ppoll",
    281: "epoll_pwait",
    288: "accept4",
    299: "recvmmsg",
    426: "io_uring_enter",
    441: "epoll_pwait2",
}
# EINTR, and the kernel's own codes for a call that it will restart.
_INTERRUPTED = {-number & _WORD_MASK for number in (4, 512, 513, 514, 516)}


class SystemCall(NamedTuple):
    name: str | None
    arguments: tuple[int, ...]
    was_blocked: bool


def system_call(context: Context) -> SystemCall | None:
    """The system call that a stopped thread is in."""
    number = context.registers.get("orig_rax", _WORD_MASK)
    if number > 0xFFFF:
        return None
    arguments = tuple(context.registers[name] for name in ("rdi", "rsi", "rdx", "r10", "r8", "r9"))
    return SystemCall(_CALL_NAMES.get(number), arguments, context.registers["rax"] in _INTERRUPTED)


# Signal frames

PAGE_FAULT = 14
_SIGNALS_OF_TRAP = {
    0: (SIGFPE,),
    3: (SIGTRAP,),
    6: (SIGILL,),
    12: (SIGBUS,),
    13: (SIGSEGV,),
    PAGE_FAULT: (SIGSEGV, SIGBUS),
    16: (SIGFPE,),
    17: (SIGBUS,),
    19: (SIGFPE,),
}
_REGISTERS_IN_UCONTEXT = 40
_RESUME_FLAG = 1 << 16
_SYSCALL = b"\x0f\x05"


class SignalFrame(NamedTuple):
    """What the kernel saved for a handler. The siginfo is there only under SA_SIGINFO, so it is not used."""

    context: Context
    trap: int
    """The thread's last CPU exception: 0 for a division, and also if it never had one."""
    address: int

    @property
    def possible_signals(self) -> tuple[int, ...]:
        return _SIGNALS_OF_TRAP.get(self.trap, ())


def read_signal_frame(memory: Memory, trampoline_sp: int) -> SignalFrame:
    data = memory.read(trampoline_sp + _REGISTERS_IN_UCONTEXT, 8 * len(_SIGNAL_FRAME_ORDER))
    context = _context(_SIGNAL_FRAME_ORDER, data)
    return SignalFrame(context, context.registers["trapno"], context.registers["cr2"])


def was_faulting(context: Context) -> bool:
    """The CPU sets the resume flag for a fault and not for an interrupt, so a stale trap number is told by it."""
    return bool(context.registers["eflags"] & _RESUME_FLAG)


def signal_just_sent(context: Context, memory: Memory, pid: int) -> int | None:
    """The signal that a thread has this moment sent itself with tgkill, as raise() does."""
    registers = context.registers
    after_call = read_available(memory, context.pc - len(_SYSCALL), len(_SYSCALL)) == _SYSCALL
    return registers["rdx"] if after_call and registers["rax"] == 0 and registers["rdi"] == pid else None


# Instructions

_JUMP = re.compile(rb"(?:\xe9|\x0f[\x80-\x8f])(?=(....))", re.DOTALL)
# `call rel32`, or `call r/m64` in each of its lengths, ending where the text does.
_ENDS_IN_CALL = re.compile(
    rb"(?:\xe8....|\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97]....|[\x14\x94].....))\Z",
    re.DOTALL,
)
_MEMORY_OPERAND = re.compile(
    r"(?:%(?P<segment>[c-gs]s):)?(?P<displacement>-?0x[0-9a-f]+)?"
    r"\((?:%(?P<base>\w+))?(?:,%(?P<index>\w+),(?P<scale>\d))?\)"
)
_PREFIXES = {"lock", "rep", "repz", "repnz", "repe", "repne", "notrack", "bnd", "data16", "cs", "ds"}
_READS_ITS_LAST_OPERAND = re.compile(
    r"(?:cmp(?!xchg)|test|bt[wlq]?$|i?div|i?mul|call|jmp|push|v?ldmxcsr|f?xrstor|f(?!i?st|nst|xsave))"
)
_USES_THE_STACK = {"push": ("write", -8), "call": ("write", -8), "pop": ("read", 0), "ret": ("read", 0)}


class Access(NamedTuple):
    address: int
    kind: str


def follows_call(memory: Memory, address: int) -> bool:
    """Whether `address` could be a return address."""
    return bool(_ENDS_IN_CALL.search(read_available(memory, address - 7, 7)))


def jump_targets(code: bytes, start: int) -> list[int]:
    """Where the long jumps in `code` lead. It is not disassembled, so a few are chance."""
    return [start + jump.end() + 4 + int.from_bytes(jump[1], "little", signed=True) for jump in _JUMP.finditer(code)]


def accesses(instruction: str, length: int, context: Context) -> list[Access]:
    """The memory that an AT&T instruction touches, where its registers tell."""
    words = [word for word in instruction.partition("#")[0].split() if word not in _PREFIXES]
    if not words:
        return []
    mnemonic, operands = words[0], re.sub(r"\{.*?\}", "", "".join(words[1:]))
    found = []
    for operand in _MEMORY_OPERAND.finditer(operands):
        address = _effective_address(operand, length, context)
        writes = operand.end() == len(operands) and not _READS_ITS_LAST_OPERAND.match(mnemonic)
        if address is not None:
            found.append(Access(address, "write" if writes else "read"))
    if implied := _USES_THE_STACK.get(mnemonic.removesuffix("q")):
        found.append(Access(context.sp + implied[1], implied[0]))
    return found


def branch_target(instruction: str, length: int, context: Context, memory: Memory) -> int | None:
    """Where a `ret`, or an indirect call or jump, was going."""
    words = [word for word in instruction.split() if word not in _PREFIXES]
    if not words or not words[0].startswith(("ret", "call", "jmp")):
        return None
    if len(words) > 1 and re.fullmatch(r"\*%\w+", words[1]):
        return context.registers.get(words[1][2:])
    slots = [access.address for access in accesses(instruction, length, context) if access.kind == "read"]
    target = read_available(memory, slots[0], 8) if slots else b""
    return int.from_bytes(target, "little") if len(target) == 8 else None


def is_canonical(address: int) -> bool:
    return address >> 47 in (0, (1 << 17) - 1)


def _effective_address(operand: re.Match[str], length: int, context: Context) -> int | None:
    registers = context.registers | {"rip": context.pc + length}
    terms = [(operand["base"], 1), (operand["index"], int(operand["scale"] or 1))]
    terms += [(THREAD_POINTER, 1)] if operand["segment"] == "fs" else []
    if any(name and name not in registers for name, _ in terms):
        return None
    total = sum(registers[name] * scale for name, scale in terms if name)
    return (total + int(operand["displacement"] or "0", 16)) & _WORD_MASK


def returns_first_member(code: bytes) -> bool:
    """Whether a method is just `return this->first_member`, after the vtable pointer."""
    return code.removeprefix(b"\xf3\x0f\x1e\xfa").startswith(b"\x48\x8b\x47\x08\xc3")

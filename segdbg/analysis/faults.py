"""Reads a signal: what kind of access it was, and what the instruction was trying to do."""

import re

from segdbg.frames.plumbing import is_foreign_call
from segdbg.frames.stacks import crashed_call, native_frames, own_frames
from segdbg.model.facts import Facts

# The kernel maps nothing below vm.mmap_min_addr, which is this by default.
FIRST_PAGES = 0x10000
_SENT_CODES = ("SI_USER", "SI_TKILL", "SI_QUEUE")
_PREFIXES = re.compile(r"^(?:(?:lock|rep\w*|bnd|notrack|data16|[c-gs]s|\{\w+\})\s+)+")
_NEEDS_ALIGNMENT = re.compile(r"v?mov(?:ap[sd]|dqa\d*|ntp[sd]|ntdqa?)|cmpxchg16b|f?x(?:save|rstor)\w*")


def signal_name(facts: Facts) -> str | None:
    return facts.signal.name if facts.signal else None


def was_sent(facts: Facts) -> bool:
    """Whether a process asked for the signal, so that its address means nothing."""
    return facts.signal is not None and (facts.signal.code in _SENT_CODES or facts.signal.sender_pid is not None)


def is_protection_fault(facts: Facts) -> bool:
    """The CPU refused the instruction without looking the address up: it is not a valid one, or not aligned."""
    return signal_name(facts) in ("SIGSEGV", "SIGBUS") and facts.signal is not None and facts.signal.code == "SI_KERNEL"


def is_memory_fault(facts: Facts) -> bool:
    return (signal_name(facts) == "SIGSEGV" and not was_sent(facts)) or is_protection_fault(facts)


def is_data_fault(facts: Facts) -> bool:
    return is_memory_fault(facts) and not fetched_code(facts)


def fetched_code(facts: Facts) -> bool:
    """Whether the fault was in fetching the instruction itself."""
    if facts.signal and facts.signal.access:
        return facts.signal.access == "execute"
    counter = program_counter(facts)
    if counter is None or is_protection_fault(facts):
        return False
    return counter == facts.fault_address or (facts.fault_address is None and counter < FIRST_PAGES)


def program_counter(facts: Facts) -> int | None:
    registers = (facts.signal and facts.signal.registers) or {}
    innermost = next(iter(native_frames(facts.crashed_thread)), None)
    value = registers.get("rip") or registers.get("pc") or (innermost and innermost.pc)
    return int(value, 16) if value else None


def mnemonic(facts: Facts) -> str:
    return _instruction(facts).partition(" ")[0]


def operands(facts: Facts) -> str:
    return _instruction(facts).partition(" ")[2].strip()


def is_canonical(address: int) -> bool:
    """Whether x86-64 accepts it as an address at all: its top 17 bits must agree."""
    return address >> 47 in (0, 0x1FFFF)


def required_alignment(facts: Facts) -> int | None:
    """What the instruction asks of its address. Old SSE arithmetic asks 16 bytes even without saying so."""
    width = 64 if "%zmm" in operands(facts) else 32 if "%ymm" in operands(facts) else 16
    is_old_sse = "%xmm" in operands(facts) and not mnemonic(facts).startswith(("v", "mov"))
    return width if _NEEDS_ALIGNMENT.fullmatch(mnemonic(facts)) or is_old_sse else None


def is_deliberate_trap(facts: Facts) -> bool:
    return signal_name(facts) == "SIGTRAP" or mnemonic(facts) in ("ud0", "ud1", "ud2", "ud2a", "int3", "hlt", "brk")


def came_through_ctypes(facts: Facts) -> bool:
    """Whether Python handed the running C function its arguments raw, by ctypes or cffi."""
    return any(is_foreign_call(frame) for frame in crashed_call(facts))


def is_straight_from_ctypes(facts: Facts) -> bool:
    """Whether, besides, no library's own code has run since: the arguments are then the suspects."""
    own = own_frames(crashed_call(facts), facts)
    return bool(own) and all("_ctypes" in (frame.module or "") or "_cffi_" in (frame.module or "") for frame in own)


def _instruction(facts: Facts) -> str:
    text = (facts.signal and facts.signal.instruction) or ""
    return _PREFIXES.sub("", " ".join(text.split()))

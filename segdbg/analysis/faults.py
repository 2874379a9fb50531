"""Reads how the process died: the kind of signal, the instruction, and whether its last words explain it."""

from itertools import islice

from segdbg.frames import dying_words, functions
from segdbg.frames.functions import ENDINGS, is_named
from segdbg.frames.libraries import C_RUNTIME, FOREIGN_CALLERS, SANITIZERS, any_of, belongs_to
from segdbg.frames.origins import package_path
from segdbg.frames.plumbing import is_foreign_call, is_runtime
from segdbg.frames.stacks import crashed_call, native_frames, own_frames, passes_through, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, Confidence
from segdbg.model.facts import NO_NATIVE_STACK, Facts, Frame
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import Cpu, Instruction

# The kernel maps nothing below vm.mmap_min_addr, which is this by default.
FIRST_PAGES = 0x10000
_SANITIZER_REPORTS = any_of(r"[amt]san_report_\w+ [amt]san::Report\w+ sanitizer::(?:Die|Abort)")
_CTYPES_HELPERS = ("string_at", "wstring_at", "memoryview_at")
_SENT_CODES = ("SI_USER", "SI_TKILL", "SI_QUEUE")


def signal_name(facts: Facts) -> str | None:
    return facts.signal.name if facts.signal else None


def was_sent(facts: Facts) -> bool:
    """Whether a process asked for the signal, so that its address means nothing."""
    return facts.signal is not None and (facts.signal.code in _SENT_CODES or facts.signal.sender_pid is not None)


def is_protection_fault(facts: Facts) -> bool:
    """The CPU refused the instruction without looking the address up: it is not a valid one, or not aligned."""
    return signal_name(facts) in ("SIGSEGV", "SIGBUS") and facts.signal is not None and facts.signal.code == "SI_KERNEL"


def is_alignment_fault(facts: Facts) -> bool:
    """aarch64 says so, and before it looks the address up. So that may be a wild one as well."""
    return facts.signal is not None and facts.signal.code == "BUS_ADRALN"


def is_memory_fault(facts: Facts) -> bool:
    is_segfault = signal_name(facts) == "SIGSEGV" and not was_sent(facts)
    return is_segfault or is_protection_fault(facts) or is_alignment_fault(facts)


def is_data_fault(facts: Facts) -> bool:
    return is_memory_fault(facts) and not fetched_code(facts)


def may_be_bad_memory(facts: Facts) -> bool:
    """Whether it died as code does that misreads a structure or races with another thread."""
    return is_memory_fault(facts) or kind_of_words(facts) is dying_words.Kind.HEAP_CORRUPTION


def in_fork_handler(facts: Facts) -> bool:
    """Whether fork() had called a library's code, as pthread_atfork lets a library ask."""
    call = crashed_call(facts)
    forks = (at for at, frame in enumerate(call) if is_runtime(frame) and is_named(frame, functions.FORKING))
    return bool(own_frames(call[: next(forks, 0)], facts))


def hit_guard_region(facts: Facts) -> bool:
    """MADV_GUARD_INSTALL makes pages fault as if unmapped, while the memory map shows them as usable."""
    mapping = facts.mapping_at(facts.fault_address)
    return bool(mapping and mapping.writable and facts.signal and facts.signal.code == "SEGV_MAPERR")


def fetched_code(facts: Facts) -> bool:
    """Whether the fault was in fetching the instruction itself."""
    if facts.signal and facts.signal.access:
        return facts.signal.access == "execute"
    counter = program_counter(facts)
    if counter is None or is_protection_fault(facts):
        return False
    return counter == facts.fault_address or (facts.fault_address is None and counter < FIRST_PAGES)


def cpu(facts: Facts) -> Cpu:
    return cpus.of_machine(facts.environment.machine)


def page_size(facts: Facts) -> int:
    return cpu(facts).page_size(int(mapping.start, 16) | int(mapping.end, 16) for mapping in facts.mappings)


def instruction(facts: Facts) -> Instruction:
    return cpu(facts).decode((facts.signal and facts.signal.instruction) or "")


def registers(facts: Facts) -> dict[str, int]:
    return facts.signal.register_values if facts.signal else {}


def program_counter(facts: Facts) -> int | None:
    return _register(facts, cpu(facts).pc_register, "pc")


def stack_pointer(facts: Facts) -> int | None:
    return _register(facts, cpu(facts).sp_register, "sp")


def is_deliberate_trap(facts: Facts) -> bool:
    return signal_name(facts) == "SIGTRAP" or instruction(facts).is_trap


def failed_signature_check(facts: Facts) -> bool:
    """Newer aarch64 CPUs fault at the check itself. One that has no signing does not know `retaa` at all."""
    flags, checking = facts.environment.cpu_flags, instruction(facts)
    is_refused = signal_name(facts) == "SIGILL" and checking.checks_return_address
    return is_refused and not (flags and cpu(facts).missing_feature(checking, flags))


def came_through_ctypes(facts: Facts) -> bool:
    """Whether Python handed the running C function its arguments raw, by ctypes or cffi."""
    return any(is_foreign_call(frame) for frame in crashed_call(facts))


def is_straight_from_ctypes(facts: Facts) -> bool:
    """Whether only ctypes or cffi, and no other library, is on the call. The arguments are then the suspects."""
    own = own_frames(crashed_call(facts), facts)
    if own:
        return all(belongs_to(frame.module, FOREIGN_CALLERS) for frame in own)
    # With no native callers to go by, the Python frame may still be one of ctypes' own helpers.
    return any(
        package_path(frame.file) == "ctypes/__init__.py" and frame.function in _CTYPES_HELPERS
        for frame in python_frames(facts.crashed_thread)[:1]
    )


def lacks_native_stack(facts: Facts) -> bool:
    """Whether gdb was missing or failed, so that a missing caller shows nothing."""
    return any(gap.what == NO_NATIVE_STACK for gap in facts.gaps)


def _register(facts: Facts, name: str, general_name: str) -> int | None:
    """By the CPU's own name for it, else by `pc` or `sp`: from the signal, or failing that the innermost frame."""
    saved = (facts.signal and facts.signal.registers) or {}
    innermost = next(iter(native_frames(facts.crashed_thread)), None)
    value = saved.get(name) or saved.get(general_name) or getattr(innermost, general_name, None)
    return int(value, 16) if value else None


def ended_itself(facts: Facts) -> bool:
    """Whether the process chose to die. A log may give the words and no signal, and a sanitizer exits with none."""
    if signal_name(facts) is None:
        return facts.kind == "log" or (facts.kind == "crash" and facts.signal is None)
    if signal_name(facts) == "SIGABRT" or is_deliberate_trap(facts):
        return True
    if facts.kind == "log" and signal_name(facts) == "SIGILL":
        return True
    return (was_sent(facts) or facts.kind == "log") and bool(passes_through(crashed_call(facts), *ENDINGS))


def last_words(facts: Facts) -> str:
    """The message, unless the process outlived it: a caught panic may come long before an unrelated fault."""
    return (facts.message or "") if ended_itself(facts) else ""


def kind_of_words(facts: Facts) -> dying_words.Kind | None:
    return dying_words.kind_of(last_words(facts))


def trust_in_words(facts: Facts, *, backed: bool = False) -> Confidence:
    """Processes share their output, so the words may be another's unless the stack, or what `backed` says, agrees.

    A log has nothing but words.
    """
    failures = (functions.CHECK_FAILURES, functions.TERMINATIONS, functions.PYTHON_FATALITIES)
    return CERTAIN if backed or facts.kind == "log" or passes_through(crashed_call(facts), *failures) else LIKELY


def reporting_sanitizer(facts: Facts) -> Frame | None:
    """The frame by which a sanitizer was ending the process."""
    call = crashed_call(facts) if ended_itself(facts) else []
    callers_of_abort = (frame for frame in call if not belongs_to(frame.module, C_RUNTIME))
    stripped = (frame for frame in islice(callers_of_abort, 1) if belongs_to(frame.module, SANITIZERS))
    return passes_through(call[::-1], _SANITIZER_REPORTS) or next(stripped, None)

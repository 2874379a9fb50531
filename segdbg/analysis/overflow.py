"""Whether a fault was a thread running off the end of its stack."""

import re

from segdbg.analysis import faults
from segdbg.analysis.recursion import stack_consumer
from segdbg.frames import functions
from segdbg.frames.functions import is_named
from segdbg.frames.stacks import native_frames
from segdbg.model.causes import CERTAIN, LIKELY, Confidence
from segdbg.model.facts import Facts, Thread

# How far below the stack pointer code may reach: the red zone, and the probes ahead of a large frame.
_REACH = 64 << 10
# The kernel keeps this many pages free below the main thread's stack.
_GUARD_GAP_PAGES = 256
_CALLS_IN_A_LOG = 40  # of one function, before a log without registers is taken for an overflow
_SAYS_SO = re.compile(r"has overflowed its stack|Sanitizer: stack-overflow|Thread stack size exceeded")


def overflow_confidence(facts: Facts) -> Confidence | None:
    """None if the stack did not overflow, as far as can be told."""
    if _SAYS_SO.search(facts.message or "") and facts.kind == "log":
        return CERTAIN
    signal, thread = facts.signal, facts.crashed_thread
    if signal is None or signal.name not in ("SIGSEGV", "SIGBUS") or signal.access == "execute":
        return None
    if signal.code == "SI_KERNEL" or (signal.name == "SIGBUS" and facts.mappings):
        return None
    address, pointer, page = facts.fault_address, faults.stack_pointer(facts), faults.cpu(facts).page_size
    if address is None or pointer is None:
        return LIKELY if _only_recursion_shows(facts) else None
    if address < pointer - _REACH:
        return None
    if thread and thread.stack_start and thread.stack_end:
        start, end = int(thread.stack_start, 16), int(thread.stack_end, 16)
        if _came_from_stack(thread, pointer, start, end, page):
            return CERTAIN if address < start + page else None
    # The bounds are unknown, or it ran on a coroutine's stack. A smashed stack pointer faults near itself too.
    if address < pointer + _REACH and stack_consumer(facts):
        return LIKELY
    return LIKELY if pointer - page <= address < pointer and not facts.mappings else None


def _came_from_stack(thread: Thread, pointer: int, start: int, end: int, page: int) -> bool:
    """One huge frame takes the stack pointer far past the end, but its caller's is still inside."""
    callers = (int(frame.sp, 16) for frame in native_frames(thread) if frame.sp)
    return start - _GUARD_GAP_PAGES * page <= pointer < end or any(start <= caller < end for caller in callers)


def _only_recursion_shows(facts: Facts) -> bool:
    """A log may have no registers. Deep recursion then counts, unless the address is nowhere near a stack."""
    address = facts.fault_address
    if facts.kind != "log" or (address is not None and address < 1 << 32):
        return False
    consumer = stack_consumer(facts)
    if consumer is None or is_named(consumer.frame, functions.EVAL_LOOP, functions.EVAL_API):
        return False
    return consumer.calls >= _CALLS_IN_A_LOG

"""The allocator's own records were damaged."""

from itertools import takewhile

from segdbg.analysis import faults, known_messages, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.known_messages import explain
from segdbg.frames import functions, libraries
from segdbg.frames.dying_words import Kind
from segdbg.frames.functions import is_named
from segdbg.frames.plumbing import is_runtime
from segdbg.frames.stacks import crashed_call, passes_through
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts, Frame

_DAMAGED = (
    "the heap is damaged. It was noticed here, but the reason may be a write out of bounds or a bad free that other "
    "code made earlier"
)
_COMPARE_STACKS = "Compare this use with the memory's history, whose stacks --all shows."
# What PYTHONMALLOC=debug says when it finds a block damaged.
_DEBUG_HOOKS = ("bad trailing pad byte", "bad leading pad byte", "bad ID: Allocated using API")
# Where a PyThreadState keeps its interpreter. From Python 3.12 the allocator reads that field, so a fault at this
# address is a thread that has no thread state.
_INTERPRETER_FIELD = 0x10


@finds(Cause.HEAP_CORRUPTION)
def heap_corruption(facts: Facts) -> Diagnosis | None:
    call, words, kind = crashed_call(facts), faults.last_words(facts), faults.kind_of_words(facts)
    sanitizer = faults.reporting_sanitizer(facts)
    if (sanitizer or kind is Kind.SANITIZER) and (caught := explain(known_messages.SANITIZER_HEAP_ERRORS, facts, call)):
        advice = _COMPARE_STACKS if facts.memory_error and facts.memory_error.stacks else caught[1]
        return Diagnosis(faults.trust_in_words(facts, backed=bool(sanitizer)), caught[0], advice=advice)
    if sanitizer:
        return None
    complained = kind is Kind.HEAP_CORRUPTION or any(text in words for text in _DEBUG_HOOKS)
    # musl's allocator says nothing: its failed check is a trap instruction.
    trapped = faults.is_deliberate_trap(facts) and _c_allocator(call) and libraries.is_musl(call[0].module)
    if trapped or (faults.ended_itself(facts) and passes_through(call, functions.HEAP_COMPLAINTS)):
        confidence, evidence = CERTAIN, "the allocator's own check failed"
    elif complained:
        confidence = faults.trust_in_words(facts, backed=bool(_c_allocator(call)))
        evidence = "the allocator's own check failed" if confidence is CERTAIN else "the job's output says so"
    elif faults.is_data_fault(facts) and (allocator := _allocator(call, facts)):
        confidence, evidence = LIKELY, f"the fault is inside the allocator, in {wording.code_name(allocator)}"
    elif faults.signal_name(facts) == "SIGABRT" and not words and (allocator := _c_allocator(call)):
        confidence, evidence = LIKELY, f"the allocator aborted, in {wording.code_name(allocator)}"
    else:
        return None
    summary, advice = explain(known_messages.HEAP_COMPLAINTS, facts) or (_DAMAGED, None)
    return Diagnosis(confidence, summary, [evidence], advice or wording.find_the_bad_write(facts))


def _allocator(call: list[Frame], facts: Facts) -> Frame | None:
    if frame := _c_allocator(call):
        return frame
    # Without the GIL, Python's allocator faults on a healthy heap.
    thread = facts.crashed_thread
    if call and thread and (thread.gil == "held" or facts.kind == "log") and facts.fault_address != _INTERPRETER_FIELD:
        return call[0] if is_named(call[0], functions.PYTHON_ALLOCATION) else None
    return None


def _c_allocator(call: list[Frame]) -> Frame | None:
    """A stripped libc names only the function that was called, so look through its nameless helpers."""
    inside = list(takewhile(is_runtime, call))
    if passes_through(inside, functions.TERMINATIONS):
        return None
    in_library = (frame for frame in inside[:1] if libraries.belongs_to(frame.module, libraries.ALLOCATORS))
    return passes_through(inside[::-1], functions.ALLOCATION) or next(in_library, None)

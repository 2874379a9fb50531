"""The allocator's own records were damaged."""

import re
from itertools import takewhile

from segdbg.analysis import faults, wording
from segdbg.analysis.deaths import ended_itself, kind_of_words, last_words
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named
from segdbg.frames.plumbing import is_runtime
from segdbg.frames.stacks import crashed_call, passes_through
from segdbg.model.facts import Facts, Frame
from segdbg.model.report import Finding

_EARLIER = "It was noticed here, but other code may have done it earlier"
_DEBUG_HOOKS = ("bad trailing pad byte", "bad leading pad byte", "bad ID: Allocated using API")
# The allocator refused the very pointer that it was given, so its caller is the first suspect.
_REFUSED = re.compile(r"bad ID: Allocated using API|invalid pointer|double free detected|being freed was not allocated")
_SANITIZED = {
    "heap-buffer-overflow": "an access outside a block of heap memory",
    "heap-use-after-free": "a use of memory that was already freed",
    "double-free": "a second free of the same memory",
    "bad-free": "a free of memory that was never allocated",
    "attempting free on address": "a free of memory that was never allocated",
    "alloc-dealloc-mismatch": "memory being freed by the wrong function",
    "new-delete-type-mismatch": "an object being deleted as another type",
}


def heap_corruption(facts: Facts) -> Finding | None:
    call, words = crashed_call(facts), last_words(facts)
    misuse = next((meaning for error, meaning in _SANITIZED.items() if error in words), None)
    if misuse and kind_of_words(facts) == "sanitizer":
        return Finding(
            id="heap-corruption",
            confidence="certain",
            summary=f"the sanitizer caught {misuse}",
            advice="Its report in the job's output shows where the memory was allocated and freed.",
        )
    complained = kind_of_words(facts) == "heap-corruption" or any(text in words for text in _DEBUG_HOOKS)
    if complained or (ended_itself(facts) and passes_through(call, functions.HEAP_COMPLAINTS)):
        confidence, evidence = "certain", "the allocator's own check failed"
    elif faults.is_data_fault(facts) and (allocator := _allocator(call, facts)):
        confidence, evidence = "likely", f"the fault is inside the allocator, in {wording.code_name(allocator)}"
    elif faults.signal_name(facts) == "SIGABRT" and not words and (allocator := _c_allocator(call)):
        confidence, evidence = "likely", f"the allocator aborted, in {wording.code_name(allocator)}"
    else:
        return None
    summary = f"the heap is damaged, by a write out of bounds or a bad free. {_EARLIER}"
    if _REFUSED.search(words):
        summary = "a bad pointer was freed: it is not this allocator's, was freed before, or its header was overwritten"
    return Finding(
        id="heap-corruption",
        confidence=confidence,
        summary=summary,
        evidence=[evidence],
        advice=wording.find_the_bad_write(facts),
    )


def _allocator(call: list[Frame], facts: Facts) -> Frame | None:
    if frame := _c_allocator(call):
        return frame
    # Without the GIL, Python's allocator faults on a healthy heap.
    thread = facts.crashed_thread
    if call and thread and (thread.gil == "held" or facts.kind == "log") and (facts.fault_address or 0) != 0x10:
        return call[0] if is_named(call[0], functions.PYTHON_ALLOCATION) else None
    return None


def _c_allocator(call: list[Frame]) -> Frame | None:
    """A stripped libc names only the function that was called, so look through its nameless helpers."""
    inside = list(takewhile(is_runtime, call))
    if passes_through(inside, functions.TERMINATIONS):
        return None
    in_library = (frame for frame in inside[:1] if libraries.belongs_to(frame.module, libraries.ALLOCATORS))
    return passes_through(inside[::-1], functions.ALLOCATION) or next(in_library, None)

"""A memory checker caught the misuse itself, and so the facts have a `memory_error`."""

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames.dying_words import Kind
from segdbg.frames.stacks import was_freed_by_another_thread
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts, MemoryMisuse

_DAMAGE = {
    "use-after-free": "memory was written to after it had been freed",
    "overflow": "something has written past the end of a block of memory",
    "underflow": "something has written before the start of a block of memory",
}
_FIND_THE_WRITE = "Look at the native code that is given this block after the line that made it, and at its sizes."
_NEAR = 4096


@finds(Cause.USE_AFTER_FREE)
def use_after_free(facts: Facts) -> Diagnosis | None:
    advice = "Keep the memory's owner alive for as long as this code uses it, or give this code a copy."
    return _caught(facts, {"use-after-free": "memory was used after it had been freed"}, advice)


@finds(Cause.DOUBLE_FREE)
def double_free(facts: Facts) -> Diagnosis | None:
    advice = "Look for an object that is closed twice, or for two objects that both own this memory."
    return _caught(facts, {"double-free": "the same memory was freed a second time"}, advice)


@finds(Cause.INVALID_FREE)
def invalid_free(facts: Facts) -> Diagnosis | None:
    advice = "Free only the very pointer that was allocated, with the allocator that made it."
    return _caught(facts, {"invalid-free": "a pointer was freed that is not the start of an allocated block"}, advice)


@finds(Cause.BUFFER_OVERFLOW)
def buffer_overflow(facts: Facts) -> Diagnosis | None:
    summaries = {
        "overflow": "an access ran past the end of a block of memory",
        "underflow": "an access came before the start of a block of memory",
    }
    return _caught(facts, summaries, "Check the sizes, shapes, types and indices that this call is given.")


def _caught(facts: Facts, summaries: dict[str, str], advice: str) -> Diagnosis | None:
    """`summaries` are by the kind of error. A sanitizer's own report is `heap-corruption`."""
    error = facts.memory_error
    if error is None or error.kind not in summaries or faults.kind_of_words(facts) is Kind.SANITIZER:
        return None
    evidence = [_place_in_block(error)] if error.size is not None and error.offset is not None else []
    if error.found_later:
        evidence.append("only the damage was seen, at a free or at exit: the stack below is not of the bad write")
        return Diagnosis(CERTAIN, _DAMAGE[error.kind], evidence, _FIND_THE_WRITE)
    if was_freed_by_another_thread(facts):
        evidence.append("another thread freed it")
        advice = f"If the two threads run at once, put a threading.Lock around their calls. Otherwise: {advice}"
    if facts.guard and error.address is None:
        evidence.append(f"a pointer was read from a freed block of {wording.size(error.size or 0)}, and was followed")
    elif facts.guard and not -_NEAR <= (error.offset or 0) <= (error.size or 0) + _NEAR:
        evidence.append("that is far from it, so the block may not be the one that was meant")
        return Diagnosis(LIKELY, summaries[error.kind], evidence, advice)
    # valgrind lets the process go on after an error, so the signal may have come much later.
    if facts.kind == "log" and facts.signal and facts.signal.address != error.address:
        evidence.append("the process lived on after it, and the stack below is of the later signal")
        return Diagnosis(LIKELY, summaries[error.kind], evidence, advice)
    return Diagnosis(CERTAIN, summaries[error.kind], evidence, advice)


def _place_in_block(error: MemoryMisuse) -> str:
    size, offset = error.size or 0, error.offset or 0
    if offset < 0:
        place = f"{wording.size(-offset)} before"
    elif offset >= size:
        place = f"{wording.size(offset - size)} past the end of" if offset > size else "just past the end of"
    else:
        place = f"{wording.size(offset)} into" if offset else "the start of"
    return f"{error.address or 'the address'} is {place} a block of {wording.size(size)}"

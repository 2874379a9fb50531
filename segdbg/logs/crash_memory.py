"""What a memory checker's stacks say of the memory that was misused."""

from segdbg.logs.clues import Block
from segdbg.logs.joining import Crash
from segdbg.logs.parsing import Stack
from segdbg.model.facts import MemoryMisuse, PastStack


def memory_error_of(crash: Crash) -> MemoryMisuse | None:
    """The misuse that the signal came from, else the first."""
    errors = [error for stack in crash.stacks if (error := _misuse(stack))]
    fatal = [error for error in errors if error.address and error.address == crash.signal.address]
    return next(iter(fatal or errors), None)


def _misuse(stack: Stack) -> MemoryMisuse | None:
    kind, block = stack.heading.misuse, stack.block or Block()
    offset, size = block.offset, block.size
    if kind == "access":
        if offset is None or size is None:
            return None
        # An access that starts inside a live block is wrong only if it runs over the end.
        kind = "use-after-free" if block.freed and 0 <= offset < size else "overflow"
    if kind == "overflow" and (offset or 0) < 0:
        kind = "underflow"
    if kind == "invalid-free" and block.freed and offset == 0:
        kind = "double-free"
    if kind is None:
        return None
    past = {when: PastStack(frames=[entry.frame for entry in each.entries]) for when, each in stack.past.items()}
    return MemoryMisuse(
        kind=kind,
        address=block.address,
        size=size,
        offset=offset,
        allocated=past.get("allocated"),
        freed=past.get("freed"),
    )

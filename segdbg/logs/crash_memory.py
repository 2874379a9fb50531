"""What a memory checker's stacks say of the memory that was misused."""

from segdbg.logs.clues import Block, Line
from segdbg.logs.joining import Crash
from segdbg.logs.parsing import Stack, parse
from segdbg.model.facts import MemoryMisuse, PastStack


def memory_error_of(crash: Crash) -> MemoryMisuse | None:
    """The misuse that the signal came from, else the first."""
    errors = [error for stack in crash.stacks if (error := _misuse(stack))]
    fatal = [error for error in errors if error.address and error.address == crash.signal.address]
    return next(iter(fatal or errors), None)


def memory_error_in(report: str) -> MemoryMisuse | None:
    """From one report, exactly as its checker wrote it."""
    lines = [Line(number, text.strip(), " ".join(text.split())) for number, text in enumerate(report.split("\n"), 1)]
    errors = (_misuse(item) for _, item in parse(lines) if isinstance(item, Stack))
    return next(filter(None, errors), None)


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

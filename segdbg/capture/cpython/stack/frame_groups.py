"""A thread's calls as the frames of a report, the middle of a very deep stack left out."""

from msgspec import Struct

from segdbg.capture.cpython.cached_sources import Sources
from segdbg.capture.cpython.reprs import Reprs
from segdbg.capture.cpython.stack.links import Activation, Call
from segdbg.model.facts import Frame
from segdbg.model.printable import storable

INNERMOST_KEPT = 900
OUTERMOST_KEPT = 100


class FrameGroup(Struct, frozen=True, gc=False):
    """The frames of one activation of the eval loop. It has none if they are all hidden or left out."""

    anchor: int | None
    """An address in the eval loop's frame on the C stack. None on 3.8 and 3.9, and where damage has lost it."""
    frames: list[Frame]
    """Innermost first."""


def describe(activations: list[Activation], sources: Sources, reprs: Reprs | None) -> list[FrameGroup]:
    total = sum(len(activation.calls) for activation in activations)
    left_out = range(INNERMOST_KEPT, total - OUTERMOST_KEPT)
    groups = []
    position = 0
    for activation in activations:
        frames = []
        for call in activation.calls:
            if position in left_out:
                if position == left_out.start:
                    note = f"{len(left_out):,} Python frame{'' if len(left_out) == 1 else 's'} left out"
                    frames.append(Frame(kind="gap", note=note))
            elif isinstance(call, str):
                frames.append(Frame(kind="gap", note=call))
            else:
                frames.append(_frame(call, sources, reprs, is_outermost=position == total - 1))
            position += 1
        groups.append(FrameGroup(activation.anchor, frames))
    return groups


def _frame(call: Call, sources: Sources, reprs: Reprs | None, *, is_outermost: bool) -> Frame:
    code = call.code
    line = code.line(call.offset)
    source = sources.line(code, line, is_outermost=is_outermost) if line else None
    return Frame(
        kind="python",
        function=code.name and storable(code.name),
        file=code.file and storable(code.file),
        line=line,
        source=source and storable(source),
        locals=reprs.locals_of(call) if reprs else None,
    )

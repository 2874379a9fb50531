"""Merges a thread's Python frames into its native stack."""

import bisect
from collections.abc import Callable, Sequence
from itertools import pairwise

from segdbg.capture.cpython.stack.frame_groups import FrameGroup
from segdbg.capture.threads.native_frames import gap
from segdbg.model.facts import SIGNAL_FRAME, Frame

EVAL_SYMBOL = "_PyEval_EvalFrameDefault"  # the one function of the eval loop that has a C stack frame for each run
_UNPLACED = "the Python frames that follow could not be placed among the native ones"


def merge(
    native: list[Frame], groups: Sequence[FrameGroup], places: Sequence[int | None], *, has_handlers: bool = False
) -> list[Frame]:
    """Each group goes just inside the native frame that runs it. If one has no place, it and the rest follow a gap.

    `has_handlers` says that it is a tail-call build, which a stripped one's frames do not tell.
    """
    merged: list[Frame] = []
    used = placed = 0
    for group, place in zip(groups, places, strict=False):
        if group.frames:
            if place is None or place < used:
                break
            place = max(used, _inside_handler(native, place, has_handlers=has_handlers))
            merged += native[used:place] + group.frames
            used = place
        placed += 1
    merged += native[used:]
    unplaced = [frame for group in groups[placed:] for frame in group.frames]
    if unplaced and (not merged or merged[-1].kind != "gap"):
        merged.append(gap(_UNPLACED))
    return merged + unplaced


def _is_handler(frame: Frame) -> bool:
    return (frame.function or "").startswith("_TAIL_CALL_")


def _inside_handler(native: list[Frame], loop: int, *, has_handlers: bool) -> int:
    """In a tail-call build the eval loop calls one instruction's handler, which jumps to the next one's.

    That frame runs the group. With debug info, the handlers that jumped to it or were inlined may be frames too.
    """
    place = loop
    while place > 0 and _is_handler(native[place - 1]):
        place -= 1
    if place == loop > 0 and has_handlers:
        callee = native[place - 1]
        return place - (callee.function is None and callee.module == native[loop].module)
    return place


def places_by_anchor(native: list[Frame], groups: Sequence[FrameGroup], interpreter: str | None) -> list[int | None]:
    """A group's anchor is a local of the eval loop, so it lies between that frame's stack pointer and its caller's."""
    spans = sorted(
        (int(frame.sp, 16), int(caller.sp, 16), position)
        for position, (frame, caller) in enumerate(pairwise(native))
        if frame.sp
        and caller.sp
        and frame.module == interpreter
        and frame.function != SIGNAL_FRAME
        and not frame.inlined
    )
    places: list[int | None] = []
    for group in groups:
        nearest = bisect.bisect_right(spans, group.anchor or 0, key=lambda span: span[0]) - 1
        is_inside = nearest >= 0 and (group.anchor or 0) < spans[nearest][1]
        places.append(_eval_frame_within(native, spans[nearest][2]) if is_inside else None)
    return places


def _eval_frame_within(native: list[Frame], physical: int) -> int:
    """The eval loop may itself be inlined into the real frame."""
    position = physical
    while position > 0 and native[position - 1].inlined:
        position -= 1
        if native[position].function == EVAL_SYMBOL:
            return position
    return physical


def places_by_count(
    native: list[Frame], groups: Sequence[FrameGroup], is_eval_loop: Callable[[Frame], bool]
) -> list[int | None]:
    """Python 3.8 and 3.9 have no anchors, nor have recorded stacks, so the eval loop's frames are counted."""
    if any(map(_is_handler, native)):
        is_eval_loop = _is_handler  # The function that called it is small, and so may have been inlined.
    loops: list[int | None] = []
    for position, frame in enumerate(native):
        if frame.kind == "gap":
            return loops  # the outer end is unknown, so they are aligned from the inner one
        if not frame.inlined and is_eval_loop(frame):
            loops.append(position)
    if groups and any(frame.kind == "gap" for frame in groups[-1].frames[-1:]):
        return loops  # The same holds if the chain of Python frames is cut short.
    # The innermost loop may not have linked its frame yet, or may have unlinked it already.
    spare = len(loops) - len(groups)
    return loops[spare:] if spare in (0, 1) else []

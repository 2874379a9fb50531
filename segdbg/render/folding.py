"""Fold a stack until it fits: the interpreter's plumbing, recursion, long stays in one library, then the middle."""

import re
from collections.abc import Hashable
from itertools import groupby
from typing import NamedTuple

from segdbg.model import origins
from segdbg.model.facts import Frame, Thread
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.lines import counted
from segdbg.render.recursion import cycles

_LOCALS_LINES = 6
_STARTUP = re.compile(r"_start|_*libc_start_(call_)?main(_impl)?|_*(GI_+)?clone3?|start_thread|thread_start")
_TELLING = re.compile(r"Py_Finalize(Ex)?|gc_collect_main|_PyGC_Collect|atexit_callfuncs|_?take_gil|Py_Exit")
_PYTHON_PLUMBING = ("<frozen importlib", "<frozen runpy")
_C_LIBRARY = re.compile(r"lib(c|pthread)[.-]")
# How many frames of a stay in one library are kept at its inner and its outer end, from roomy to tight.
_ENDS = ((7, 3), (4, 2), (2, 1), (1, 1))
_NAMELESS_ENDS = (2, 1)


class Row(NamedTuple):
    """A frame, or a note that stands for several `frames`."""

    frame: Frame | None = None
    note: str = ""
    frames: int = 1
    role: str = ""
    """`culprit` or `location`. A row with a role is never folded away."""
    source: bool = False
    locals: int = 0
    """How many lines its locals may take."""
    in_cycle: bool = False

    @property
    def height(self) -> int:
        return 1 + self.source + self.locals


def all_rows(thread: Thread, report: Report) -> list[Row]:
    roles = _roles(thread, report)
    return [
        Row(frame, role=roles.get(index, ""), source=bool(frame.source), locals=len(frame.locals or ()))
        for index, frame in enumerate(thread.frames)
    ]


def folded_rows(thread: Thread, report: Report, room: int) -> list[Row]:
    """Rows of at most `room` lines in all, if that is at least 9."""
    rows = _fold_recursion(_without_plumbing(thread, report))
    for ends in _ENDS:
        folded = _with_details(_fold_stays(rows, ends), room)
        if _height(folded) <= room:
            return folded
    return _cut_middle(_with_details(_fold_stays(rows, _ENDS[-2]), room), room)


def stack_key(frame: Frame) -> Hashable:
    return frame.kind, frame.function, frame.file, frame.line, frame.module, frame.offset or frame.pc, frame.note


def _height(rows: list[Row]) -> int:
    return sum(row.height for row in rows)


def _roles(thread: Thread, report: Report) -> dict[int, str]:
    culprit, location = report.culprit, report.python_location
    roles: dict[str, int] = {}
    for index, frame in enumerate(thread.frames):
        if frame.kind == "python":
            here = location and location.tid in (None, thread.tid)
            if location and here and (frame.file, frame.line) == (location.file, location.line):
                roles.setdefault("location", index)
        elif culprit and (thread.crashed or not report.crashed_thread):
            same_place = frame.function or culprit.offset in (None, frame.offset)
            if (frame.function, frame.module) == (culprit.function, culprit.module) and same_place:
                roles.setdefault("culprit", index)
    return {index: role for role, index in roles.items()}


def _without_plumbing(thread: Thread, report: Report) -> list[Row]:
    """The interpreter's own frames stay where they are the innermost: there they are what was running."""
    roles = _roles(thread, report)
    last = _last_before_startup(thread.frames)
    has_python = any(frame.kind == "python" for frame in thread.frames)
    rows, innermost = [], True
    for index, frame in enumerate(thread.frames):
        if frame.kind == "python":
            innermost = False
            plumbing = (frame.file or "").startswith(_PYTHON_PLUMBING)
        elif frame.kind == "native" and origins.is_interpreter(frame, report):
            unhelpful = has_python and (not frame.function or frame.inlined)
            plumbing = (unhelpful or not innermost) and not _TELLING.fullmatch(frame.function or "")
        else:
            innermost = innermost and _in_c_library(frame)
            plumbing = index > last
        if not plumbing or index == 0 or index in roles:
            rows.append(Row(frame, role=roles.get(index, "")))
    return rows


def _in_c_library(frame: Frame) -> bool:
    return bool(_C_LIBRARY.match(places.base_name(frame.module or "")))


def _last_before_startup(frames: list[Frame]) -> int:
    last = len(frames) - 1
    while last > 0 and (_STARTUP.fullmatch(frames[last].function or "") or _in_c_library(frames[last])):
        last -= 1
    return len(frames) - 1 if last == 0 and _in_c_library(frames[0]) else last


def _fold_recursion(rows: list[Row]) -> list[Row]:
    folded, position = [], 0
    for cycle in cycles([row.frame and stack_key(row.frame) for row in rows]):
        turn_end = cycle.start + cycle.period
        subject = "the frame above repeats" if cycle.period == 1 else f"the {cycle.period} frames above repeat"
        note = Row(note=f"{subject} {counted(cycle.turns - 1, 'more time')}", frames=cycle.end - turn_end)
        turn = [row._replace(in_cycle=True) for row in rows[cycle.start : turn_end]]
        folded += [*rows[position : cycle.start], *turn, note, *(row for row in rows[turn_end : cycle.end] if row.role)]
        position = cycle.end
    return folded + rows[position:]


def _library(row: Row) -> str | None:
    frame = row.frame
    if frame is None or frame.kind == "gap":
        return None
    if frame.kind != "python":
        return places.module_name(frame.module) if frame.module else None
    inside = origins.package_path(frame.file) if frame.file else None
    return inside and places.base_name(inside.partition("/")[0]).lstrip("_")


def _fold_stays(rows: list[Row], ends: tuple[int, int]) -> list[Row]:
    folded: list[Row] = []
    for (library, _), group in groupby(rows, key=lambda row: (_library(row), row.in_cycle)):
        stay = list(group)
        nameless = not any(row.frame and row.frame.function for row in stay)
        inner, outer = min(ends, _NAMELESS_ENDS) if nameless else ends
        kept = {*range(inner), *range(len(stay) - outer, len(stay))}
        folded += _keeping(stay, kept, f" in {library}") if library else stay
    return folded


def _keeping(rows: list[Row], kept: set[int], where: str = "") -> list[Row]:
    """The `kept` rows and those with a role, and a note for each stretch between them."""
    result: list[Row] = []
    for keep, group in groupby(enumerate(rows), key=lambda item: item[0] in kept or bool(item[1].role)):
        stretch = [row for _, row in group]
        count = sum(row.frames for row in stretch)
        result += (
            stretch if keep or _height(stretch) == 1 else [Row(note=counted(count, "more frame") + where, frames=count)]
        )
    return result


def _with_details(rows: list[Row], room: int) -> list[Row]:
    """Source for the user's own lines and the innermost Python frame; locals for the user's line."""
    detailed, innermost = [], True
    for row in rows:
        frame = row.frame
        if frame and frame.kind == "python":
            own = bool(frame.file and origins.python_origin(frame.file) == "user")
            local_lines = min(len(frame.locals or ()), _LOCALS_LINES, room // 6) if row.role else 0
            row = row._replace(source=bool(frame.source) and (own or innermost or bool(row.role)), locals=local_lines)
            innermost = False
        elif frame and row.role:
            row = row._replace(source=bool(frame.source))
        detailed.append(row)
    return detailed


def _cut_middle(rows: list[Row], room: int) -> list[Row]:
    """Keep what is nearest to the innermost frame, to the rows with a role, and to the outermost frame."""
    rows = [row if row.role else row._replace(source=False) for row in rows]
    anchors = [index for index, row in enumerate(rows) if row.role]

    def distance(index: int) -> int:
        to_anchor = min((2 * abs(index - anchor) for anchor in anchors), default=len(rows))
        return min(index, to_anchor, 4 * (len(rows) - index))

    nearest = sorted(range(len(rows)), key=distance)[:room]
    cut = _keeping(rows, set(nearest))
    while nearest and _height(cut) > room:
        del nearest[-max((_height(cut) - room) // 2, 1) :]
        cut = _keeping(rows, set(nearest))
    return [_without_stale_period(row, cut[max(index - 1, 0)]) for index, row in enumerate(cut)]


def _without_stale_period(row: Row, above: Row) -> Row:
    """A note must not point at frames above it that have been cut."""
    if row.frame is None and above.frame is None and "above" in row.note:
        return row._replace(note=f"{counted(row.frames, 'more frame')} of recursion")
    return row

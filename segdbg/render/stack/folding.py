"""Fold a stack until it fits: plumbing, recursion, C++ scaffolding, long runs in one library, then the middle."""

from collections.abc import Hashable
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from segdbg.frames import origins
from segdbg.frames.plumbing import is_library_code
from segdbg.frames.worth_showing import telling_frames
from segdbg.model.facts import Frame, Thread
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.lines import clean, counted
from segdbg.render.stack.cycles import cycles
from segdbg.render.stack.scaffolding import is_scaffolding, is_standard

_LOCALS_LINES = 6
_NATIVE_LOCALS_LINES = 10  # the variable that tells the bug may be any of them
_NATIVE_DETAILS = 3  # frames
_NOTE_WIDTH = 69  # what is left of a line for a gap's note, after the indent and the ellipsis
# How many frames of a run in one library are kept at its inner and its outer end, from roomy to tight.
_ENDS = ((7, 3), (4, 2), (2, 1), (1, 1))
_NAMELESS_ENDS = (2, 1)
_PYTHON_ENDS = (4, 1)
_DEEP_RECURSION = 100  # frames. Even in destructors that is worth seeing, since it may have used up the stack
_PYTHON_LIBRARIES = "Python libraries"  # installed Python code is folded as if it were one library


class Role(Enum):
    CULPRIT = auto()
    LOCATION = auto()


class Row(NamedTuple):
    """A frame, or a note that stands for several `frames`."""

    frame: Frame | None = None
    note: str = ""
    frames: int = 1
    role: Role | None = None
    """A row with a role is never folded away."""
    extra_line: bool = False
    """Whether it takes a second line, for its source or for the rest of a gap's note."""
    locals: int = 0
    """How many lines its locals may take."""
    is_scaffolding: bool = False
    in_cycle: bool = False
    counts_repeats: bool = False
    """Whether it is the note that says how often the rows above it repeat."""

    @property
    def height(self) -> int:
        return 1 + self.extra_line + self.locals


def all_rows(thread: Thread, report: Report) -> list[Row]:
    roles = _roles(thread, report)
    return [
        Row(frame, role=roles.get(index), extra_line=bool(frame.source), locals=len(frame.variables))
        for index, frame in enumerate(thread.frames)
    ]


def folded_rows(thread: Thread, report: Report, room: int) -> list[Row]:
    """Rows of at most `room` lines in all, if that is at least 9."""
    roles = _roles(thread, report)
    shown = sorted({*telling_frames(thread, report), *roles})
    rows = [Row(thread.frames[index], role=roles.get(index)) for index in shown]
    # The innermost frame is where the thread was, and so is no scaffolding.
    rows[1:] = (row._replace(is_scaffolding=not row.role and is_scaffolding(row.frame, report)) for row in rows[1:])
    rows = _fold_scaffolding(_fold_recursion(rows))
    for ends in _ENDS:
        folded = _with_details(_fold_runs(rows, ends), room)
        if _height(folded) <= room:
            return _with_more_locals(folded, room)
    return _cut_middle(_with_details(_fold_runs(rows, _ENDS[-2]), room), room)


def stack_key(frame: Frame) -> Hashable:
    return frame.kind, frame.function, frame.file, frame.line, frame.module, frame.offset or frame.pc, frame.note


def _height(rows: list[Row]) -> int:
    return sum(row.height for row in rows)


def _roles(thread: Thread, report: Report) -> dict[int, Role]:
    culprit, location = report.culprit, report.python_location
    roles: dict[Role, int] = {}
    for index, frame in enumerate(thread.frames):
        if frame.kind == "python":
            here = location and location.tid in (None, thread.tid)
            if location and here and (frame.file, frame.line) == (location.file, location.line):
                roles.setdefault(Role.LOCATION, index)
        elif culprit and (thread.crashed or not report.crashed_thread):
            same_place = frame.function or culprit.offset in (None, frame.offset)
            if (frame.function, frame.module) == (culprit.function, culprit.module) and same_place:
                roles.setdefault(Role.CULPRIT, index)
    return {index: role for role, index in roles.items()}


def _fold_recursion(rows: list[Row]) -> list[Row]:
    folded, position = [], 0
    for cycle in cycles([row.frame and stack_key(row.frame) for row in rows]):
        if cycle.end - cycle.start < _DEEP_RECURSION and all(
            row.is_scaffolding for row in rows[cycle.start : cycle.end]
        ):
            continue
        turn_end = cycle.start + cycle.period
        subject = "the frame above repeats" if cycle.period == 1 else f"the {cycle.period} frames above repeat"
        repeats = counted(cycle.turns - 1, "more time")
        note = Row(note=f"{subject} {repeats}", frames=cycle.end - turn_end, counts_repeats=True)
        turn = [row._replace(in_cycle=True) for row in rows[cycle.start : turn_end]]
        folded += [*rows[position : cycle.start], *turn, note, *(row for row in rows[turn_end : cycle.end] if row.role)]
        position = cycle.end
    return folded + rows[position:]


def _fold_scaffolding(rows: list[Row]) -> list[Row]:
    """A run keeps its ends where they are a package's own, since those tell what was being called or destroyed."""
    folded: list[Row] = []
    for is_run, group in groupby(rows, key=lambda row: row.is_scaffolding and not row.in_cycle):
        run = list(group)
        start, end = int(_is_named_by_package(run[0])), len(run) - _is_named_by_package(run[-1])
        if is_run and (count := end - start) > 1:
            run[start:end] = [Row(note=f"{count:,} frames of C++ templates and destructors", frames=count)]
        folded += run
    return folded


def _is_named_by_package(row: Row) -> bool:
    return row.frame is not None and not is_standard(row.frame)


def _library(row: Row) -> str | None:
    frame = row.frame
    if frame is None or frame.kind == "gap":
        return None
    if frame.kind != "python":
        return places.module_name(frame.module) if frame.module else None
    return _PYTHON_LIBRARIES if origins.package_path(frame.file) else None


def _fold_runs(rows: list[Row], ends: tuple[int, int]) -> list[Row]:
    folded: list[Row] = []
    for (library, _), group in groupby(rows, key=lambda row: (_library(row), row.in_cycle)):
        run = list(group)
        nameless = not any(row.frame and row.frame.function for row in run)
        usual = _PYTHON_ENDS if library == _PYTHON_LIBRARIES else _NAMELESS_ENDS if nameless else ends
        inner, outer = min(ends, usual)
        kept = {*range(inner), *range(len(run) - outer, len(run))}
        folded += _keeping(run, kept, library) if library else run
    return folded


def _keeping(rows: list[Row], kept: set[int], library: str = "") -> list[Row]:
    """The `kept` rows and those with a role, and a note for each stretch between them."""
    result: list[Row] = []
    for keep, group in groupby(enumerate(rows), key=lambda item: item[0] in kept or bool(item[1].role)):
        stretch = [row for _, row in group]
        count = sum(row.frames for row in stretch)
        owners = _packages(stretch) if library == _PYTHON_LIBRARIES else library
        where = f" in {owners}" if owners else ""
        note = Row(note=counted(count, "more frame") + where, frames=count)
        result += stretch if keep or _height(stretch) == 1 else [note]
    return result


def _is_users(row: Row) -> bool:
    frame = row.frame
    return frame is not None and frame.kind == "python" and origins.python_origin(frame.file) is origins.Origin.USER


def _packages(rows: list[Row]) -> str:
    paths = (origins.package_path(row.frame.file) or "" for row in rows if row.frame)
    names = list(dict.fromkeys(clean(path.partition("/")[0]).removesuffix(".py") for path in paths))
    return ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")


def _with_details(rows: list[Row], room: int) -> list[Row]:
    """Source for the user's own lines and the innermost Python frame; locals for that and the user's line.

    Source and variables for the innermost native frames that have them, and most room for the culprit's.
    """
    detailed, innermost, native_left = [], True, _NATIVE_DETAILS
    for row in rows:
        frame = row.frame
        if frame and frame.kind == "python":
            local_lines = min(len(frame.locals or ()), _LOCALS_LINES, room // 6) if row.role or innermost else 0
            shows_source = bool(frame.source and (_is_users(row) or innermost or row.role))
            row = row._replace(extra_line=shows_source, locals=local_lines)
            innermost = False
        elif frame and frame.kind == "gap":
            row = row._replace(extra_line=len(frame.note or "") > _NOTE_WIDTH)
        elif frame and (row.role or (native_left and (frame.source or frame.variables) and not is_library_code(frame))):
            most = min(_NATIVE_LOCALS_LINES, room // 4) if row.role else min(_LOCALS_LINES, room // 10)
            row = row._replace(extra_line=bool(frame.source), locals=min(len(frame.variables), most))
            native_left = max(native_left - 1, 0)
        detailed.append(row)
    return detailed


def _with_more_locals(rows: list[Row], room: int) -> list[Row]:
    """What room is left goes to the Python frames that are nearest to the crash."""
    spare, filled = room - _height(rows), []
    for row in rows:
        wanted = len(row.frame.locals or ()) if row.frame and row.frame.kind == "python" and not row.in_cycle else 0
        more = min(max(min(wanted, _LOCALS_LINES) - row.locals, 0), spare)
        filled.append(row._replace(locals=row.locals + more))
        spare -= more
    return filled


def _cut_middle(rows: list[Row], room: int) -> list[Row]:
    """Keep what is nearest to the innermost frame, to the rows with a role, and to the outermost frame."""
    rows = [row if row.role else row._replace(extra_line=False, locals=0) for row in rows]
    anchors = [index for index, row in enumerate(rows) if row.role]

    def distance(index: int) -> int:
        """Weighted, so that the innermost frames get the most room and the outermost the least."""
        to_anchor = min((2 * abs(index - anchor) for anchor in anchors), default=len(rows))
        return min(index, to_anchor, 4 * (len(rows) - index))

    def is_minor(index: int) -> bool:
        """These go before any of the user's own lines do."""
        return index > room // 4 and not (rows[index].role or _is_users(rows[index]))

    nearest = sorted(range(len(rows)), key=lambda index: (is_minor(index), distance(index)))[:room]
    cut = _keeping(rows, set(nearest))
    while nearest and _height(cut) > room:
        del nearest[-max((_height(cut) - room) // 2, 1) :]
        cut = _keeping(rows, set(nearest))
    for index, row in enumerate(cut):
        if row.counts_repeats and cut[max(index - 1, 0)].frame is None:  # the frames that it points at were cut
            cut[index] = row._replace(note=f"{counted(row.frames, 'more frame')} that repeat")
    return cut

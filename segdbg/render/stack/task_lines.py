"""Suspended tasks and greenlets, with those that are alike shown once."""

import heapq
from collections.abc import Hashable

from segdbg.frames.origins import Origin, python_origin, users_frame
from segdbg.model.facts import Frame, Task, Thread
from segdbg.model.report import Report
from segdbg.render.lines import Line, Span, clean, counted, cut_end
from segdbg.render.stack.folding import all_rows, folded_rows, stack_key
from segdbg.render.stack.frame_lines import aligned_lines, row_lines

_SMALLEST_STACK = 9
_LONGEST_NAME = 28


def task_lines(report: Report, room: int, hint: str) -> list[Line]:
    """The tasks that matter, and a last line for the rest, in at most `room` lines. A crash shows none."""
    lines: list[Line] = []
    groups = _groups(report) if report.is_of_live_process else []
    for position, group in enumerate(groups):
        rows = folded_rows(Thread(frames=_from_own_code(group[0].frames)), report, _SMALLEST_STACK)
        more = [[], _heading(group), *aligned_lines(rows, report)]
        if len(lines) + len(more) + 2 * (position + 1 < len(groups)) > room:
            rest = sum(task.count for group in groups[position:] for task in group)
            return [*lines, [], [Span(counted(rest, f"other {_noun(group[0])}") + hint, "dim")]]
        lines += more
    return lines


def all_task_lines(report: Report) -> list[Line]:
    lines: list[Line] = []
    for group in _groups(report, exact=True):
        lines += [[], _heading(group)]
        for row in all_rows(Thread(frames=group[0].frames), report):
            lines += row_lines(row, report, everything=True)
    return lines


def _groups(report: Report, *, exact: bool = False) -> list[list[Task]]:
    """First those that a finding may be about, then those in the user's code, and the rarest of them first."""
    groups: dict[Hashable, list[Task]] = {}
    for task in report.tasks:
        values = exact and str([frame.locals for frame in task.frames])
        groups.setdefault((task.kind, values, *map(stack_key, task.frames)), []).append(task)
    awaited = {each for task in report.tasks for each in task.blocked_by}

    def order(group: list[Task]) -> tuple[bool, bool, int, str]:
        is_link = any(task.blocked_by and task.id in awaited for task in group)
        return not is_link, not _has_own_code(group[0].frames), len(group), group[0].name or ""

    return sorted(groups.values(), key=order)


def _has_own_code(frames: list[Frame]) -> bool:
    return bool(frames) and python_origin(users_frame(frames).file) is Origin.USER


def _from_own_code(frames: list[Frame]) -> list[Frame]:
    """Of the library's frames in which a task waits, only the one that the user's code called says anything."""
    return frames[max(frames.index(users_frame(frames)) - 1, 0) :] if frames else []


def _noun(task: Task) -> str:
    return "greenlet" if task.kind == "greenlet" else "task"


def _heading(group: list[Task]) -> Line:
    task, count = group[0], sum(task.count for task in group)
    names = _few({each.name for each in group}, quote='"')
    if count > 1:
        title = f"{counted(count, _noun(task))} alike" + (f": {names}" if names else "")
    else:
        title = f"{_noun(task).capitalize()} {names}".strip()
    awaits = _few({each.awaits for each in group})
    state = f" ({'await' if count > 1 else 'awaits'} {awaits})" if awaits else ""
    return [Span(title, "bold"), Span(state), Span("" if task.frames else ": no Python frames", "dim")]


def _few(texts: set[str | None], quote: str = "") -> str:
    first = heapq.nsmallest(3, filter(None, texts), key=lambda text: (len(text), text))
    shown = [quote + (cut_end(clean(text), _LONGEST_NAME) if quote else clean(text)) + quote for text in first]
    return ", ".join(shown) if len(shown) <= 2 else f"{shown[0]}, …"

"""Which threads are shown, in what order, and under what heading."""

from collections.abc import Hashable
from itertools import islice

from segdbg.frames.idle_threads import is_idle
from segdbg.frames.stacks import python_frames
from segdbg.frames.worth_showing import telling_frames
from segdbg.model.facts import LOCK_NAMES, Thread, Wait
from segdbg.model.report import Report
from segdbg.render import places
from segdbg.render.lines import WIDTH, Line, Span, clean, columns, counted, cut_end
from segdbg.render.stack.folding import all_rows, folded_rows, stack_key
from segdbg.render.stack.frame_lines import aligned_lines, row_lines
from segdbg.render.stack.task_lines import task_lines

_ORDER = ", most recent call first"
# In lines: the least that a stack can be folded into, and what is kept back for each later thread that must show.
_SMALLEST_STACK = 9
_SECOND_STACK = 14
_MOST_BYSTANDERS = 2  # other busy Python threads shown after a crash
_GIL_STATES = {"held": "holds the GIL", "waiting": "waits for the GIL", "released": "GIL released"}
_WAITS = {
    "gil": "waits for the GIL",
    "mutex": "waits for a mutex",
    "thread": "waits for a thread to end",
    "futex": "waits on a lock or condition",
    "sleep": "sleeps",
    "io": "waits for I/O",
    "child": "waits for a child process",
    "signal": "waits for a signal",
}


Group = list[Thread]
"""Threads with the same stack and state. The first is shown for all."""


def stack_lines(report: Report, room: int, hint: str = ": segdbg show --all") -> list[Line]:
    """The threads and then the tasks, in at most `room` lines. The tasks get what the threads leave, or two thirds."""
    for_tasks = len(task_lines(report, room * 2 // 3, hint))
    threads = _thread_lines(report, room - for_tasks, hint)
    return threads + task_lines(report, room - len(threads), hint)


def _thread_lines(report: Report, room: int, hint: str) -> list[Line]:
    """The threads that matter, and a last line for the rest, in at most `room` lines."""
    groups = _groups(report)
    crashed = report.crashed_thread is not None
    wanted = [group for group in groups if _is_wanted(group[0], report, crashed)] or groups[:1]
    needed = len(wanted)
    if crashed:  # Python threads that were at work may be involved, and get what room is left
        others = (group for group in groups[needed:] if python_frames(group[0]) and not is_idle(group[0]))
        wanted += islice(others, _MOST_BYSTANDERS)
    lines: list[Line] = []
    shown: list[Thread] = []
    for index, group in enumerate(wanted):
        left = room - len(lines) - 4  # a blank line and a heading here; a blank line and the count at the end
        if left < _SMALLEST_STACK:
            break
        later = max(needed - index - 1, 0)
        if crashed:
            share = left - later * (_SECOND_STACK + 2) if index < needed else 0
        else:
            share = max(left // (later + 1) - 2 * bool(later), _SECOND_STACK if index < 2 else 0)
        rows = folded_rows(group[0], report, min(max(share, _SMALLEST_STACK), left))
        lines += [[], _heading(group, report, first=not shown)]
        lines += aligned_lines(rows, report)
        shown += group
    return lines + _the_rest(report, shown, hint)


def all_thread_lines(report: Report, *, brief: bool = False) -> list[Line]:
    """Every frame of every thread; with `brief`, their names and paths are still shortened."""
    lines: list[Line] = []
    for group in _groups(report, exact=True):
        lines += [[], _heading(group, report, first=not lines)]
        if len(group) > 1:
            lines.append([Span("  " + ", ".join(_name(thread, named=True) for thread in group), "dim")])
        rows = all_rows(group[0], report)
        in_full = (line for row in rows for line in row_lines(row, report, everything=True))
        lines += aligned_lines(rows, report) if brief else in_full
    return lines


def _groups(report: Report, *, exact: bool = False) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    waits = {thread.tid: thread.wait for thread in report.threads if thread.wait}
    locked = {tid: each.owner for tid, each in waits.items() if each.on == "mutex" or each.lock}
    holders = set(locked.values()) - {None}
    crashed = report.crashed_thread is not None

    def importance(thread: Thread) -> tuple[bool, ...]:
        return (
            thread.crashed,
            crashed and _has_location(thread, report),
            thread.gil == "held",
            thread.tid in holders,
            thread.tid in locked,
            _is_main(thread, report),
            not is_idle(thread),
            bool(python_frames(thread)),
        )

    for thread in sorted(report.threads, key=importance, reverse=True):
        wait = thread.wait and (thread.wait.on, thread.wait.owner)
        values = exact and str([frame.variables for frame in thread.frames])
        # Compare only the frames that are shown: threads on one Python line may be in different interpreter code.
        shown = thread.frames if exact else [thread.frames[index] for index in sorted(telling_frames(thread, report))]
        key = (thread.crashed, thread.gil, wait, values, *map(stack_key, shown))
        groups.setdefault(key, []).append(thread)
    return list(groups.values())


def _is_wanted(thread: Thread, report: Report, crashed: bool) -> bool:
    if crashed:
        return thread.crashed or _has_location(thread, report)
    waits_for_one = thread.wait and thread.wait.owner
    return bool(python_frames(thread) or _is_main(thread, report) or not is_idle(thread) or waits_for_one)


def _has_location(thread: Thread, report: Report) -> bool:
    location = report.python_location
    return location is not None and location.tid is not None and location.tid == thread.tid


def _is_main(thread: Thread, report: Report) -> bool:
    return thread.tid is not None and thread.tid == report.process.pid


def _name(thread: Thread, *, named: bool) -> str:
    label = _python_name(thread) or thread.name
    name = f'"{cut_end(clean(label), 24)}"' if named and label else ""
    return " ".join(str(part) for part in (thread.tid, name) if part)


def _python_name(thread: Thread) -> str | None:
    return None if thread.python_name == "MainThread" else thread.python_name


def _heading(group: Group, report: Report, *, first: bool) -> Line:
    thread = group[0]
    if len(group) > 1:
        tids = [str(member.tid) for member in group if member.tid]
        listed = f": {', '.join(tids[:2])}{', …' * (len(tids) > 2)}" if tids else ""
        titles = [f"{len(group)} threads with the same stack{ending}" for ending in (listed, "")]
    else:
        # A thread that nobody named has the first 15 characters of the program's name.
        programs = (*report.process.argv[:2], report.process.executable or "")
        has_own_name = not any(places.shown_name(program)[:15] == thread.name for program in programs)
        has_own_name |= bool(_python_name(thread))
        titles = [f"Thread {_name(thread, named=named)}".strip() for named in (has_own_name, False)]
    states = ", ".join(_states(thread, report, alone=len(group) == 1))
    state = f" ({states})" if states else ""
    title = next((title for title in titles if columns(title + state) <= WIDTH), titles[-1])
    order = _ORDER if first and thread.frames and columns(title + state + _ORDER) <= WIDTH else ""
    return [Span(title, "bold"), Span(state), Span(order if thread.frames else ": no frames", "dim")]


def _states(thread: Thread, report: Report, *, alone: bool) -> list[str]:
    states = []
    if alone and _is_main(thread, report) and len(report.threads) > 1:
        states.append("main")
    if thread.crashed:
        states.append("crashed")
    waiting = thread.wait and not thread.crashed
    if thread.gil in _GIL_STATES and not (waiting and thread.gil == "released"):
        states.append(_GIL_STATES[thread.gil])
    if thread.wait and waiting:
        if thread.wait.on == "gil" and thread.gil == "waiting":
            states.pop()
        states.append(_wait(thread.wait))
    return states


def _wait(wait: Wait) -> str:
    if wait.on == "thread" and wait.owner:
        return f"waits for thread {wait.owner} to end"
    lock = LOCK_NAMES.get(wait.lock or "")
    text = f"waits for {lock}" if lock else _WAITS.get(wait.on) or f"waits on {clean(wait.on)}"
    if wait.owner:
        return f"{text} held by {wait.owner}"
    return f"{text} in {clean(wait.call)}" if wait.on == "io" and wait.call else text


def _the_rest(report: Report, shown: list[Thread], hint: str) -> list[Line]:
    seen = set(map(id, shown))
    rest = [thread for thread in report.threads if id(thread) not in seen]
    if not rest:
        return []
    idle = sum(is_idle(thread) for thread in rest)
    state = f", {idle:,} of them idle" if idle else ""
    if idle == len(rest):
        state = ", idle" if idle == 1 else ", all idle"
    return [[], [Span(f"{counted(len(rest), 'other thread')}{state}{hint}", "dim")]]

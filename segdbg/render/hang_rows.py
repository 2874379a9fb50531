"""What the verdict says of a hung or killed process beside its findings, and in their place."""

from collections import Counter
from collections.abc import Iterator

from segdbg.frames.collective_calls import where_ranks_are
from segdbg.frames.idle_threads import is_event_loop
from segdbg.frames.stacks import python_frames
from segdbg.model.causes import Cause
from segdbg.model.facts import Thread
from segdbg.model.report import Report
from segdbg.model.supervisors import ENDINGS
from segdbg.render.lines import counted

_UNOWNED_LOCK, _CONDITION, _IO = "on a lock with no known holder", "on a condition, queue or lock", "waiting for I/O"
_UNSEEN = {
    _UNOWNED_LOCK: "who has a lock that was taken without `with`",
    _CONDITION: "who is to wake a waiting thread",
    _IO: "the other end of a pipe or socket",
}
_PLACE_THE_RANKS = (Cause.COLLECTIVE_MISMATCH.id, Cause.LATE_RANK.id)
_STATES = {
    "sleep": "sleeping",
    "io": _IO,
    "child": "waiting for a child",
    "gil": "waiting for the GIL",
    "futex": _CONDITION,
}


def hang_rows(report: Report) -> Iterator[tuple[str, str]]:
    """Each is a label and its text."""
    process = report.process
    for ending in ENDINGS:
        if (ending.supervisor, ending.signal) == (process.supervisor, process.worker_signal):
            usual = f"{ending.supervisor or 'A supervisor'} sends {ending.signal} when {ending.sent_when}."
            yield "Signal", usual if ending.sent_from else f"{usual} The signal itself gives no reason."
    if report.peers and not any(finding.id in _PLACE_THE_RANKS for finding in report.findings):
        yield "Ranks", where_ranks_are(report.peers) + "; they were seen to go on" * _is_moving(report)
    if report.kind == "killed" and (resident := report.process.resident_bytes):
        yield "Memory", f"{resident / 2**20:,.0f} MiB resident"


def no_verdict(report: Report) -> str:
    """What the threads and tasks wait for, and what cannot be seen from there."""
    threads = [thread for thread in report.threads if python_frames(thread)] or report.threads
    states = Counter(map(_state, threads))
    waits = [f"{counted(count, 'thread')} {state}" for state, count in states.items()]
    unseen = [_UNSEEN[state] for state in states if state in _UNSEEN]
    if report.tasks:
        waits.append(f"{counted(sum(task.count for task in report.tasks), 'task')} suspended")
        if any(task.is_on_lock and not task.blocked_by for task in report.tasks):
            unseen.insert(0, _UNSEEN[_UNOWNED_LOCK])
        unseen.append("which task is to set a future, an event or a queue")
    blind = f" segdbg cannot see {', or '.join(list(dict.fromkeys(unseen))[:3])}." if unseen else ""
    return f"No cause is known: {', '.join(waits)}.{blind}"


def _state(thread: Thread) -> str:
    wait = thread.wait
    if wait is None:
        return "that could not be read" if {frame.kind for frame in thread.frames} == {"gap"} else "running"
    if wait.on == "thread" or (wait.owner and wait.on != "gil"):
        return "waiting for another thread"
    if wait.on == "io" and any(map(is_event_loop, python_frames(thread)[:2])):
        return "in an idle event loop"
    return _UNOWNED_LOCK if wait.lock else _STATES.get(wait.on, "waiting")


def _is_moving(report: Report) -> bool:
    return any(group.moving for group in report.peers)

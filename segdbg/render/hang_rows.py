"""What the verdict says of a hung or killed process beside its findings, and in their place."""

from collections.abc import Iterator

from segdbg.frames.collective_calls import where_ranks_are
from segdbg.frames.stacks import native_frames, python_frames
from segdbg.model.causes import Cause
from segdbg.model.facts import Thread
from segdbg.model.report import Report
from segdbg.render.lines import counted


def hang_rows(report: Report) -> Iterator[tuple[str, str]]:
    """Each is a label and its text."""
    if report.peers and not any(finding.id == Cause.COLLECTIVE_MISMATCH.id for finding in report.findings):
        yield "Ranks", where_ranks_are(report.peers) + "; they were seen to go on" * _is_moving(report)
    if report.kind == "killed" and (resident := report.process.resident_bytes):
        yield "Memory", f"{resident / 2**20:,.0f} MiB resident"


def no_verdict(report: Report) -> str:
    """What the threads and tasks wait for, and what cannot be seen from there."""
    threads = [thread for thread in report.threads if python_frames(thread)] or report.threads
    states = [_state(thread) for thread in threads]
    waits = [f"{counted(states.count(state), 'thread')} {state}" for state in dict.fromkeys(states)]
    unseen = [_UNSEEN[state] for state in dict.fromkeys(states) if state in _UNSEEN]
    if report.tasks:
        waits.append(f"{counted(sum(task.count for task in report.tasks), 'task')} suspended")
        unseen.append("which task is to set a future, an event or a queue")
    blind = f" segdbg cannot see {', or '.join(unseen[:3])}." if unseen else ""
    return f"No cause is known: {', '.join(waits)}.{blind}"


_UNOWNED_LOCK, _CONDITION, _IO = "on a Lock with no known holder", "on a condition or queue", "waiting for I/O"
_CHILD = "waiting for a child"
_UNSEEN = {
    _UNOWNED_LOCK: "who has a Lock that was taken without `with`",
    _CONDITION: "who is to wake a condition",
    _IO: "the other end of a pipe or socket",
}
_STATES = {"sleep": "sleeping", "io": _IO, "child": _CHILD, "gil": "waiting for the GIL", "futex": _CONDITION}


def _state(thread: Thread) -> str:
    wait = thread.wait
    if wait is None:
        return "running" if native_frames(thread) else "that could not be stopped"
    if wait.owner and wait.on != "gil":
        return "waiting for another thread"
    return _UNOWNED_LOCK if wait.lock else _STATES.get(wait.on, "waiting")


def _is_moving(report: Report) -> bool:
    return any(group.moving for group in report.peers)

"""Stop a process that segdbg is not following, for a moment, and leave it as it was."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segdbg.launch.watch.hold import STOP_PATIENCE
from segdbg.launch.watch.seize import has_gone, seize_process
from segdbg.linux import proc, ptrace
from segdbg.model.stop import Reason, Stop


@contextmanager
def paused(pid: int, reason: Reason) -> Iterator[Stop]:
    """Stops are only peeked at, never collected. So if segdbg dies, the process runs on and loses no signal.

    A thread that would not stop cannot be detached, and is let go when segdbg exits.
    """
    stopped: dict[int, int] = {}
    asked: set[int] = set()
    deadline = time.monotonic() + STOP_PATIENCE
    try:
        while fresh := set(seize_process(pid, 0)) - asked:
            asked |= fresh
            stopped |= _stop(fresh, deadline)
        contexts = {}
        for tid in sorted(stopped):
            with suppress(ProcessLookupError):
                contexts[tid] = ptrace.context(tid)
        if not contexts and not proc.has_running_thread(pid):
            raise has_gone(pid)
        yield Stop(pid, reason, time.time(), contexts)
    finally:
        for tid, status in stopped.items():
            ptrace.resume(tid, ptrace.Resume(ptrace.DETACH, ptrace.resume_for(status).signal))


def _stop(tids: set[int], deadline: float) -> dict[int, int]:
    for tid in tids:
        with suppress(ProcessLookupError):
            ptrace.interrupt(tid)
    stopped = {}
    for tid in tids:
        while not (event := ptrace.peek(tid)) and time.monotonic() < deadline and proc.is_running(tid):
            os.sched_yield()
        if event and event.si_code == os.CLD_TRAPPED:
            stopped[tid] = event.si_status
    return stopped

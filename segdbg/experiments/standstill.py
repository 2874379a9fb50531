"""Whether a job that uses no CPU has hung or is only asleep, by what its threads wait for."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from segdbg.analysis.comparison import has_root_cause
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.origins import Origin, package_path, python_origin, users_frame
from segdbg.frames.stacks import python_frames
from segdbg.model.facts import Thread
from segdbg.model.report import Report

WITH_A_DEADLOCK, WITHOUT_PROOF = 5.0, 30.0
"""Seconds without progress, for a job in which something may still wake up."""
_ENDED_FROM_OUTSIDE = ("flock", "fcntl", "ioctl", "connect", "io_getevents", "io_uring_enter")
_RUNS_A_TASK = {
    ("concurrent/futures/thread.py", "run"),
    ("multiprocessing/pool.py", "mapstar"),
    ("multiprocessing/pool.py", "starmapstar"),
}


class Place(NamedTuple):
    """Where a thread waits. It has no line number, since a patch moves the lines."""

    function: str | None
    source: str
    is_timed: bool


class Standstill(NamedTuple):
    reports: Sequence[Report]
    """One for each process."""
    polling: Collection[int] = ()
    """The threads that were seen to wake up and to wait again."""
    has_alarm: bool = False
    has_outside: bool = False
    """Whether it has something open that may wake it by itself, such as a timer, a GPU or a real server's socket."""

    @property
    def places(self) -> frozenset[Place]:
        waiting = ((users_frame(frames), each.wait) for each in self._threads if (frames := python_frames(each)))
        return frozenset(
            Place(frame.function, (frame.source or "").strip(), not wait or wait.timed) for frame, wait in waiting
        )

    @property
    def patience(self) -> float:
        """For how many seconds it must stay like this to have hung."""
        threads = self._threads
        if not threads or not all(thread.wait for thread in threads):
            return math.inf
        waking = [thread for thread in threads if self._may_wake(thread)]
        if not waking and not self.has_alarm:
            return 0
        if any(map(has_root_cause, self.reports)):
            return WITH_A_DEADLOCK if all(map(self._is_housekeeping, waking)) else WITHOUT_PROOF
        return WITHOUT_PROOF if all(map(self._is_housekeeping, waking)) and not self.has_alarm else math.inf

    @property
    def blocked(self) -> set[int]:
        """The job's own threads that only another thread can wake. If one wakes, the job has made progress."""
        return {
            each.tid for each in self._threads if each.tid and each.wait and not each.wait.timed and _is_users(each)
        }

    def is_like(self, known: frozenset[Place]) -> bool:
        """Whether its Python threads wait where those of a run that hung did, and no native thread will go on."""
        others = (thread for thread in self._threads if not python_frames(thread))
        is_waking = any(not each.wait or (self._may_wake(each) and not self._is_in_background(each)) for each in others)
        return bool(known) and self.places == known and not is_waking

    @property
    def _threads(self) -> list[Thread]:
        return [thread for report in self.reports for thread in report.threads]

    def _may_wake(self, thread: Thread) -> bool:
        wait = thread.wait
        assert wait
        is_open = {"io": self.has_outside or wait.call in _ENDED_FROM_OUTSIDE, "signal": self.has_alarm, "other": True}
        return wait.timed or is_open.get(wait.on, False)

    def _is_main(self, thread: Thread) -> bool:
        return any(thread.tid == report.process.pid for report in self.reports)

    def _is_in_background(self, thread: Thread) -> bool:
        return not self._is_main(thread) and thread.wait is not None and thread.wait.on != "sleep"

    def _is_housekeeping(self, thread: Thread) -> bool:
        """Many a library has a thread that looks round now and then, or polls for the result of one that is stuck."""
        frames = python_frames(thread)
        if thread.tid not in self.polling:
            return False
        if not (self._is_main(thread) or _is_users(thread)):
            return True
        polls_in_a_library = bool(frames) and python_origin(frames[0].file) is not Origin.USER
        return any(map(has_root_cause, self.reports)) or (polls_in_a_library and any(map(_is_stuck, self._threads)))


def _is_users(thread: Thread) -> bool:
    """A pool's task is the user's too, though it may be a library's function."""
    return any(
        python_origin(frame.file) is Origin.USER or (package_path(frame.file), frame.function) in _RUNS_A_TASK
        for frame in python_frames(thread)
    )


def _is_stuck(thread: Thread) -> bool:
    """Whether it waits inside a package. Python's own lock may be held by the thread that polls."""
    wait = thread.wait
    if not (wait and not wait.timed and wait.on in ("futex", "mutex") and not wait.lock and _is_users(thread)):
        return False
    return not is_idle(thread) or python_origin(python_frames(thread)[0].file) is not Origin.STDLIB

"""A worker that its supervisor is ending, or interrupting, for taking too long gets a `hang` report first.

A launcher holds the worker before the signal takes effect, and holds the supervisor too. Otherwise the time that the
copy takes would come out of the worker's grace, and a SIGKILL would cut its clean-up short.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import pairwise

from segdbg import debug_log
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.reporting.workers import Task, WaitForTurn, Workers
from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.shared_value import SharedValue
from segdbg.model.light_typing import TYPE_CHECKING
from segdbg.model.stop import Reason, Stop
from segdbg.model.supervisors import ENDINGS, PROGRAMS, Ending

if TYPE_CHECKING:
    from segdbg.capture.cpython.state import PythonThread

ENDING_SIGNALS = frozenset(signal.Signals[ending.signal] for ending in ENDINGS)
_LONGEST_HOLD = 5.0
"""Seconds, for a busy machine. A worker that has not been copied by then gets no report."""
_ENDING_TAKES = 10.0
"""Seconds in which a worker's further signals, and its death by SIGABRT, are part of the same ending."""
_WORDS_OF_A_TITLE = 3  # as in `shop uWSGI master`
_POLL = 0.02


class StuckWorkers:
    def __init__(self, reporter: Reporter, workers: Workers) -> None:
        self._reporter, self._workers = reporter, workers
        self._ending: dict[int, tuple[float, Ending]] = {}
        """By worker that has been told to end: when, and how."""
        self._crashed: SharedValue | None = None
        """Those of them that died of it and have a crash report."""
        self._parent: _Parent | None = None

    def expect(self, command: list[str]) -> None:
        """Imports take most of a first hold, which comes out of the time between Celery's soft and hard limits."""
        if supervisor_named(command) and not self._reporter.is_for_trial:
            self._reporter.prepare()

    def ending_of(self, pid: int, number: int) -> Ending | None:
        """What it means if the parent of `pid` sends it that signal. A trial is judged by its own time limit."""
        if self._reporter.is_for_trial or number not in ENDING_SIGNALS:
            return None
        if self._ending_under_way(pid):
            return None
        with suppress(OSError):
            if (parent := proc.parent(pid)) != os.getpid():  # segdbg only passes signals on
                # What a worker forks has the supervisor's name too.
                names = None, None if _supervisor_of(parent) else _supervisor_of(pid)
                name = signal.Signals(number).name
                return next((each for each in ENDINGS if each.signal == name and each.supervisor in names), None)
        return None

    def is_for_time_limit(self, pid: int, ending: Ending) -> bool:
        """Celery sends SIGTERM to every worker that it recycles, so this is known before anything is copied."""
        return not ending.sent_from or ending.sent_from in self._functions_of_parent(pid)

    def capture(self, stop: Stop, ending: Ending, let_go: Callable[[], None]) -> None:
        """`let_go` is called once the worker has been copied, which is before gdb starts."""

        def work(wait_for_turn: WaitForTurn | None) -> Notice | None:
            assert wait_for_turn
            capture = self._reporter.capture_of(stop, memory)
            # uWSGI kills its routers at every reload. They run no Python but what they inherited.
            if may_be_router and _functions_of(capture.python.threads.values()) <= inherited:
                return None
            capture.copy_everything()
            if time.monotonic() > deadline:
                return fallback
            wait_for_turn(True)
            grace_ends = time.monotonic() + (0 if ending.supervisor else ending.grace)
            report = self._reporter.report_on_stuck(capture, ending)
            while time.monotonic() < grace_ends and proc.has_running_thread(stop.pid):
                time.sleep(_POLL)  # it may yet die of the signal
            with crashed.locked():
                has_crash_report = stop.pid in (crashed.get() or ())
            return None if has_crash_report else self._reporter.save(report)

        def release(_: Notice | None) -> None:
            memory.close()
            debug_log.note(f"worker {stop.pid} was held for {time.time() - stop.time:.3f} s at {ending.signal}")
            let_go()

        may_be_router = ending.signal == "SIGKILL"
        inherited = self._functions_of_parent(stop.pid) if may_be_router else set()
        memory = ProcessMemory(stop.live_tid)  # here, because Yama would refuse a capture's process
        now, crashed = time.monotonic(), self._crashed or SharedValue()
        deadline, self._crashed = now + _LONGEST_HOLD, crashed
        if ending.grace:
            self._ending = {pid: each for pid, each in self._ending.items() if each[0] > now - _ENDING_TAKES}
            self._ending[stop.pid] = now, ending
        line = f"worker {stop.pid} got {ending.signal}, and could not be read"
        fallback = Notice(f"segdbg: {line}\n", line, line, "", None, None, is_stuck_worker=True)
        self._workers.submit(Task(work, fallback, release, _LONGEST_HOLD))

    def has_reported(self, crash: Stop) -> bool:
        """A worker that dies of its parent's SIGABRT gets one report: a hang under a known supervisor, else a crash."""
        ending = self._ending_under_way(crash.pid)
        if not (ending and ending.signal == "SIGABRT" and self._crashed and crash.reason.is_crash):
            return False
        faults = [*crash.suspects, *filter(None, [crash.fatal])]
        if not (faults and is_from_parent(crash.pid, faults[0].sender) and faults[0].number == signal.SIGABRT):
            return False
        if not ending.supervisor:
            with self._crashed.locked():
                self._crashed.set([pid for pid in self._crashed.get() or () if pid in self._ending] + [crash.pid])
        return bool(ending.supervisor)

    def _ending_under_way(self, pid: int) -> Ending | None:
        when, ending = self._ending.get(pid, (0.0, None))
        return ending if time.monotonic() < when + _ENDING_TAKES else None

    def _functions_of_parent(self, worker: int) -> set[str | None]:
        try:
            pid = proc.parent(worker)
        except OSError:
            return set()
        if self._parent and self._parent.pid == pid and (functions := self._parent.functions()):
            return functions
        if self._parent:  # it is another, or has exec'd
            self._parent.memory.close()
        self._parent = _Parent(pid)
        return self._parent.functions()


class _Parent:
    """It is kept, since finding the interpreter's symbols takes far longer than reading its frames."""

    def __init__(self, pid: int) -> None:
        self.pid, self.memory = pid, ProcessMemory(pid)
        self._lookup: Callable[[str], int | None] | None = None

    def functions(self) -> set[str | None]:
        from segdbg.capture.cpython.state import read_state
        from segdbg.capture.live_target import live_target
        from segdbg.capture.threads.python_frames import Python
        from segdbg.model.options import PythonFrames

        try:
            if not self._lookup:
                target = live_target(Stop(self.pid, Reason.SNAPSHOT, time.time(), {}), self.memory, self.pid)
                self._lookup = cache(Python(target, PythonFrames.memory, with_locals=False).lookup)
            return _functions_of(read_state(self.memory, self._lookup, with_locals=False).threads)
        except Exception:  # this runs in the wait loop, which nothing may take down
            debug_log.note_failure("reading a supervisor's frames")
            return set()


def is_from_parent(pid: int, sender: int | None) -> bool:
    with suppress(OSError):
        return sender == proc.own_id(proc.status(proc.parent(pid)), "tgid")
    return False


def _supervisor_of(pid: int) -> str | None:
    """Their workers are plain forks."""
    return supervisor_named(proc.arguments(proc.parent(pid))) if proc.forked_without_exec(pid) else None


def supervisor_named(command: list[str]) -> str | None:
    """In a command line, or in the title that a supervisor has written over its own. `pytest tests/uwsgi` is none."""
    words = [word for word in command if word]
    if len(words) == 1:
        programs = words[0].split()[:_WORDS_OF_A_TITLE]
    elif ("celery", "worker") in pairwise(words):  # as in `airflow celery worker`
        programs = ["celery"]
    elif words and os.path.basename(words[0]).startswith("python"):
        programs = [word for before, word in pairwise(words) if word[0] != "-" and before not in ("-X", "-W")][:1]
    else:
        programs = words[:1]
    return next(filter(None, (PROGRAMS.get(os.path.basename(each).strip("[:").lower()) for each in programs)), None)


def _functions_of(threads: Iterable["PythonThread"]) -> set[str | None]:
    return {frame.function for thread in threads for group in thread.groups for frame in group.frames}

"""Captures run in forked workers, so that the wait loop never stalls and a failed capture cannot take it down."""

import gc
import os
import signal
import time
from collections import deque
from collections.abc import Callable

from segdbg import debug_log
from segdbg.launch.reporting.notice import Notice
from segdbg.linux import forking
from segdbg.linux.shared_value import SharedValue
from segdbg.linux.signals import send_to_all

PATIENCE = 180.0
"""Seconds after which a capture is killed."""
_MOST_AT_ONCE = 4  # gdb takes 460 MB for torch


class Task:
    """`fallback` is what is known already, should the worker fail."""

    def __init__(
        self,
        work: Callable[[], Notice | None],
        fallback: Notice | None,
        on_finished: Callable[[Notice | None], None] = lambda _: None,
    ) -> None:
        self.work, self.fallback, self.on_finished = work, fallback, on_finished
        self.queued_at = time.monotonic()
        self.is_finished = False
        self.notice: Notice | None = None


class Workers:
    """`announce` gets the notices in the order of their crashes. `is_interactive` workers run alone, and untimed."""

    def __init__(self, announce: Callable[[Notice], None], *, is_interactive: bool) -> None:
        self._announce, self._is_interactive = announce, is_interactive
        self._most = 1 if is_interactive else max(2, min(_MOST_AT_ONCE, len(os.sched_getaffinity(0))))
        self._unannounced: deque[Task] = deque()
        self._waiting: deque[Task] = deque()
        self._running: dict[int, tuple[Task, SharedValue, float]] = {}

    @property
    def busy_for(self) -> float | None:
        return time.monotonic() - self._unannounced[0].queued_at if self._unannounced else None

    def submit(self, task: Task) -> None:
        self._unannounced.append(task)
        self._waiting.append(task)

    def step(self) -> None:
        if not self._is_interactive:
            overdue = [pid for pid, (_, _, since) in self._running.items() if time.monotonic() - since > PATIENCE]
            send_to_all(overdue, signal.SIGKILL)
        for pid in [pid for pid, (task, _, _) in self._running.items() if task.is_finished]:
            task = self._running.pop(pid)[0]
            task.on_finished(task.notice)
        while self._waiting and len(self._running) < self._most:
            self._start(self._waiting.popleft())
        while self._unannounced and self._unannounced[0].is_finished:
            if notice := self._unannounced.popleft().notice:
                self._announce(notice)

    def note_exit(self, pid: int) -> bool:
        """Whether `pid` was a worker."""
        if pid not in self._running:
            return False
        task, result, _ = self._running[pid]
        answer = result.get()
        result.close()
        task.notice = task.fallback if answer is None else Notice(*answer) if answer else None
        task.is_finished = True
        return True

    def _start(self, task: Task) -> None:
        def work() -> None:
            if not self._is_interactive:
                os.setpgrp()  # a launcher that kills the job's group then still leaves the report
            gc.disable()  # collections would slow the imports, and the worker exits soon anyway
            try:
                notice = task.work()
            except Exception as error:
                debug_log.note_failure("the capture")
                notice = task.fallback and task.fallback._replace(
                    where=f"No more is known: segdbg failed with {error!r}\n"
                )
            result.set(tuple(notice or ()))

        try:
            result = SharedValue()
            self._running[forking.fork("crash-capture", work)] = (task, result, time.monotonic())
        except OSError:  # out of processes or memory, which may be just why the job crashed
            debug_log.note_failure("starting a capture")
            task.notice, task.is_finished = task.fallback, True
            task.on_finished(task.notice)

"""Captures run in forked workers, so that the wait loop never stalls and a failed capture cannot take it down.

Only a few may use gdb at once. When more processes crash together than that, each further worker first copies what it
needs, lets its process die, and then waits for its turn. Otherwise the job's launcher would tire of waiting for them.
"""

import gc
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from segdbg import debug_log
from segdbg.launch.reporting.notice import Notice
from segdbg.linux import forking
from segdbg.linux.readiness import is_ready
from segdbg.linux.shared_value import SharedValue
from segdbg.linux.signals import send_to_all

PATIENCE = 180.0
"""Seconds after which a capture is killed. The time that it waits for its turn does not count."""
_MOST_WITH_GDB = 4  # gdb takes 460 MB for torch
_MOST_WORKERS = 64
_IN_A_ROW = 5.0
"""Seconds. After two captures this close together, more are likely."""
_MAY_DIE, _MUST_STAY = b"d", b"s"

WaitForTurn = Callable[[bool], None]


class State(Enum):
    QUEUED = auto()
    COPYING = auto()
    WAITING = auto()
    WITH_GDB = auto()
    FINISHED = auto()


class Task:
    """`fallback` is what is known already, should the worker fail. `release` is called once, to let the process go.

    With `hold_at_most`, in seconds, the worker copies first in any case, and the process is let go then at the latest.
    """

    def __init__(
        self,
        work: Callable[[WaitForTurn | None], Notice | None],
        fallback: Notice | None,
        release: Callable[[Notice | None], None] | None = None,
        hold_at_most: float | None = None,
    ) -> None:
        self.hold_at_most = hold_at_most
        self.work, self.notice, self._release = work, fallback, release
        self.state, self.pid = State.QUEUED, 0
        self.queued_at = self.since = time.monotonic()
        self._descriptors: list[int] = []

    def enter(self, state: State) -> None:
        self.state, self.since = state, time.monotonic()

    def release(self) -> None:
        release, self._release = self._release, None
        if release:
            release(self.notice)

    def start(self, *, copies_first: bool, is_interactive: bool) -> None:
        def wait_for_turn(may_die: bool) -> None:
            os.close(self._turn_writer)  # so that it goes on if segdbg is killed
            with suppress(OSError):
                os.write(news_writer, _MAY_DIE if may_die else _MUST_STAY)
                os.kill(parent, signal.SIGCHLD)  # wakes the wait loop
            os.read(turn, 1)

        def work() -> None:
            if not is_interactive:
                os.setpgrp()  # a launcher that kills the job's group then still leaves the report
            gc.disable()  # collections would slow the imports, and the worker exits soon anyway
            try:
                notice = self.work(wait_for_turn if copies_first else None)
            except Exception as error:
                debug_log.note_failure("the capture")
                notice = self.notice and self.notice._replace(where=f"No more is known: segdbg failed with {error!r}\n")
            self._result.set(tuple(notice or ()))

        parent, self._result = os.getpid(), SharedValue()
        self._descriptors += os.pipe()
        self._descriptors += os.pipe()
        self._news, news_writer, turn, self._turn_writer = self._descriptors
        self.pid = forking.fork("crash-capture", work)
        self.enter(State.COPYING if copies_first else State.WITH_GDB)

    def look_for_news(self) -> None:
        if is_ready(self._news, select.POLLIN, 0):
            self.enter(State.WAITING)
            if os.read(self._news, 1) == _MAY_DIE:
                self.release()

    def give_turn(self) -> None:
        os.write(self._turn_writer, b".")
        self.enter(State.WITH_GDB)

    def finish(self) -> None:
        if self.pid:
            if (answer := self._result.get()) is not None:
                self.notice = Notice(*answer) if answer else None
            self._result.close()
        for descriptor in self._descriptors:
            os.close(descriptor)
        self.pid, self._descriptors = 0, []
        self.enter(State.FINISHED)


class Workers:
    """`announce` gets the notices in the order of their crashes. `is_interactive` workers run alone, and untimed.

    `prepare` is called before workers are started in numbers, to do once what each of them would do.
    """

    def __init__(
        self, announce: Callable[[Notice], None], prepare: Callable[[], None], *, is_interactive: bool
    ) -> None:
        self._announce, self._prepare, self._is_interactive = announce, prepare, is_interactive
        self._most = 1 if is_interactive else max(2, min(_MOST_WITH_GDB, len(os.sched_getaffinity(0))))
        self._last_started_at = float("-inf")
        self.tasks: deque[Task] = deque()
        """Those that have not been announced."""

    @property
    def busy_for(self) -> float | None:
        return time.monotonic() - self.tasks[0].queued_at if self.tasks else None

    def submit(self, task: Task) -> None:
        self.tasks.append(task)

    def step(self) -> None:
        if not self.tasks:
            return
        for task in self._in(State.COPYING):
            task.look_for_news()
        for task in self._in(State.QUEUED, State.COPYING):
            if task.hold_at_most and time.monotonic() > task.queued_at + task.hold_at_most:
                task.release()
        if not self._is_interactive:
            working = self._in(State.COPYING, State.WITH_GDB)
            send_to_all([task.pid for task in working if time.monotonic() - task.since > PATIENCE], signal.SIGKILL)
        self._start_queued()
        # Copying comes first, since processes are held for it.
        if not self._in(State.COPYING):
            for task in self._in(State.WAITING)[: max(self._most - len(self._in(State.WITH_GDB)), 0)]:
                task.give_turn()
        for task in self._in(State.FINISHED):
            task.release()
        while self.tasks and self.tasks[0].state is State.FINISHED:
            if notice := self.tasks.popleft().notice:
                self._announce(notice)

    def note_exit(self, pid: int) -> bool:
        """Whether `pid` was a worker."""
        task = next((task for task in self.tasks if task.pid == pid), None)
        if task:
            task.finish()
        return task is not None

    def _in(self, *states: State) -> list[Task]:
        return [task for task in self.tasks if task.state in states]

    def _start_queued(self) -> None:
        for task in self._in(State.QUEUED):
            alive = len(self._in(State.COPYING, State.WAITING, State.WITH_GDB))
            copies_first = alive >= self._most or task.hold_at_most is not None
            is_full = self._is_interactive or alive >= _MOST_WORKERS or len(self._in(State.COPYING)) >= self._most
            if alive >= self._most and is_full:
                return
            if alive >= self._most or task.queued_at - self._last_started_at < _IN_A_ROW:
                self._prepare()
            self._last_started_at = time.monotonic()
            try:
                task.start(copies_first=copies_first, is_interactive=self._is_interactive)
            except OSError:  # out of processes or memory, which may be just why the job crashed
                debug_log.note_failure("starting a capture")
                task.finish()
                if alive:  # it may succeed once another has ended
                    task.enter(State.QUEUED)
                    return

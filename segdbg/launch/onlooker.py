"""Reports on a job that has not crashed: at its timeout, at a stall, and when `segdbg attach` asks."""

import os
from collections.abc import Callable

from segdbg import debug_log
from segdbg.launch.mailbox import mailbox_of
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.linux import proc
from segdbg.model.light_typing import TYPE_CHECKING, Protocol
from segdbg.model.stop import Reason

if TYPE_CHECKING:
    from segdbg.launch.job.silence import Silence


class Job(Protocol):
    @property
    def is_alive(self) -> bool: ...

    def processes(self) -> list[int]: ...

    def report_on(self, pids: list[int], reason: Reason) -> None: ...

    def run_until(self, is_over: Callable[[], bool], seconds: float) -> bool: ...


class Onlooker:
    """The wait loop goes on during a look, and calls `look_if_due` from there too. So looks must not nest."""

    def __init__(self, job: Job, reporter: Reporter, announcer: Announcer) -> None:
        self._job, self._reporter, self._announcer = job, reporter, announcer
        self._mailbox, self._is_looking = mailbox_of(os.getpid()), False
        self.silence: Silence | None = None
        """For `--stall`."""

    def report_on_all(self, silent_for: float | None = None) -> None:
        """Report on each of the job's processes, compare them, and print the verdict."""

        def pause(seconds: float) -> None:
            self._job.run_until(lambda: False, seconds)

        self._is_looking, self._reporter.silent_for = True, silent_for
        try:
            self._job.report_on(self._job.processes(), Reason.TIMED_OUT)
            self._announcer.announce_stacks(
                lambda notices: self._reporter.compare(notices, pause), goes_on=silent_for is not None
            )
        finally:
            self._is_looking, self._reporter.silent_for = False, None

    def look_if_due(self) -> bool:
        """Answer `segdbg attach`, or report a stall. Returns whether there was either to do."""
        if self._is_looking:
            return False
        if (request := self._mailbox.take_request()) is not None:
            with debug_log.sparing("answering `segdbg attach`"):
                self._answer(request)
            return True
        if (silence := self.silence) and self._job.is_alive and silence.has_just_stalled():
            with debug_log.sparing("reporting a stall"):
                self.report_on_all(silence.limit)
                if self._job.is_alive:
                    self._announcer.say(f"the job has written nothing for {silence.limit:g} s, and is left running")
            return True
        return False

    def _answer(self, data: bytes) -> None:
        self._is_looking = True
        try:
            from segdbg.launch.snapshot_request import read_request

            if request := read_request(data):
                is_whole_job = request.pid == os.getpid()  # a shell's $! is segdbg's id
                asked = {request.pid, *(proc.descendants(request.pid) if request.children else ())}
                pids = [pid for pid in self._job.processes() if is_whole_job or pid in asked]
                self._reporter.request = request.applied_to(self._reporter.options), self._mailbox.add
                self._job.report_on(pids, Reason.SNAPSHOT)
        finally:
            self._is_looking, self._reporter.request = False, None
            self._mailbox.finish()

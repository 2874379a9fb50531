"""The wait loop that every launcher shares: take events, capture crashes, and note how the first process ended."""

import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from segdbg import debug_log
from segdbg.launch.crash_policy import CrashPolicy
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.onlooker import Onlooker
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.bare_notice import bare_notice
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.own_preloads import skip_own_leak_check
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.reporting.workers import Task, WaitForTurn, Workers
from segdbg.launch.stuck_workers import StuckWorkers
from segdbg.linux import proc
from segdbg.linux.cgroup import SAMPLE_INTERVAL, OomCounter
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.signals import signal_name
from segdbg.model.light_typing import NamedTuple
from segdbg.model.stop import DELIBERATE_SIGNALS, FATAL_SIGNALS, Death, Reason, Stop
from segdbg.native.arch import machines

_SLOW_CAPTURE = 0.5
"""Seconds after which a terminal gets a status line."""
_BUSY_CHECK = 0.25
"""The longest that the loop sleeps while it waits for something that may come with no event."""
_HANDLER_GRACE = 1.0
"""After the first process has ended: how long a descendant's signal handler gets to finish dying."""
_CRASH_GRACE = 5.0
"""After that end, how long crashes are still reported. Descendants that crash in a loop must not keep segdbg."""
_LONGEST_HOLD_OF_KILLED = 1.0
"""Seconds, for a busy machine. The kernel takes an out-of-memory victim's memory after 2."""
_REPORTED_SIGNALS = {*FATAL_SIGNALS, signal.SIGKILL}


class FirstProcess(NamedTuple):
    pid: int
    argv: list[str]
    environ: dict[str, str]
    oom: OomCounter
    was_started_by_segdbg: bool


class Supervisor(ABC):
    """Follows one run of a job. Each launcher is a subclass, which only notices faults and holds processes."""

    first: FirstProcess

    def __init__(self, reporter: Reporter, announcer: Announcer, signals: SignalQueue, policy: CrashPolicy) -> None:
        self._reporter, self._announcer, self._signals = reporter, announcer, signals
        self._policy = policy
        self._workers = Workers(self._note_report, reporter.prepare, is_interactive=reporter.debug)
        self._stuck = StuckWorkers(reporter, self._workers)
        self._first_was_reported = False
        self._first_took: int | None = None
        """The fatal signal that the first process took. Another thread's exit or crash may still get ahead of it."""
        self._seen: list[int] = []
        self.reports: list[Notice] = []
        self._unreported_signal: int | None = None
        self.status: int | None = None
        """The first process's, as a shell would report it."""
        self.ended_at = float("inf")
        self.is_ending_job = False
        self.onlooker = Onlooker(self, reporter, announcer)
        skip_own_leak_check()

    def report_on(self, pids: list[int], reason: Reason) -> None:
        """Report on running processes, and leave them running. A launcher that traces them must stop them itself."""
        if machines.is_this_one_supported():
            for notice in self._reporter.report_running(pids, reason, lambda *_: None):
                self._note_report(notice)

    @abstractmethod
    def _work(self) -> float:
        """Handle the job's events for a moment. Returns how long the loop may sleep if no child has news."""

    @abstractmethod
    def close(self) -> None: ...

    def follow(self, first: FirstProcess) -> None:
        self.first, self._reporter.first_pid = first, first.pid
        debug_log.note(f"{type(self).__name__} follows process {first.pid}")
        self._stuck.expect(first.argv)

    @property
    def crash_signal(self) -> int | None:
        """Of the first crash in any process."""
        return next((report.signal for report in self.reports if report.signal), self._unreported_signal)

    @property
    def is_alive(self) -> bool:
        """Whether the first process has neither ended nor crashed."""
        return self.status is None and not self._first_was_reported

    @property
    def is_idle(self) -> bool:
        return self._workers.busy_for is None

    @property
    def is_done(self) -> bool:
        is_in_grace = self._is_timing_handlers and time.monotonic() < self.ended_at + _HANDLER_GRACE
        return self.status is not None and self.is_idle and not is_in_grace

    @property
    def _is_timing_handlers(self) -> bool:
        return self._policy.is_timing_handlers

    @property
    def _is_running_own_job(self) -> bool:
        return self.first.was_started_by_segdbg and self.status is None and not self.is_ending_job

    def processes(self) -> list[int]:
        """The job's live processes. Those found before are kept, since an orphan is no longer a descendant."""
        tree = [self.first.pid, *proc.descendants(self.first.pid)] if self.status is None else []
        found = dict.fromkeys([*tree, *self._seen, *proc.traced_by(os.getpid())])
        self._seen = [pid for pid in found if proc.has_running_thread(pid)]
        return self._seen

    def run_until(self, is_over: Callable[[], bool], seconds: float = float("inf")) -> bool:
        """False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while True:
            sleep = min(self._work(), SAMPLE_INTERVAL, deadline - time.monotonic())
            self.first.oom.forget_old_kills()
            self._workers.step()
            busy_for = self._workers.busy_for
            if busy_for is None:
                self._announcer.clear_status()
            elif busy_for > _SLOW_CAPTURE:
                self._show_status()
            if is_over():
                return True
            if time.monotonic() >= deadline:
                return False
            if not self.is_ending_job and self.onlooker.look_if_due():
                continue
            sleep = min(sleep, silence.interval) if (silence := self.onlooker.silence) else sleep
            # A crashed process that was detached ends with no event, so the loop must wake by itself to see that.
            is_busy = not self.is_idle or self.is_ending_job or self._first_was_reported
            self._signals.pass_on(
                min(sleep, _BUSY_CHECK) if is_busy else sleep, self.first.pid if self.status is None else None
            )

    def _show_status(self) -> None:
        if not (self._reporter.debug or self._reporter.request):
            self._announcer.show_status("reading the stopped process")

    def _capture_held(
        self, stop: Stop, memory: ProcessMemory, let_go: Callable[[], None], *, has_rival_waiting: bool
    ) -> None:
        """Have a worker report on a process that stays as it is until `let_go`. `memory` is closed then."""

        def release(notice: Notice | None) -> None:
            memory.close()
            self._note_captured(stop, notice)
            let_go()

        self._note_held(stop)
        fallback = bare_notice(stop)
        is_only_echo = stop.is_echo and not stop.suspects and fallback is None
        if self._stuck.has_reported(stop):
            self._unreported_signal = signal.SIGABRT
            release(None)
            return
        if is_only_echo or time.monotonic() > self.ended_at + _CRASH_GRACE:
            release(None)
            return
        window = stop.fatal and self._reporter.output.note_crash(
            is_deliberate=stop.fatal.number in DELIBERATE_SIGNALS, has_rival_waiting=has_rival_waiting
        )
        # A process that is to run on does not wait for gdb.
        hold_at_most = None if stop.reason.is_crash or self._reporter.debug else float("inf")
        self._workers.submit(
            Task(
                lambda wait: self._reporter.report_held(stop, memory, window, wait_for_turn=wait),
                fallback,
                release,
                hold_at_most,
            )
        )

    def _capture_killed(self, stop: Stop, memory: ProcessMemory, death: Death, let_go: Callable[[], None]) -> None:
        """The same for a process that SIGKILL is ending. Its parent, and perhaps the machine, wait for it to go."""

        def work(wait: WaitForTurn | None) -> Notice:
            if wait and stop.pid in held:
                return self._reporter.report_killed(stop, memory, death, self.first.environ, wait)
            return self._reporter.report_death(death, self.first.environ)

        def release(_: Notice | None) -> None:
            held.clear()
            memory.close()
            let_go()

        held = {stop.pid}
        self._policy.dying.add(stop.pid)
        self._workers.submit(Task(work, _death_notice(death), release, _LONGEST_HOLD_OF_KILLED))

    def _note_held(self, stop: Stop) -> None:
        if stop.fatal and stop.reason is Reason.FATAL and stop.pid == self.first.pid:
            self._first_took = stop.fatal.number

    def _note_captured(self, stop: Stop, notice: Notice | None) -> None:
        crashed = bool(notice and notice.signal)
        self._first_was_reported |= crashed and stop.pid == self.first.pid
        self._policy.note_captured(stop, was_crash=crashed)

    def _note_report(self, notice: Notice) -> None:
        self.reports.append(notice)
        self._announcer.announce(notice)

    def _note_exit(self, pid: int, status: int, *, is_explained: bool = False) -> None:
        """`status` is an exit status, or minus the signal that killed it. A death that had no stop is reported here."""
        first = self.first
        if self._workers.note_exit(pid):
            return
        is_explained = is_explained or pid in self._policy.dying or self.is_ending_job
        if pid == first.pid and self.status is None:
            if self._first_took and (status >= 0 or -status in FATAL_SIGNALS):
                status, is_explained = -self._first_took, True
            self.status, self.ended_at = status if status >= 0 else 128 - status, time.monotonic()
            debug_log.note(f"process {pid} ended with status {self.status}")
            if -status in _REPORTED_SIGNALS and not (is_explained or self._first_was_reported):
                self._report_death(
                    Death(pid, -status, first.argv, False, first.oom.claim(), first.was_started_by_segdbg)
                )
        elif -status in _REPORTED_SIGNALS:
            with suppress(OSError):
                self._note_descendant_died(proc.status(pid), -status, is_explained)

    def _note_descendant_died(self, state: dict[str, str], number: int, is_explained: bool) -> None:
        pid, parent = int(state["Pid"]), int(state["PPid"])
        if int(state["Tgid"]) != pid or state["TracerPid"] == "0":
            return  # a thread, or one of segdbg's own processes
        self._policy.note_child_died(parent, number)
        # Jobs often kill their own children, so a SIGKILL counts only if it was for want of memory.
        if not is_explained and (number != signal.SIGKILL or self.first.oom.claim()):
            self._report_death(Death(pid, number, [state["Name"]], True, True, self.first.was_started_by_segdbg))

    def _report_death(self, death: Death) -> None:
        self._workers.submit(
            Task(lambda _: self._reporter.report_death(death, self.first.environ), _death_notice(death))
        )


def _death_notice(death: Death) -> Notice:
    headline = f"process {death.pid} died of {signal_name(death.number)}"
    return Notice(f"segdbg: {headline}\n", headline, headline, "", None, death.number)

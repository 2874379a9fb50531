"""The wait loop of `run --launcher watch` and `attach --wait`: trace, capture, announce."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from segdbg.capture.first_fault import original_fault
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.reporting.workers import Task, Workers
from segdbg.launch.watch.tracer import Tracer
from segdbg.linux import proc
from segdbg.linux.oom import SAMPLE_INTERVAL, OomCounter
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.signals import signal_name
from segdbg.model.stop import FATAL_SIGNALS, Death, Stop
from segdbg.native.arch import cpus

_SLOW_CAPTURE = 0.5
_BUSY_CHECK = 0.25
# After the first process has ended: how long a child's handler may still be dying, and new crashes are still taken.
_HANDLER_GRACE = 1.0
_CRASH_GRACE = 5.0


class Supervisor:
    def __init__(
        self,
        reporter: Reporter,
        announcer: Announcer,
        signals: SignalQueue,
        on_signal: Callable[[signal.struct_siginfo], None],
        *,
        children: bool = True,
    ) -> None:
        self._reporter, self._announcer, self._signals, self._on_signal = reporter, announcer, signals, on_signal
        self.tracer = Tracer(self._on_stop, self._on_exit, children=children)
        self._workers = Workers(announcer.announce, is_interactive=reporter.debug)
        self._spoken_until = 0
        self._first_was_reported = False
        self._ended_at: float | None = None
        self.first = 0
        self.status: int | None = None
        """The first process's, as a shell would report it."""
        self.is_ending_job = False

    def follow(self, pid: int, argv: list[str], environ: dict[str, str], oom: OomCounter) -> None:
        self.first = self._reporter.first_pid = pid
        self._argv, self._environ, self._oom = argv, environ, oom
        self._is_parent = proc.parent(pid) == os.getpid()
        self.status = self._ended_at = None
        self._first_was_reported = self.is_ending_job = False

    @property
    def is_idle(self) -> bool:
        return not self.tracer.is_holding and self._workers.busy_for is None

    @property
    def is_done(self) -> bool:
        if self._ended_at is None or not self.is_idle:
            return False
        return not self.tracer.may_be_in_handler or time.monotonic() > self._ended_at + _HANDLER_GRACE

    def run_until(self, is_over: Callable[[], bool], seconds: float = float("inf")) -> bool:
        """False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while True:
            sleep = min(self.tracer.work(), SAMPLE_INTERVAL, deadline - time.monotonic())
            self._oom.forget_old_kills()
            self._workers.step()
            busy_for = self._workers.busy_for
            if busy_for is None:
                self._announcer.clear_status()
            elif busy_for > _SLOW_CAPTURE and not self._reporter.debug:
                self._announcer.show_status("reading the stopped process")
            if is_over():
                return True
            if time.monotonic() >= deadline:
                return False
            # A crashed process that was detached ends with no event.
            is_busy = not self.is_idle or self.is_ending_job or self._first_was_reported
            for info in self._signals.wait(min(sleep, _BUSY_CHECK) if is_busy else sleep):
                self._on_signal(info)

    def _on_stop(self, stop: Stop) -> None:
        # Opened by the tracer, because Yama would refuse a worker.
        memory = ProcessMemory(stop.live_tid)
        since, position = self._spoken_until, self._reporter.output.position

        def finished(notice: Notice | None) -> None:
            memory.close()
            crashed = bool(notice and notice.signal)
            self._spoken_until = max(self._spoken_until, position if crashed else 0)
            self._first_was_reported |= crashed and stop.pid == self.first
            self.tracer.release(stop.pid, reported_crash=crashed)

        if self._ended_at is not None and time.monotonic() > self._ended_at + _CRASH_GRACE:
            finished(None)  # or descendants that crash in a loop would keep segdbg here for ever
        else:
            self._workers.submit(
                Task(lambda: self._reporter.report_held(stop, memory, since), _bare_notice(stop), finished)
            )

    def _on_exit(self, event: os.waitid_result) -> None:
        pid = event.si_pid
        if self._workers.note_exit(pid):
            return
        number = None if event.si_code == os.CLD_EXITED else event.si_status
        if pid == self.first and self.status is None:
            self.status, self._ended_at = event.si_status if number is None else 128 + number, time.monotonic()
            is_explained = self._first_was_reported or self.is_ending_job or self.tracer.is_holding_crash(pid)
            if number in (*FATAL_SIGNALS, signal.SIGKILL) and not is_explained:
                self._report_death(Death(pid, number or 0, self._argv, False, self._oom.claim(), self._is_parent))
        elif number == signal.SIGKILL:
            with suppress(OSError):
                state = proc.status(pid)
                if int(state["Tgid"]) == pid and self._oom.claim():
                    self._report_death(Death(pid, signal.SIGKILL, [state["Name"]], True, True, self._is_parent))

    def _report_death(self, death: Death) -> None:
        headline = f"process {death.pid} died of {signal_name(death.number)}"
        fallback = Notice(f"segdbg: {headline}\n", headline, headline, "", None, death.number)
        self._workers.submit(Task(lambda: self._reporter.report_death(death, self._environ), fallback, lambda _: None))


def _bare_notice(stop: Stop) -> Notice | None:
    """What the wait loop itself knows of a crash."""
    fault = original_fault(stop, lambda _: None)
    if fault is None:
        return None
    address = "" if fault.address is None else f" at address {fault.address:#x}"
    headline = f"{signal_name(fault.number)}{address} in process {stop.pid}, thread {fault.tid}"
    registers = " ".join(
        f"{name}={fault.context.registers[name]:#x}"
        for name in cpus.of_registers(fault.context.registers).general_registers
    )
    where = "No more is known: the capture failed, perhaps for want of memory or processes.\n"
    return Notice(f"{headline}\nRegisters: {registers}\n", headline, hex(fault.context.pc), where, None, fault.number)

"""`run --launcher watch` and `attach --wait`: the whole process tree under segdbg's own ptrace loop."""

import os
import signal
import time

from segdbg.capture.first_fault import original_fault
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.job_control import hand_terminal_to, has_terminal, stop_self
from segdbg.launch.job.trampoline import Launch, become
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.reporting.workers import Task
from segdbg.launch.supervision import Supervisor
from segdbg.launch.watch.seize import fork_traced
from segdbg.launch.watch.tracer import Tracer
from segdbg.linux import ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.signals import STOP_SIGNALS, signal_name
from segdbg.model.stop import DELIBERATE_SIGNALS, Reason, Stop
from segdbg.native.arch import cpus

_HANDLER_GRACE = 1.0
"""After the first process has ended: how long a descendant's signal handler gets to finish dying."""
_CRASH_GRACE = 5.0
"""After that end, how long crashes are still reported. Descendants that crash in a loop must not keep segdbg."""


class WatchLauncher(Supervisor):
    """With `traced` off, as --best-effort may need, only the way that the first process ends is seen."""

    def __init__(
        self, reporter: Reporter, announcer: Announcer, signals: SignalQueue, tracer: Tracer, *, traced: bool = True
    ) -> None:
        super().__init__(reporter, announcer, signals, tracer.policy)
        self.tracer, self._traced = tracer, traced

    def start(self, launch: Launch, failure_pipe: int) -> int:
        return fork_traced(lambda: become(launch, failure_pipe), self.tracer.options if self._traced else None)

    def report_on_all(self) -> None:
        for pid in self.processes() if self._traced else []:
            self.tracer.hold(pid, Reason.TIMED_OUT)
        self.run_until(lambda: self.is_idle)

    def close(self) -> None:
        """The kernel lets the remaining processes go when segdbg exits."""
        self.tracer.calls.finish()

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self.tracer.is_holding

    @property
    def is_done(self) -> bool:
        is_in_grace = self._policy.is_timing_handlers and time.monotonic() < self.ended_at + _HANDLER_GRACE
        return super().is_done and not is_in_grace

    def _work(self) -> float:
        sleep = self.tracer.work(self._on_stop, self._on_exit)
        if self.first.was_started_by_segdbg and self.status is None and not self.is_ending_job:
            self._mirror_stop()
        return sleep

    def _mirror_stop(self) -> None:
        """Stop when the job does, so that the shell shows its prompt.

        That is right only if segdbg was told to stop too, or has the terminal. Otherwise someone stopped the job alone,
        and will wake the job alone.
        """
        first, stopped = self.first.pid, self.tracer.job_control_stopped
        stopped_by = stopped.get(first)
        if stopped_by and stopped_by in STOP_SIGNALS and hand_terminal_to(first, stopped_by):
            del stopped[first]
            os.killpg(first, signal.SIGCONT)
            return
        number = stopped_by if stopped_by in STOP_SIGNALS and has_terminal(first) else None
        if stopped_by or not self._traced:
            number = self._signals.take_stop_request() or number
        if number:
            stopped.pop(first, None)  # or segdbg would stop again after `fg`, before it hears that the job woke
            self._reporter.output.flush()
            stop_self(number)

    def _on_stop(self, stop: Stop) -> None:
        def release(notice: Notice | None) -> None:
            crashed = bool(notice and notice.signal)
            self._first_was_reported |= crashed and stop.pid == self.first.pid
            self._policy.note_captured(stop, was_crash=crashed)
            self.tracer.release(stop.pid)

        def close_and_release(notice: Notice | None) -> None:
            memory.close()
            release(notice)

        fallback = _bare_notice(stop)
        is_only_echo = stop.is_echo and not stop.suspects and fallback is None
        if is_only_echo or time.monotonic() > self.ended_at + _CRASH_GRACE:
            release(None)
            return
        # It is opened here, in the tracer, because Yama would refuse a worker.
        memory = ProcessMemory(stop.live_tid)
        window = stop.fatal and self._reporter.output.note_crash(
            is_deliberate=stop.fatal.number in DELIBERATE_SIGNALS, has_rival_waiting=self.tracer.has_abort_waiting
        )
        self._workers.submit(
            Task(
                lambda wait: self._reporter.report_held(stop, memory, window, wait_for_turn=wait),
                fallback,
                close_and_release,
            )
        )

    def _on_exit(self, event: os.waitid_result) -> None:
        self._note_exit(
            event.si_pid, ptrace.exit_status(event), is_explained=self.tracer.is_holding_crash(event.si_pid)
        )


def _bare_notice(stop: Stop) -> Notice | None:
    """What to print if the capture fails: all that the wait loop itself knows of the crash."""
    fault = original_fault(stop, lambda _: None)
    if fault is None:
        return None
    address = "" if fault.address is None else f" at address {fault.address:#x}"
    what = "AddressSanitizer found an error" if stop.reason is Reason.SANITIZER_EXITED else signal_name(fault.number)
    headline = f"{what}{address} in process {stop.pid}, thread {fault.tid}"
    registers = " ".join(
        f"{name}={fault.context.registers[name]:#x}"
        for name in cpus.of_registers(fault.context.registers).general_registers
    )
    where = "No more is known: the capture failed, perhaps for want of memory or processes.\n"
    return Notice(f"{headline}\nRegisters: {registers}\n", headline, hex(fault.context.pc), where, None, fault.number)

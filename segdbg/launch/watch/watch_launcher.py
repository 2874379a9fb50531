"""`run --launcher watch` and `attach --wait`: the whole process tree under segdbg's own ptrace loop."""

import os

from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.job_control import mirror_stop
from segdbg.launch.job.trampoline import Launch, become
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.supervision import Supervisor
from segdbg.launch.watch.seize import fork_traced
from segdbg.launch.watch.tracer import Tracer
from segdbg.linux import ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import Reason, Stop


class WatchLauncher(Supervisor):
    def __init__(self, reporter: Reporter, announcer: Announcer, signals: SignalQueue, tracer: Tracer) -> None:
        super().__init__(reporter, announcer, signals, tracer.policy)
        self.tracer = tracer

    def start(self, launch: Launch, failure_pipe: int) -> int:
        return fork_traced(lambda: become(launch, failure_pipe), self.tracer.options)

    def report_on_all(self) -> None:
        for pid in self.processes():
            self.tracer.hold(pid, Reason.TIMED_OUT)
        self.run_until(lambda: self.is_idle)

    def close(self) -> None:
        """The kernel lets the remaining processes go when segdbg exits."""
        self.tracer.calls.finish()

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self.tracer.is_holding

    def _work(self) -> float:
        sleep = self.tracer.work(self._on_stop, self._on_exit)
        stopped = self.tracer.job_control_stopped
        if self._is_running_own_job and mirror_stop(
            self.first.pid, stopped.get(self.first.pid), self._signals, self._reporter.output
        ):
            del stopped[self.first.pid]  # or segdbg would stop again after `fg`, before it hears that the job woke
        return sleep

    def _on_stop(self, stop: Stop) -> None:
        # The memory is opened here, in the tracer, because Yama would refuse a worker.
        self._capture_held(
            stop,
            ProcessMemory(stop.live_tid),
            lambda: self.tracer.release(stop.pid),
            has_rival_waiting=self.tracer.has_abort_waiting,
        )

    def _on_exit(self, event: os.waitid_result) -> None:
        self._note_exit(
            event.si_pid, ptrace.exit_status(event), is_explained=self.tracer.is_holding_crash(event.si_pid)
        )

"""`run --launcher watch`: the job's whole process tree under segdbg's own ptrace loop."""

import os
import signal
import time

from segdbg.launch.job.inheritance import raise_if_exec_failed
from segdbg.launch.job.job_control import hand_terminal_to, has_terminal, stop_self
from segdbg.launch.supervised_job import TERM_GRACE, TIMED_OUT, Job
from segdbg.launch.watch.seize import start
from segdbg.launch.watch.supervision import Supervisor
from segdbg.linux import proc
from segdbg.linux.oom import OomCounter
from segdbg.linux.signals import STOP_SIGNALS, send_to_all

# A job that handles Ctrl-Z may tidy its screen before it stops.
_STOP_WINDOW = 5.0


class WatchedRun:
    """With `traced` off, as --best-effort may need, only the way that the first process ends is seen."""

    def __init__(self, job: Job, *, traced: bool) -> None:
        self._job, self._traced = job, traced
        self._supervisor = Supervisor(job.reporter, job.announcer, job.signals, self._on_signal)
        self._stop_asked: tuple[int, float] | None = None

    def __call__(self) -> int:
        job, supervisor = self._job, self._supervisor
        oom = OomCounter(os.getpid())
        failures, failure_pipe = os.pipe()
        options = supervisor.tracer.options if self._traced else None
        supervisor.follow(
            start(job.inheritance.launch(job.command), failure_pipe, options), job.command, job.environ, oom
        )
        job.note_started(supervisor.first, failure_pipe)
        ended_in_time = supervisor.run_until(self._has_ended, job.options.timeout or float("inf"))
        if not ended_in_time:
            self._report_and_end()
        supervisor.run_until(lambda: supervisor.is_done)
        raise_if_exec_failed(failures, job.command[0])
        assert supervisor.status is not None
        return supervisor.status if ended_in_time else TIMED_OUT

    def _has_ended(self) -> bool:
        self._mirror_stop()
        return self._supervisor.status is not None

    def _on_signal(self, info: signal.struct_siginfo) -> None:
        if info.si_signo in STOP_SIGNALS:
            self._stop_asked = (info.si_signo, time.monotonic() + _STOP_WINDOW)
        elif info.si_signo == signal.SIGCONT:
            self._stop_asked = None
        self._job.pass_on(info, self._supervisor.first if self._supervisor.status is None else None)

    def _mirror_stop(self) -> None:
        """Only if segdbg was told to stop too, or has the terminal: else whoever stopped the job alone will wake it."""
        first = self._supervisor.first
        stopped = self._supervisor.tracer.job_control_stopped
        stopped_by = stopped.get(first)
        if stopped_by and stopped_by in STOP_SIGNALS and hand_terminal_to(first, stopped_by):
            del stopped[first]
            os.killpg(first, signal.SIGCONT)
            return
        number = stopped_by if stopped_by in STOP_SIGNALS and has_terminal(first) else None
        if self._stop_asked and time.monotonic() < self._stop_asked[1] and (stopped_by or not self._traced):
            number = self._stop_asked[0]
        if number:
            self._stop_asked = None
            stopped.pop(first, None)  # its waking is heard of only later
            self._job.reporter.output.flush()
            stop_self(number)

    def _report_and_end(self) -> None:
        supervisor = self._supervisor
        for pid in self._processes() if self._traced else []:
            supervisor.tracer.hold(pid, "hang")
        supervisor.run_until(lambda: supervisor.is_idle)
        self._job.note_timeout()
        supervisor.is_ending_job = True
        send_to_all(self._processes(), signal.SIGTERM, signal.SIGCONT)
        supervisor.run_until(lambda: not self._processes(), TERM_GRACE)
        supervisor.run_until(self._kill_all, TERM_GRACE)

    def _kill_all(self) -> bool:
        remaining = self._processes()
        send_to_all(remaining, signal.SIGKILL)
        return not remaining

    def _processes(self) -> list[int]:
        supervisor = self._supervisor
        tree = [supervisor.first, *proc.descendants(supervisor.first)] if supervisor.status is None else []
        found = dict.fromkeys([*tree, *proc.traced_by(os.getpid())])
        return [pid for pid in found if proc.has_running_thread(pid)]

"""`run --launcher watch` and `attach --wait`: the whole process tree under segdbg's own ptrace loop."""

import os
import signal
from contextlib import suppress

from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.job_control import mirror_stop
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.stuck_workers import is_from_parent
from segdbg.launch.supervision import Supervisor
from segdbg.launch.watch.supervisor_holds import SupervisorHolds
from segdbg.launch.watch.tracer import Tracer
from segdbg.linux import proc, ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import Death, Reason, Stop
from segdbg.model.supervisors import Ending

_SENDS_SIGNAL = ("kill", "tkill", "tgkill", "pidfd_send_signal")
_BEFORE_REAPING = 1.5
"""Seconds. Linux starts to free the memory of an out-of-memory kill's victim after 2."""


def _resident_when_killed(tid: int) -> int | None:
    """None if segdbg comes too late to know, as when it was itself short of memory."""
    resident = proc.resident_bytes(tid)
    with suppress(OSError, ValueError, IndexError):
        if proc.seconds_asleep(tid) > _BEFORE_REAPING:
            return None
    return resident


class WatchLauncher(Supervisor):
    def __init__(self, reporter: Reporter, announcer: Announcer, signals: SignalQueue, tracer: Tracer) -> None:
        super().__init__(reporter, announcer, signals, tracer.policy)
        self.tracer, tracer.wants_killed = tracer, self._wants_killed
        signals.on_child = tracer.missed.note
        self._deaths: dict[int, Death] = {}
        tracer.wants_signalled = self._wants_signalled
        self._endings: dict[int, Ending] = {}
        self._supervisors = SupervisorHolds(tracer)

    def report_on(self, pids: list[int], reason: Reason) -> None:
        self._reporter.prepare()  # before the processes are held, not while they are
        traced = set(proc.traced_by(os.getpid()))
        for pid in filter(traced.__contains__, pids):
            self.tracer.hold(pid, reason)
        self.run_until(lambda: self.is_idle)
        super().report_on([pid for pid in pids if pid not in traced], reason)

    def close(self) -> None:
        """The kernel lets the remaining processes go when segdbg exits."""
        self.tracer.calls.finish()

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self.tracer.is_holding

    def _work(self) -> float:
        sleep = min(self.tracer.work(self._on_stop, self._on_exit), self._supervisors.work())
        stopped = self.tracer.job_control_stopped
        if self._is_running_own_job and mirror_stop(
            self.first.pid, stopped.get(self.first.pid), self._signals, self._reporter.output
        ):
            del stopped[self.first.pid]  # or segdbg would stop again after `fg`, before it hears that the job woke
        return sleep

    def _wants_signalled(self, tid: int, number: int) -> bool:
        pid = proc.process_of(tid)
        if self.is_ending_job or pid in self._policy.dying or not is_from_parent(pid, ptrace.fault(tid).sender):
            return False
        if not (ending := self._stuck.ending_of(pid, number)):
            return False
        parent = proc.parent(pid)
        if ending.grace and proc.status(parent)["TracerPid"] == str(os.getpid()):
            self._supervisors.begin(parent, pid)
        self._endings[pid] = ending
        return True

    def _on_signalled(self, stop: Stop, ending: Ending) -> None:
        def let_go(grace: float) -> None:
            self.tracer.release(stop.pid)
            self._supervisors.end_after(stop.pid, grace)

        if self._stuck.is_for_time_limit(stop.pid, ending):
            self._stuck.capture(stop, ending, lambda: let_go(ending.grace))
        else:
            let_go(0)

    def _wants_killed(self, pid: int, tid: int) -> bool:
        """Jobs often kill their own children. Such a death counts only for want of memory, or if it is from outside."""
        if self.is_ending_job or self.status is not None:
            return False
        first, resident, argv = self.first, _resident_when_killed(tid), proc.arguments(tid)
        from segdbg.launch.watch import kills

        oom_killed, is_child = first.oom.claim(), pid != first.pid
        if not oom_killed and (in_own_group := kills.ran_out_in_own_group(pid)) is not False:
            oom_killed = in_own_group
        may_be_kernels = oom_killed or kills.may_be_out_of_cpu_time(pid)
        from_outside = not may_be_kernels and kills.was_job_asleep(tid, self.tracer.last_exit, self.processes)
        if not (may_be_kernels or from_outside) and (ending := self._stuck.ending_of(pid, signal.SIGKILL)):
            self._endings[pid] = ending
            return True
        if is_child and not (oom_killed or from_outside):
            return False
        death = Death(
            pid, signal.SIGKILL, argv, is_child, oom_killed, first.was_started_by_segdbg, from_outside or None, resident
        )
        if oom_killed and not kills.has_room_for_capture():
            self._policy.dying.add(pid)
            self._report_death(death)
            return False
        self._deaths[pid] = death
        return True

    def _on_killed(self, stop: Stop) -> None:
        death = self._deaths.pop(stop.pid)
        calls = (ptrace.system_call(tid, context) for tid, context in stop.contexts.items())
        if any(call and call.name in _SENDS_SIGNAL for call in calls):
            death = death._replace(from_outside=None)
        if death.is_child and not (death.oom_killed or death.from_outside):
            self.tracer.release(stop.pid)
        else:
            self._capture_killed(stop, ProcessMemory(stop.live_tid), death, lambda: self.tracer.release(stop.pid))

    def _on_stop(self, stop: Stop) -> None:
        if stop.reason is Reason.WAITS_FOR_WORKER:
            return
        if ending := self._endings.pop(stop.pid, None):
            self._on_signalled(stop, ending)
            return
        if stop.reason is Reason.KILLED:
            self._on_killed(stop)
            return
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

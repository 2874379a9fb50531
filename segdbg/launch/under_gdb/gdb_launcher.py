"""`run --launcher gdb`: the job's first process, launched and stopped by gdb itself."""

import os
import signal
import time
from contextlib import closing, suppress

from segdbg.capture.gdb.session import CommandFailed
from segdbg.capture.live_target import live_target
from segdbg.errors import GdbError, SegdbgError
from segdbg.launch.fatality import History, effect_of
from segdbg.launch.job.inheritance import raise_if_exec_failed
from segdbg.launch.job.job_control import hand_terminal_to, stop_self
from segdbg.launch.supervised_job import TERM_GRACE, TIMED_OUT, Job
from segdbg.launch.under_gdb.inferior import Halt, Inferior
from segdbg.linux import proc
from segdbg.linux.oom import OomCounter
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.signals import STOP_SIGNALS, send_to_all, signal_name
from segdbg.model.stop import FATAL_SIGNALS, Death, Fault, Stop
from segdbg.native.arch import cpus

_SIGNAL_CHECK = 0.02
_CHILDREN_NAMED = 10


def run_under_gdb(job: Job, gdb: str) -> int:
    oom = OomCounter(os.getpid())
    failures, failure_pipe = os.pipe()
    inferior = Inferior(gdb, job.inheritance.launch(job.command), failure_pipe)
    job.note_started(inferior.pid, failure_pipe)
    job.reporter.first_pid = inferior.pid
    with closing(inferior.session):
        status = _Run(job, inferior, oom).to_end()
    raise_if_exec_failed(failures, job.command[0])
    return status


class _Run:
    def __init__(self, job: Job, inferior: Inferior, oom: OomCounter) -> None:
        self._job, self._inferior, self._oom, self._pid = job, inferior, oom, inferior.pid
        self._history = History()
        self._overdue: list[int] = []
        self._deadline = time.monotonic() + (job.options.timeout or float("inf"))
        self._is_timing_out = False
        self._doomed: list[int] = []
        self._crash: int | None = None
        self._is_dying = False
        self._children_crashed = 0

    def to_end(self) -> int:
        try:
            while (halt := self._next_halt()).why not in ("exited", "killed"):
                self._on_halt(halt)
        except GdbError as error:
            send_to_all([self._pid], signal.SIGKILL)  # as the kernel has already, if gdb has gone
            if self._crash is None:
                self._job.announcer.say(f"{error.cause}, and took the job with it. --launcher watch has no such risk.")
            halt = Halt("killed", self._crash or signal.SIGKILL)
        if self._doomed:
            self._end_descendants()
            return TIMED_OUT
        if halt.why == "killed" and self._crash is None and halt.number in (*FATAL_SIGNALS, signal.SIGKILL):
            death = Death(self._pid, halt.number, self._job.command, False, self._oom.claim())
            self._job.announcer.announce(self._job.reporter.report_death(death, self._job.environ))
        return halt.number + (128 if halt.why == "killed" else 0)

    def _next_halt(self) -> Halt:
        while (halt := self._inferior.wait(_SIGNAL_CHECK)) is None:
            self._attend()
        self._attend()
        return halt

    def _attend(self) -> None:
        self._oom.forget_old_kills()
        for info in self._job.signals.wait(0):
            self._job.pass_on(info, self._pid)
        with suppress(ChildProcessError):  # as a container's first process, segdbg inherits orphans
            while os.getpid() == 1 and os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if overdue := [tid for tid in self._history.take_overdue() if self._may_be_in_handler(tid)]:
            self._overdue += overdue
            self._inferior.interrupt()
        if time.monotonic() > self._deadline and not self._is_timing_out:
            if self._doomed:
                send_to_all(self._doomed, signal.SIGKILL)
            else:
                self._is_timing_out = True
                self._inferior.interrupt()

    def _may_be_in_handler(self, tid: int) -> bool:
        try:
            sp = proc.blocked_stack_pointer(tid)
        except OSError:
            return False
        with closing(ProcessMemory(tid)) as memory:
            return sp is None or bool(self._history.unfinished(tid, sp, memory))

    def _on_halt(self, halt: Halt) -> None:
        try:
            drop_signal = self._look_at(halt)
        except (OSError, CommandFailed):
            drop_signal = False  # SIGKILL has taken it meanwhile, and its exit comes next
        if halt == Halt("signal", signal.SIGTRAP):
            self._inferior.pass_trap()
        else:
            self._inferior.resume(drop_signal=drop_signal)

    def _look_at(self, halt: Halt) -> bool:
        """Returns whether the signal has been dealt with, and must not be delivered."""
        if halt.why == "child-crashed":
            self._name_crashed_child(*self._inferior.crashed_child())
        elif halt.why == "exiting":
            self._check_handlers([self._inferior.stopped_thread()], "exited")
        elif halt.number in FATAL_SIGNALS:
            self._on_fault(self._inferior.fault(halt.number))
        elif halt.number in STOP_SIGNALS:
            if not proc.has_signal(proc.status(self._pid), halt.number, "SigCgt", "SigIgn"):
                if not hand_terminal_to(self._pid, halt.number):
                    self._job.reporter.output.flush()
                    stop_self(halt.number)
                return True
        elif halt.number == signal.SIGSTOP:
            overdue, self._overdue = self._overdue, []
            self._check_handlers(overdue, "hung")
            if self._is_timing_out:
                self._report_and_terminate()
        return False

    def _on_fault(self, fault: Fault) -> None:
        effect = effect_of(fault, proc.status(fault.tid))
        if self._is_dying or effect == "ignored":
            return
        with closing(ProcessMemory(fault.tid)) as memory:
            if effect == "handled":
                if not self._inferior.stops_before_exit:
                    stop = Stop(self._pid, "snapshot", 0, {fault.tid: fault.context})
                    self._inferior.stop_before_exit(live_target(stop, memory, self._pid).libc_symbol("_exit"))
                self._history.record(fault)
                return
            contexts = self._inferior.contexts()
            suspects = self._history.suspects(fault, contexts, memory)
        self._is_dying = True
        self._report(Stop(self._pid, "fatal", time.time(), contexts, fault, suspects, self._history.reported))

    def _check_handlers(self, tids: list[int], reason: str) -> None:
        suspected = [tid for tid in tids if tid in self._history]
        contexts = self._inferior.contexts() if suspected else {}
        for tid in contexts.keys() & suspected:
            with closing(ProcessMemory(tid)) as memory:
                suspects = self._history.unfinished(tid, contexts[tid].sp, memory)
            if suspects:
                self._report(Stop(self._pid, reason, time.time(), contexts, None, suspects))

    def _report(self, stop: Stop) -> None:
        announcer, reporter = self._job.announcer, self._job.reporter
        if not reporter.debug:
            announcer.show_status("reading the stopped process")
        with closing(ProcessMemory(stop.live_tid)) as memory:
            notice = reporter.report_held(stop, memory, 0, attached=self._inferior.session)
        announcer.clear_status()
        if notice:
            self._crash = notice.signal or self._crash
            self._history.reported += stop.suspects
            announcer.announce(notice)

    def _report_and_terminate(self) -> None:
        self._report(Stop(self._pid, "hang", time.time(), self._inferior.contexts()))
        descendants = proc.descendants(self._pid)
        for pid in descendants if cpus.of_kernel().is_supported else []:
            with suppress(SegdbgError):  # it has exited, or is not ours to trace
                if notice := self._job.reporter.report_running(pid, "hang"):
                    self._job.announcer.announce(notice)
        self._job.note_timeout()
        self._doomed = [self._pid, *descendants]
        send_to_all(self._doomed, signal.SIGTERM, signal.SIGCONT)
        self._is_timing_out, self._deadline = False, time.monotonic() + TERM_GRACE

    def _end_descendants(self) -> None:
        while any(map(proc.has_running_thread, self._doomed[1:])) and time.monotonic() < self._deadline:
            time.sleep(_SIGNAL_CHECK)
        send_to_all([pid for pid in self._doomed[1:] if proc.has_running_thread(pid)], signal.SIGKILL)

    def _name_crashed_child(self, pid: int, number: int) -> None:
        self._job.crashed_child_signal = self._job.crashed_child_signal or number
        self._children_crashed += 1
        if self._children_crashed <= _CHILDREN_NAMED:
            self._job.announcer.say(
                f"child process {pid} died of {signal_name(number)}, and --launcher gdb does not follow children.\n"
                "  For a report on it, use --launcher watch."
            )

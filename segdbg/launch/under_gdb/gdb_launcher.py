"""`run --launcher gdb`: the job's first process, launched and stopped by gdb itself."""

import os
import signal
import time
from contextlib import closing, suppress

from segdbg import debug_log
from segdbg.capture.live_target import live_target
from segdbg.errors import CommandFailed, GdbError
from segdbg.launch.crash_policy import Effect
from segdbg.launch.job.inheritance import Launch
from segdbg.launch.job.job_control import hand_terminal_to, stop_self
from segdbg.launch.supervision import Supervisor
from segdbg.launch.under_gdb.inferior import Halt, Inferior, Why
from segdbg.launch.watch.leak_checkers import starts_helper
from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.linux.signals import STOP_SIGNALS, send_to_all, signal_name
from segdbg.model.stop import FATAL_SIGNALS, Fault, Reason, Stop

_SIGNAL_CHECK = 0.02
"""Seconds between looks at segdbg's own signals, which cannot be waited for together with gdb's output."""
_CHILDREN_NAMED = 10
_WAYS_OUT = {"_exit": Reason.HANDLER_EXITED} | dict.fromkeys(("execve", "execveat", "fexecve"), Reason.HANDLER_EXECS)


class GdbLauncher(Supervisor):
    def start(self, launch: Launch, failure_pipe: int) -> int:
        assert isinstance(self._reporter.gdb, str)
        self._inferior = Inferior(self._reporter.gdb, launch, failure_pipe)
        self._overdue: list[int] = []
        self._ways_out: dict[int, Reason] = {}
        self._stopping_for: Reason | None = None
        self._children_crashed = 0
        return self._inferior.pid

    def report_on(self, pids: list[int], reason: Reason) -> None:
        traced = None if self._inferior.is_detached else self.first.pid
        if traced in pids:
            self._stopping_for = reason
            self._inferior.interrupt()
            self.run_until(lambda: self._stopping_for is None or self.status is not None)
        super().report_on([pid for pid in pids if pid != traced], reason)

    def close(self) -> None:
        self._inferior.close()

    @property
    def _is_timing_handlers(self) -> bool:
        return False  # only the first process has any, so none is left to wait for once that has ended

    def _work(self) -> float:
        with suppress(ChildProcessError):  # captures, and the orphans that a container's first process inherits
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if not os.WIFSTOPPED(child[1]):
                    self._note_exit(child[0], os.waitstatus_to_exitcode(child[1]))
        if self.status is not None:
            return float("inf")
        try:
            halt = self._inferior.wait(_SIGNAL_CHECK)
            if overdue := self._policy.take_overdue():
                self._overdue += overdue
                self._inferior.interrupt()
            if halt:
                self._on_halt(halt)
        except GdbError as error:
            debug_log.note_failure("gdb")
            send_to_all([self.first.pid], signal.SIGKILL)  # as the kernel has already, if gdb has gone
            if not self._first_was_reported:
                self._announcer.say(f"{error.cause}, and took the job with it. --launcher watch has no such risk.")
            own = (report.signal for report in reversed(self.reports) if report.signal)
            self._note_exit(self.first.pid, -next(own, signal.SIGKILL))
        return 0

    def _on_halt(self, halt: Halt) -> None:
        if halt.why is Why.ENDED:
            self._note_exit(self.first.pid, halt.number)
            return
        try:
            drop_signal = self._look_at(halt)
        except (OSError, CommandFailed):
            debug_log.note_failure("looking at a stop")
            drop_signal = False  # SIGKILL has taken it meanwhile, and its exit comes next
        if halt == Halt(Why.SIGNAL, signal.SIGTRAP):
            self._inferior.pass_trap()
        elif not self._inferior.is_detached:
            self._inferior.resume(drop_signal=drop_signal)

    def _look_at(self, halt: Halt) -> bool:
        """Returns whether the signal has been dealt with, and must not be delivered."""
        pid = self.first.pid
        if halt.why is Why.CHILD_CRASHED:
            siginfo = self._inferior.stopped_thread()
            self._name_crashed_child(siginfo["sender"], siginfo["child_status"])
        elif halt.why is Why.BREAKPOINT:
            self._check_handlers([self._inferior.stopped_thread()["tid"]], self._ways_out[halt.number])
            # This thread is about to take all others with it, and one may have crashed in the same moment.
            if pid not in self._policy.dying and (number := self._inferior.untold_signal()):
                self._on_fault(self._inferior.fault(number))
            if self._ways_out[halt.number] is Reason.HANDLER_EXITED:
                self._inferior.reset_breakpoints()
        elif halt.why is Why.LIBC_LOADED:
            self._break_at_ways_out()
        elif halt.why is Why.CLONING:
            self._give_way_to_leak_check()
        elif halt.number in FATAL_SIGNALS and pid not in self._policy.dying:
            self._on_fault(self._inferior.fault(halt.number))
        elif halt.number in STOP_SIGNALS and not proc.has_signal(proc.status(pid), halt.number, "SigCgt", "SigIgn"):
            if not hand_terminal_to(pid, halt.number):
                self._reporter.output.flush()
                stop_self(halt.number)
            return True
        elif halt.number == signal.SIGSTOP:
            overdue, self._overdue = self._overdue, []
            self._check_handlers(overdue, Reason.HANDLER_STUCK)
            if reason := self._stopping_for:
                self._stopping_for = None
                self._report(Stop(pid, reason, time.time(), self._inferior.contexts()))
        return False

    def _on_fault(self, fault: Fault) -> None:
        effect = self._policy.judge(fault, proc.status(fault.tid))
        if effect is Effect.FATAL:
            self._report(self._policy.fatal_stop(self.first.pid, time.time(), self._inferior.contexts(), fault))
            self._inferior.reset_breakpoints()
        elif effect is Effect.HANDLED:
            self._break_at_ways_out()  # musl's libc is never loaded: it is the loader

    def _give_way_to_leak_check(self) -> None:
        """LeakSanitizer fails a process that it cannot trace. Its check is usually the last thing that happens."""
        tid = self._inferior.stopped_thread()["tid"]
        if (call := proc.blocked_at(tid)) and call.arguments and starts_helper(call.arguments[0]):
            self._inferior.detach()

    def _break_at_ways_out(self) -> None:
        if self._inferior.has_breakpoints:
            return
        stop = Stop(self.first.pid, Reason.SNAPSHOT, 0, self._inferior.contexts())
        with closing(ProcessMemory(stop.live_tid)) as memory:
            target = live_target(stop, memory, stop.pid)
            for function, reason in _WAYS_OUT.items():
                if address := target.libc_symbol(function):
                    self._inferior.break_at(address)
                    self._ways_out[address] = reason

    def _check_handlers(self, tids: list[int], reason: Reason) -> None:
        suspected = list(filter(self._policy.has_handled_fault, tids))
        contexts = self._inferior.contexts() if suspected else {}
        for tid in contexts.keys() & suspected:
            if suspects := self._policy.unfinished(tid, contexts[tid].sp):
                self._report(Stop(self.first.pid, reason, time.time(), contexts, None, suspects))

    def _report(self, stop: Stop) -> None:
        """The capture runs here and not in a worker, because it must speak to the gdb that holds the process."""
        self._note_held(stop)
        self._show_status()
        with closing(ProcessMemory(stop.live_tid)) as memory:
            notice = self._reporter.report_held(stop, memory, attached=self._inferior.session)
        self._announcer.clear_status()
        self._note_captured(stop, notice)
        if notice:
            self._note_report(notice)

    def _name_crashed_child(self, pid: int, number: int) -> None:
        self._policy.note_child_died(self.first.pid, number)
        self._unreported_signal = self._unreported_signal or number
        self._children_crashed += 1
        if self._children_crashed <= _CHILDREN_NAMED:
            self._announcer.say(
                f"child process {pid} died of {signal_name(number)}, and --launcher gdb does not follow children.\n"
                "  For a report on it, use --launcher watch."
            )

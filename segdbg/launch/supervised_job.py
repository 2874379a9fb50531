"""What both launchers need to run a job once."""

import os
import signal

from segdbg.launch.job.forwarding import Forwarder, SignalQueue
from segdbg.launch.job.inheritance import Inheritance
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.linux import proc
from segdbg.linux.signals import ENDING_SIGNALS, send_to_all
from segdbg.model.options import RunOptions

TIMED_OUT = 124
TERM_GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL, after a timeout."""


class Job:
    def __init__(
        self,
        command: list[str],
        options: RunOptions,
        inheritance: Inheritance,
        signals: SignalQueue,
        forwarder: Forwarder,
        reporter: Reporter,
        announcer: Announcer,
    ) -> None:
        self.command, self.options, self.inheritance = command, options, inheritance
        self.signals, self.forwarder, self.reporter, self.announcer = signals, forwarder, reporter, announcer
        self.should_stop_repeating = False
        self.crashed_child_signal: int | None = None
        """Of a child that the gdb launcher heard of, but could not report."""

    @property
    def crash_signal(self) -> int | None:
        first = self.announcer.first_crash
        return first.signal if first else self.crashed_child_signal

    @property
    def environ(self) -> dict[str, str]:
        return proc.as_variables(self.inheritance.environment)

    def note_started(self, pid: int, failure_pipe: int) -> None:
        os.close(failure_pipe)
        for info in self.signals.wait(0):  # sent to the group or not, they may have come before the job did
            self.pass_on(info, None)
            send_to_all([pid], info.si_signo)
        if self.options.repeat == 1:
            self.inheritance.let_go(keep={0, 1, 2} if self.options.debug else {2})

    def pass_on(self, info: signal.struct_siginfo, pid: int | None) -> None:
        """`pid` is None once the job has ended."""
        self.should_stop_repeating |= info.si_signo in ENDING_SIGNALS
        if info.si_signo == signal.SIGWINCH:
            self.reporter.output.resize()
        if pid is not None:
            self.forwarder.forward(info, pid)

    def note_timeout(self) -> None:
        self.should_stop_repeating = True
        self.announcer.announce_stacks()
        self.announcer.say(f"the job was still running after {self.options.timeout:g} s, and is being ended")

"""Signals sent to segdbg reach the job, once.

segdbg and the job share a process group, so Ctrl-C or `kill -- -PGID` has reached the job already, while
`kill PID` has not. Nothing in a signal tells which it was. So a third process in the group, the witness, says
what it received too; the rest is forwarded.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from segdbg.linux.readiness import is_ready
from segdbg.linux.signals import ENDING_SIGNALS, STOP_SIGNALS
from segdbg.model.light_typing import Any

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_ALL_BUT_SIGCHLD = _ALL - {signal.SIGCHLD}
# A job that handles Ctrl-Z may take this long to tidy its screen before it stops.
_STOP_WINDOW = 5.0
# A service manager signals a job's processes one after the other, so the witness may get its copy this much later.
_WITNESS_DELAY = 0.05
# The first answer may take longer, because the witness's Python must start.
_WITNESS_START = 2.0
_WITNESS = """
import _signal, posix
parent = posix.getppid()
posix.write(1, b"0 0\\n")
while posix.getppid() == parent:
    info = _signal.sigtimedwait(_signal.valid_signals(), 1)
    if info:
        posix.write(1, b"%d %d\\n" % (info.si_signo, info.si_pid))
"""


class SignalQueue:
    """Blocks every signal, so that the one wait loop takes them in turn. With a `forwarder`, they go on to the job."""

    def __init__(self, forwarder: "Forwarder | None" = None) -> None:
        # Python ignores these two for itself before any of our code runs, so what they were is lost.
        known = _ALL - {signal.SIGPIPE, signal.SIGXFSZ}
        self.ignored_before = [int(number) for number in known if signal.getsignal(number) == signal.SIG_IGN]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, exit statuses would be thrown away
        self.blocked_before = [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)]
        self._forwarder = forwarder
        self._stop_request: tuple[int, float] | None = None
        self.on_resize: Callable[[], None] = lambda: None
        self.on_child: Callable[[signal.struct_siginfo], None] = lambda _: None
        self.was_told_to_end = False

    def pass_on(self, timeout: float, job: int | None, *, has_just_started: bool = False) -> list[int]:
        """Wait for signals from outside, forward them to `job` and return them. A child's news ends the wait too."""
        arrived = []
        info = signal.sigtimedwait(_ALL, max(timeout, 0))
        while info:
            if info.si_signo == signal.SIGCHLD:
                self.on_child(info)
            elif info.si_pid != os.getpid():
                arrived.append(info.si_signo)
                self._note(info.si_signo)
                if self._forwarder and job:
                    self._forwarder.forward(info, job, has_just_started)
            info = signal.sigtimedwait(_ALL_BUT_SIGCHLD, 0)
        return arrived

    def take_stop_request(self) -> int | None:
        """The signal with which segdbg was told to stop a moment ago, as by Ctrl-Z."""
        request, self._stop_request = self._stop_request, None
        return request[0] if request and time.monotonic() < request[1] else None

    def close(self) -> None:
        if self._forwarder:
            self._forwarder.close()
        while signal.sigtimedwait(_ALL, 0):
            pass
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked_before)

    def _note(self, number: int) -> None:
        self.was_told_to_end |= number in ENDING_SIGNALS
        if number in STOP_SIGNALS:
            self._stop_request = (number, time.monotonic() + _STOP_WINDOW)
        elif number == signal.SIGCONT:
            self._stop_request = None
        elif number == signal.SIGWINCH:
            self.on_resize()


class Forwarder:
    def __init__(self) -> None:
        self._seen: list[tuple[int, int]] = []
        self._started = False
        self._pipe, writer = os.pipe()
        # The resolved path, so that `pkill -f segdbg` does not match a virtual environment's name.
        python = os.path.realpath(sys.executable)
        streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, writer, 1)]
        streams += [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 2)]
        command = [python, "-I", "-S", "-c", _WITNESS]
        environment = {name: value for name, value in os.environ.items() if name}  # posix_spawn refuses `=value`
        self._witness = os.posix_spawn(python, command, environment, file_actions=streams, setsigmask=_ALL)
        os.close(writer)

    def forward(self, info: signal.struct_siginfo, job: int, has_just_started: bool) -> None:
        # A signal to the whole group missed the job too, if it came before the job had started.
        reached_group = self._witness_saw((info.si_signo, info.si_pid)) and (info.si_pid == job or not has_just_started)
        with suppress(ProcessLookupError, PermissionError):
            # Without segdbg the job would lead this group, so setpgid(0, 0) would not take it out of reach of Ctrl-C.
            left_its_group = os.getpgid(job) != os.getpgrp() and os.getpgrp() == os.getpid()
            if not reached_group:
                # What the job sends to its parent is meant for segdbg's.
                is_for_parent = info.si_pid == job and os.getppid() != 0
                os.kill(os.getppid() if is_for_parent else job, info.si_signo)
            elif left_its_group:
                os.killpg(os.getpgid(job), info.si_signo)

    def close(self) -> None:
        with suppress(ChildProcessError):  # it has been collected already
            if not os.waitpid(self._witness, os.WNOHANG)[0]:
                os.kill(self._witness, signal.SIGKILL)
                os.waitpid(self._witness, 0)

    def _witness_saw(self, wanted: tuple[int, int]) -> bool:
        while wanted not in self._seen:
            ready = is_ready(self._pipe, select.POLLIN, _WITNESS_DELAY if self._started else _WITNESS_START)
            lines = os.read(self._pipe, 1 << 16).splitlines() if ready else []
            if not lines:
                return False
            self._started = True
            self._seen = [*self._seen[-64:], *((int(line.split()[0]), int(line.split()[1])) for line in lines)]
        self._seen.remove(wanted)
        return True

"""Signals sent to segdbg reach the job, once.

segdbg and the job share a process group, so Ctrl-C or `kill -- -PGID` has reached the job already, while
`kill PID` has not. Nothing in a signal tells which it was. So a third process in the group, the witness, says
what it received too; the rest is forwarded.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_ALL_BUT_NEWS = _ALL - {signal.SIGCHLD}
# A service manager signals a job's processes one after the other.
_WITNESS_DELAY = 0.05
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
    """Blocks every signal, so that the one wait loop takes them in turn."""

    def __init__(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, exit statuses would be thrown away
        self._mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)

    def wait(self, timeout: float) -> list[signal.struct_siginfo]:
        """The signals that have come from outside. It also returns, perhaps with none, when a child has news."""
        arrived = []
        info = signal.sigtimedwait(_ALL, max(timeout, 0))
        while info:
            if info.si_signo != signal.SIGCHLD and info.si_pid != os.getpid():
                arrived.append(info)
            info = signal.sigtimedwait(_ALL_BUT_NEWS, 0)
        return arrived

    def close(self) -> None:
        while signal.sigtimedwait(_ALL, 0):
            pass
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)


class Forwarder:
    """Create it with signals blocked: the witness inherits that."""

    def __init__(self) -> None:
        self._seen: list[tuple[int, int]] = []
        self._started = False
        self._pipe, writer = os.pipe()
        # The resolved path, so that `pkill -f segdbg` does not match a virtual environment's name.
        python = os.path.realpath(sys.executable)
        self._witness = subprocess.Popen(
            [python, "-I", "-S", "-c", _WITNESS], stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.DEVNULL
        )
        os.close(writer)

    def forward(self, info: signal.struct_siginfo, job: int) -> None:
        reached_group = self._witness_saw((info.si_signo, info.si_pid))
        with suppress(ProcessLookupError, PermissionError):
            # Run bare, the job would have led this group, and its setpgid(0, 0) would have left it in it.
            left_its_group = os.getpgid(job) != os.getpgrp() and os.getpgrp() == os.getpid()
            if not reached_group:
                # What the job sends to its parent is meant for segdbg's.
                is_for_parent = info.si_pid == job and os.getppid() != 0
                os.kill(os.getppid() if is_for_parent else job, info.si_signo)
            elif left_its_group:
                os.killpg(os.getpgid(job), info.si_signo)

    def close(self) -> None:
        self._witness.kill()
        self._witness.wait()

    def _witness_saw(self, wanted: tuple[int, int]) -> bool:
        while wanted not in self._seen:
            ready = select.select([self._pipe], [], [], _WITNESS_DELAY if self._started else _WITNESS_START)[0]
            lines = os.read(self._pipe, 1 << 16).splitlines() if ready else []
            if not lines:
                return False
            self._started = True
            self._seen = [*self._seen[-64:], *((int(line.split()[0]), int(line.split()[1])) for line in lines)]
        self._seen.remove(wanted)
        return True

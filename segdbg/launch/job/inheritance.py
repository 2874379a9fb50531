"""What segdbg inherited from its caller, kept so that the job inherits just the same."""

import errno
import os
import signal
from contextlib import suppress

from segdbg.errors import CommandError
from segdbg.launch.job.trampoline import Launch
from segdbg.linux import proc


class Inheritance:
    """Create it before anything is opened, and before any signal is blocked."""

    def __init__(self) -> None:
        # Not os.environ: Python's locale coercion adds LC_CTYPE to it.
        self.environment = proc.strings("self", "environ")
        self._blocked = [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, [])]
        # Python ignores these two for itself before any of our code runs, so what they were is lost.
        known = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
        self._ignored = [int(number) for number in known if signal.getsignal(number) == signal.SIG_IGN]
        inherited = _inheritable_descriptors()
        for number in sorted({0, 1, 2}.difference(inherited)):
            _point_at_nothing(number)
        self._holders = {number: os.dup(number) for number in inherited}

    def redirect(self, number: int, descriptor: int) -> None:
        os.dup2(descriptor, self._holders[number], inheritable=False)

    def launch(self, command: list[str]) -> Launch:
        argv = [os.fsencode(argument) for argument in command]
        return Launch(argv, self.environment, self._holders, self._ignored, self._blocked, os.getpgrp())

    def let_go(self, keep: set[int]) -> None:
        """Close segdbg's copies, so that the other end sees it when the job closes its own."""
        for number, holder in self._holders.items():
            os.close(holder)
            if number not in keep:
                _point_at_nothing(number)
        self._holders = {}


def raise_if_exec_failed(failure_pipe: int, command: str) -> None:
    """Call it once the job has ended."""
    with open(failure_pipe, "rb", buffering=0) as pipe:
        os.set_blocking(failure_pipe, False)
        written = pipe.read(16)
    if not written:
        return
    number = int(written)
    if number != errno.ENOENT:
        remedy = "Make it executable (chmod +x), or name its interpreter: segdbg run -- python script.py"
        raise CommandError(f"cannot run {command}: {os.strerror(number)}", remedy, 126)
    if os.sep in command and os.path.exists(command):
        remedy = "Check its #! line, and that the file does not have Windows line ends."
        raise CommandError(f"cannot run {command}: its interpreter was not found", remedy, 127)
    remedy = "Check the spelling and PATH. A script needs its interpreter: segdbg run -- python script.py"
    raise CommandError(f"{command}: command not found", remedy, 127)


def _inheritable_descriptors() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(number):
                found.append(number)
    return found


def _point_at_nothing(number: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing != number:
        os.dup2(nothing, number, inheritable=False)
        os.close(nothing)

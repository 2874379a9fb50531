"""Job control. The shell sees only segdbg, so segdbg must stop when the job does, and give it the terminal."""

import os
import signal
from contextlib import suppress


def stop_self(number: int) -> None:
    """Stop as the job did, so that the shell shows its prompt. It returns at `fg`."""
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def has_terminal(job: int) -> bool:
    """Whether the user is waiting at the terminal for segdbg or the job."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) in (os.getpgrp(), os.getpgid(job))
    return False


def hand_terminal_to(job: int, stopped_by: int) -> bool:
    """Give the terminal to a job that lost it by calling setpgid(0, 0). Returns whether that was why it stopped.

    Without segdbg the job would lead its group already, and that call would do nothing.
    """
    if stopped_by != signal.SIGTSTP and os.getpgrp() == os.getpid():
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.getpgid(job) == job and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                os.tcsetpgrp(terminal.fileno(), job)
                return True
    return False

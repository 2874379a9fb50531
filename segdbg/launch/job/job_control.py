"""Job control. The shell sees only segdbg, so segdbg must stop when the job does, and give it the terminal."""

import os
import signal
from contextlib import suppress

from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.job.output import JobOutput
from segdbg.linux.signals import STOP_SIGNALS


def mirror_stop(job: int, stopped_by: int | None, signals: SignalQueue, output: JobOutput) -> bool:
    """Stop when the job does, so that the shell shows its prompt. Returns whether the job has been woken since.

    That is right only if segdbg was told to stop too, or has the terminal. Otherwise someone stopped the job alone,
    and will wake the job alone.
    """
    if stopped_by is None:
        return False
    if stopped_by in STOP_SIGNALS and hand_terminal_to(job, stopped_by):
        os.killpg(job, signal.SIGCONT)
        return True
    number = signals.take_stop_request() or (stopped_by if stopped_by in STOP_SIGNALS and _has_terminal(job) else None)
    if number:
        output.flush()
        stop_self(number)
    return number is not None


def stop_self(number: int) -> None:
    """Stop as the job did, so that the shell shows its prompt. It returns at `fg`."""
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _has_terminal(job: int) -> bool:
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

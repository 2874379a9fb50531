"""Under a wrapper such as tox, pytest restarts itself, since running the wrapper again would repeat its other work.

The process that the wrapper started stays behind as the keeper, and the session runs in forks of it.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
from typing import NoReturn

from .deaths import ENDING_SIGNALS, note_end, settle

_PASSED_ON = {*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT}
_WITNESS_DELAY = 0.1
_KEEPER_CHECK = 0.2


def can_fork() -> bool:
    """A program that calls `pytest.main` may have threads or children, which a fork would leave behind."""
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return False
    return len(os.listdir("/proc/self/task")) == 1 and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL


def fork_sessions(journal: str) -> None:
    """Returns in each new process, and never in the keeper."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    while pid := os.fork():
        status, was_asked_for = _wait_for(pid)
        number = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        code = 128 + number if number else os.WEXITSTATUS(status)
        if not note_end(journal, code, was_asked_for=was_asked_for or bool(signal.sigpending() & ENDING_SIGNALS)):
            settle(journal)
            if number in ENDING_SIGNALS:  # dying of any other would look like a second crash
                signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
                os.kill(os.getpid(), number)
            os._exit(code)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _wait_for(pid: int) -> tuple[int, bool]:
    """Returns its wait status, and whether it was asked to end.

    A signal to the whole group, such as Ctrl-C, has reached pytest already. A witness in the group tells which did.
    """
    keeper, (seen, telling) = os.getpid(), os.pipe()
    witness = os.fork() or _be_witness(keeper, pid, telling)
    was_asked_for = False
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        number = signal.sigwait({*_PASSED_ON, signal.SIGCHLD})
        if number != signal.SIGCHLD:
            was_asked_for = was_asked_for or number in ENDING_SIGNALS
            if not (select.select([seen], [], [], _WITNESS_DELAY)[0] and os.read(seen, 1)[0] == number):
                os.kill(pid, number)
    os.kill(witness, signal.SIGKILL)
    os.waitpid(witness, 0)
    os.close(seen)
    os.close(telling)
    return ended[1], was_asked_for


def _be_witness(keeper: int, session: int, telling: int) -> NoReturn:
    """It also passes on the one signal that the keeper cannot: SIGKILL."""
    try:
        while os.getppid() == keeper:
            if info := signal.sigtimedwait(_PASSED_ON, _KEEPER_CHECK):
                os.write(telling, bytes([info.si_signo]))
        os.kill(session, signal.SIGKILL)
    finally:
        os._exit(0)

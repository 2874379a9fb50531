"""Kinds of signal, their names, and sending them."""

import os
import signal
from contextlib import suppress

STOP_SIGNALS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
ENDING_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})


def unblock_all() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def send_to_all(pids: list[int], *numbers: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(pid, number)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"SIG{number}"

"""What the end of a pytest process means, and whether another is to take its place."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import signal
from signal import Signals

from .journal import WORKER, Death, History, note

_CRASHES = {Signals[f"SIG{name}"] for name in ("SEGV", "ABRT", "BUS", "ILL", "FPE", "TRAP", "SYS")}
ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def verdict_file(folder: str, pid: int | None) -> str:
    """segdbg writes a `Death` there while it holds a crashed process."""
    return os.path.join(folder, f"verdict-{pid}")


def note_end(journal: str, status: int | None, *, was_asked_for: bool = False) -> bool:
    """`status` is as a shell would report it, if it is known. Returns whether the session can go on."""
    history = History(journal)
    if history.pid is None:
        return False
    number = status - 128 if status and status - 128 in set(Signals) else None
    was_asked_for = was_asked_for or number in ENDING_SIGNALS
    death = _verdict(os.path.dirname(journal), history.pid)
    # An exit in the middle of a test, as by pytest-timeout or Fortran's STOP, would lose the later ones too.
    was_cut_short = not history.is_ending and (history.test or history.is_in_a_node)
    if not death and (number in _CRASHES or (was_cut_short and not was_asked_for)):
        how = f"died of {Signals(number).name}" if number else f"exited with status {status}" if status else "exited"
        death = Death(f"pytest's process {how}", f"pytest's process {how}. segdbg has no stack of it.", status or 1)
    if death and not history.is_in_a_node:
        where = f"in {history.test.nodeid}" if history.test else "outside any test"
        when = "after its tests had ended" if history.is_ending else where
        death = death._replace(headline=f"pytest crashed {when}: {death.headline}")
    elif death and history.test and "teardown" in history.test.reported:
        death = death._replace(headline=f"after this test had ended: {death.headline}")
    note(journal, "ended", death)
    return bool(death) and history.is_in_a_node and not was_asked_for


def _verdict(folder: str, pid: int) -> Death | None:
    with contextlib.suppress(OSError, ValueError), open(verdict_file(folder, pid), encoding="ascii") as file:
        return Death(*json.load(file))
    return None


def worker_journal(session: str, pid: int | str) -> str:
    folder, name = os.path.split(session)
    return os.path.join(folder, f"{WORKER}{name}-{pid}")


def with_workers(session: str) -> list[str]:
    return [session, *sorted(glob.glob(worker_journal(glob.escape(session), "*")))]


def can_be_rewritten(xml: str) -> bool:
    """A pipe or /dev/stdout would get two documents."""
    return not xml.startswith(("/dev/std", "/dev/fd/")) and (os.path.isfile(xml) or not os.path.exists(xml))


def settle(session: str) -> None:
    """Once no process of the session is left: put into the XML the deaths that pytest could not."""
    for journal in with_workers(session):
        note_end(journal, None, was_asked_for=True)
    own, *workers = map(History, with_workers(session))
    deaths = [death for each in (own, *workers) for death in (each.outside_nodes if own.is_ending else each.deaths)]
    if deaths and own.xml and can_be_rewritten(own.xml) and not own.is_settled:
        from .junit import add_errors

        with contextlib.suppress(OSError):
            add_errors(own.xml, deaths, is_written=own.is_ending)
    note(session, "is_settled", True)

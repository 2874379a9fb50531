"""Which reports in a folder are of the other ranks of the same launch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.linux import proc
from segdbg.model.causes import Cause
from segdbg.model.facts import Process
from segdbg.model.report import Finding, Report
from segdbg.storage.decoding import Versioned, decode_part
from segdbg.storage.folders import REPORT_FILE

_CRASH_LASTS, _HANG_LASTS = 600.0, 15.0
"""Seconds for which a report tells of the job as it is now. A rank that was seen waiting may have gone on."""
_ABOUT_ANOTHER_RANK = (Cause.PEER_LOST.id, Cause.COLLECTIVE_TIMEOUT.id)
_Saved = tuple[float, Path]


class Sibling(Versioned, kw_only=True):
    """The part of a report that is quick to read."""

    kind: str
    process: Process
    time: str | None = None
    signature: str | None = None
    findings: list[Finding] = []

    @property
    def blames_another(self) -> bool:
        return any(finding.id in _ABOUT_ANOTHER_RANK for finding in self.findings)


class Siblings:
    """Of the report that is saved in `folder`. All times are the file system's, since the hosts' clocks may differ."""

    def __init__(self, report: Report, folder: Path) -> None:
        self._process, self._own = report.process, _saved(folder) or (0.0, folder)
        self._since = self._own[0] - _seconds_to_look_back(report)
        self._seen = {folder}

    def saved_before(self) -> Iterator[Sibling]:
        """The order is the same for every rank, so one of them has none before it."""
        return (sibling for _, sibling in self._read([each for each in self._unseen() if each < self._own]))

    def new(self) -> Iterator[tuple[Path, Sibling]]:
        """Those that no earlier call has given."""
        return self._read(self._unseen())

    def _unseen(self) -> list[_Saved]:
        """Oldest first."""
        saved = list(filter(None, map(_saved, set(self._own[1].parent.glob("*-rank*")) - self._seen)))
        self._seen.update(folder for _, folder in saved)
        return sorted(each for each in saved if each[0] > self._since)

    def _read(self, saved: list[_Saved]) -> Iterator[tuple[Path, Sibling]]:
        for _, folder in saved:
            with suppress(OSError, SegdbgError):
                sibling = decode_part((folder / REPORT_FILE).read_bytes(), folder, Sibling)
                if sibling.process.job == self._process.job and sibling.process.rank not in (None, self._process.rank):
                    yield folder, sibling


def _saved(folder: Path) -> _Saved | None:
    with suppress(OSError):
        return (folder / REPORT_FILE).stat().st_ctime, folder  # when it was renamed into place
    return None


def _seconds_to_look_back(report: Report) -> float:
    """No further than this launch's start, since a job that is run again may have the same id."""
    if report.kind == "hang":
        return min(_HANG_LASTS, report.process.uptime or 0)
    try:
        # What crashed may be a rank's young worker. This process is a worker of segdbg, or segdbg itself, and its
        # parent is at least as old as the launch.
        return min(_CRASH_LASTS, proc.uptime(os.getppid()))
    except OSError:
        return 0

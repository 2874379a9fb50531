"""One verdict per job when each rank has a segdbg of its own. All that they share is the report folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from segdbg.capture.environment.ranks import job_and_rank
from segdbg.errors import SegdbgError
from segdbg.linux import proc
from segdbg.model.facts import Process
from segdbg.model.printable import printable
from segdbg.model.report import Report
from segdbg.render.headline import headline
from segdbg.storage.decoding import Versioned, decode_part
from segdbg.storage.folders import REPORT_FILE

# No rank knows how many more will crash, so the count is printed only when it reaches one of these.
_COUNTS_TOLD = (2, 8, 32, 64)
_RECENT = 600
"""Seconds. An older report is not taken to be from this launch."""


class _Sibling(Versioned, kw_only=True):
    process: Process
    time: str | None = None
    signature: str | None = None


def said_by_another_rank(report: Report, folder: Path) -> str | None:
    """A line to print instead of the report, if a rank that crashed alike or earlier has printed its own.

    The line is empty when there is nothing to add.
    """
    job, rank = job_and_rank(os.environ)
    if job is None or rank is None or report.kind not in ("crash", "killed"):
        return None
    siblings = list(islice(_other_ranks(report, folder), _COUNTS_TOLD[-1]))
    if alike := [sibling.process.rank for sibling in siblings if sibling.signature == report.signature]:
        count = len(set(alike)) + 1
        if count not in _COUNTS_TOLD or len(siblings) == _COUNTS_TOLD[-1]:
            return ""
        return f"segdbg: {count} ranks have crashed alike so far; `segdbg list` has the full count\n"
    if earlier := [sibling for sibling in siblings if (sibling.time or "") < (report.time or "")]:
        first = min(earlier, key=lambda sibling: sibling.time or "")
        return f"segdbg: rank {first.process.rank} crashed first, then {printable(headline(report))}\n"
    return None


def _other_ranks(report: Report, folder: Path) -> Iterator[_Sibling]:
    for other in _saved_before(folder):
        with suppress(OSError, SegdbgError):
            sibling = decode_part((other / REPORT_FILE).read_bytes(), other, _Sibling)
            if sibling.process.job == report.process.job and sibling.process.rank not in (None, report.process.rank):
                yield sibling


def _saved_before(folder: Path) -> list[Path]:
    """Oldest first. The order is the same for every rank, so one of them always prints in full."""
    saved = []
    for other in folder.parent.iterdir():
        with suppress(OSError):
            saved.append(((other / REPORT_FILE).stat().st_ctime, other))  # when it was renamed into place
    own = next((entry for entry in saved if entry[1] == folder), (0.0, folder))
    since = own[0] - _seconds_to_look_back()
    return [other for _, other in sorted(entry for entry in saved if since < entry[0] and entry < own)]


def _seconds_to_look_back() -> float:
    """No further than this rank's start. A job that is run again may have the same id, and still needs its report."""
    try:
        # This process is a worker of segdbg, or segdbg itself. Either way, its parent is as old as this launch.
        return min(_RECENT, proc.uptime(os.getppid()))
    except OSError:
        return 0

"""One verdict per job when each rank has a segdbg of its own. All that they share is the report folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.model.facts import Process
from segdbg.model.report import Report
from segdbg.model.text import printable
from segdbg.render.text import headline
from segdbg.storage.decoding import Versioned, decode_part
from segdbg.storage.folders import REPORT_FILE
from segdbg.system.ranks import job_and_rank

_RECENT = 600


class _Sibling(Versioned, kw_only=True):
    process: Process
    time: str | None = None
    signature: str | None = None


def said_by_another_rank(report: Report, folder: Path) -> str | None:
    """A line to print instead of the report, if a rank that crashed alike or earlier has printed its own."""
    job, rank = job_and_rank(os.environ)
    if job is None or rank is None or report.kind not in ("crash", "killed"):
        return None
    for sibling in _saved_before(folder):
        if sibling.process.job == report.process.job and sibling.process.rank not in (None, report.process.rank):
            if sibling.signature == report.signature:
                return f"segdbg: rank {rank} crashed as rank {sibling.process.rank} did; `segdbg list` has the count\n"
            if (sibling.time or "") < (report.time or ""):
                return f"segdbg: rank {sibling.process.rank} crashed first, then {printable(headline(report))}\n"
    return None


def _saved_before(folder: Path) -> Iterator[_Sibling]:
    """Oldest first. The order is the same for every rank, so one of them always prints in full."""
    saved = []
    for other in folder.parent.iterdir():
        with suppress(OSError):
            saved.append(((other / REPORT_FILE).stat().st_mtime, other))
    own = next((entry for entry in saved if entry[1] == folder), (0.0, folder))
    for _, other in sorted(entry for entry in saved if own[0] - _RECENT < entry[0] and entry < own):
        with suppress(OSError, SegdbgError):
            yield decode_part((other / REPORT_FILE).read_bytes(), other, _Sibling)

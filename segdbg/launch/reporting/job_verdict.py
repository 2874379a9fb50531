"""One verdict for a job: the saved reports on its processes are compared, and each rank's is saved again."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from segdbg.analysis.comparison import idle_launchers, own_group, peers_of, reading_order, world_size
from segdbg.analysis.conclude import analyse
from segdbg.errors import SegdbgError
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.saved_report import saved_again
from segdbg.model.options import ReportOptions
from segdbg.model.report import Report
from segdbg.storage.folders import REPORT_FILE
from segdbg.storage.loading import load

_PATIENCE = 5.0
"""Seconds to wait for the reports of ranks that are under another segdbg."""
_SAME_MOMENT = 15.0
"""Seconds. Ranks start, and so time out, at slightly different times."""
_POLL = 0.1


def compared(
    notices: list[Notice], options: ReportOptions, pause: Callable[[float], object] | None, *, colour: bool
) -> list[Notice]:
    """In the order to read them. With `pause`, which takes seconds, it waits for ranks that save in the same folder."""
    if len(notices) < 2 and pause is None:
        return notices
    loaded = [(notice, _load(Path(notice.folder)) if notice.folder else None) for notice in notices]
    own = [(notice, report) for notice, report in loaded if report]
    reports = [report for _, report in own]
    others = _other_ranks(reports, Path(own[0][0].folder or "").parent, pause) if own and pause else []
    updated = []
    for at, ((notice, report), peers) in enumerate(zip(own, peers_of([*reports, *others]), strict=False)):
        if peers:
            reports[at] = report = analyse(replace(report, peers=peers))
            notice = saved_again(notice, report, options, colour=colour)
            group = own_group(report)
            if group and group.ranks and any(other.process.rank == group.ranks[0] for other in others):
                line = f"segdbg: rank {report.process.rank} waits like rank {group.ranks[0]}, which prints the report\n"
                notice = notice._replace(text=line, is_told_elsewhere=True)
        updated.append(notice)
    for at in idle_launchers(reports):
        updated[at] = updated[at]._replace(is_python=False)
    return [updated[at] for at in reading_order(reports)] + [notice for notice, report in loaded if not report]


def _load(folder: Path) -> Report | None:
    with suppress(OSError, SegdbgError):
        return load(folder)[0]
    return None


def _other_ranks(reports: list[Report], out: Path, pause: Callable[[float], object]) -> list[Report]:
    ours = next((report for report in reports if report.process.job and world_size(report)), None)
    if ours is None or ours.time is None:
        return []
    job, deadline = ours.process.job, time.monotonic() + _PATIENCE
    own_ranks = {report.process.rank for report in reports if report.process.job == job}
    # An earlier launch may have had the same id.
    since = datetime.fromisoformat(ours.time).timestamp() - min(_SAME_MOMENT, ours.process.uptime or 0)
    seen: set[Path] = set()
    found: list[Report] = []
    while len(own_ranks | {report.process.rank for report in found}) < (world_size(ours) or 0):
        if time.monotonic() > deadline:
            break
        pause(_POLL)
        for file in set(out.glob(f"*-rank*/{REPORT_FILE}")) - seen:
            seen.add(file)
            with suppress(OSError):
                other = _load(file.parent) if file.stat().st_mtime > since else None
                if other and other.kind == "hang" and other.process.job == job and other.process.rank not in own_ranks:
                    found.append(other)
    return sorted(found, key=lambda report: report.time or "", reverse=True)

"""One verdict for a job: the saved reports on its processes are compared, and each rank's is saved again."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from segdbg.analysis.comparison import idle_launchers, own_group, peers_of, reading_order, world_size
from segdbg.analysis.conclude import analyse
from segdbg.capture.environment.ranks import job_and_rank
from segdbg.errors import SegdbgError
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.saved_report import saved_again
from segdbg.launch.reporting.siblings import Siblings
from segdbg.model.options import ReportOptions
from segdbg.model.report import Report
from segdbg.storage.loading import load

_PATIENCE = 5.0
"""Seconds to wait for the reports of ranks that are under another segdbg."""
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
    others = _other_ranks(own, pause) if pause else []
    # A segdbg around a host's launcher has a screen of its own. Those inside the ranks write to one.
    on_same_screen = {other.process.rank for other in others} if job_and_rank(os.environ)[1] is not None else set()
    updated = []
    for at, ((notice, report), peers) in enumerate(zip(own, peers_of([*reports, *others]), strict=False)):
        if peers:
            reports[at] = report = analyse(replace(report, peers=peers))
            notice = saved_again(notice, report, options, colour=colour)
            group = own_group(report)
            if group and group.ranks and group.ranks[0] in on_same_screen:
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


def _other_ranks(own: list[tuple[Notice, Report]], pause: Callable[[float], object]) -> list[Report]:
    """The newest first."""
    ranks = [(Path(notice.folder or ""), report) for notice, report in own if report.process.job and world_size(report)]
    if not ranks:
        return []
    folder, ours = ranks[0]
    siblings, deadline = Siblings(ours, folder), time.monotonic() + _PATIENCE
    own_ranks = {report.process.rank for _, report in ranks if report.process.job == ours.process.job}
    found: list[Report] = []
    while len(own_ranks | {report.process.rank for report in found}) < (world_size(ours) or 0):
        if time.monotonic() > deadline:
            break
        pause(_POLL)
        hung = (other for other, each in siblings.new() if each.kind == "hang" and each.process.rank not in own_ranks)
        found += filter(None, map(_load, hung))
    return found[::-1]

"""One verdict per job when each rank has a segdbg of its own. All that they share is the report folder."""

import os
from itertools import islice
from pathlib import Path

from segdbg.capture.environment.ranks import job_and_rank
from segdbg.launch.reporting.siblings import Siblings
from segdbg.model.printable import printable
from segdbg.model.report import Report
from segdbg.render.headline import headline

# No rank knows how many more will crash, so the count is printed only when it reaches one of these.
_COUNTS_TOLD = (2, 8, 32, 64)


def said_by_another_rank(report: Report, folder: Path) -> str | None:
    """A line to print instead of the report, if a rank that crashed alike or earlier has printed its own.

    The line is empty when there is nothing to add.
    """
    job, rank = job_and_rank(os.environ)
    if job is None or rank is None or report.kind not in ("crash", "killed"):
        return None
    siblings = list(islice(Siblings(report, folder).saved_before(), _COUNTS_TOLD[-1]))
    if alike := [sibling.process.rank for sibling in siblings if sibling.signature == report.signature]:
        count = len(set(alike)) + 1
        if count not in _COUNTS_TOLD or len(siblings) == _COUNTS_TOLD[-1]:
            return ""
        return f"segdbg: {count} ranks have crashed alike so far; `segdbg list` has the full count\n"
    # A rank that only gave up on another must not take the place of the one at fault.
    if earlier := [each for each in siblings if (each.time or "") < (report.time or "") and not each.blames_another]:
        first = min(earlier, key=lambda sibling: sibling.time or "")
        return f"segdbg: rank {first.process.rank} crashed first, then {printable(headline(report))}\n"
    return None

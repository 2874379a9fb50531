"""`--keep`: removes a run's oldest reports, but never a signature's first."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.launch.reporting.saved_report import count_repeat
from segdbg.linux.shared_value import SharedValue
from segdbg.storage.folders import REPORT_FILE
from segdbg.storage.loading import load


def thinned_out(reports: list[tuple[str, str]], most: int, ledger: SharedValue) -> list[tuple[str, str]]:
    """`reports` are folders with their signatures, oldest first. Returns those that remain.

    One that was cleaned away by other means takes no room, and the next with its signature becomes the first.
    """
    present = [(folder, signature) for folder, signature in reports if os.path.isdir(folder)]
    firsts = {signature: folder for folder, signature in reversed(present)}
    later = [(folder, signature) for folder, signature in present if folder != firsts[signature]]
    removed = later[: max(len(present) - most, 0)]
    for folder, signature in removed:
        with ledger.locked():
            # The first counts it, so that `segdbg list` still tells how often that happened.
            with suppress(SegdbgError):
                report, _ = load(Path(folder, REPORT_FILE))
                count_repeat(firsts[signature], report.process.rank, report.last_repeat or report.time, report.repeats)
            shutil.rmtree(folder, ignore_errors=True)
    return [each for each in present if each not in removed]

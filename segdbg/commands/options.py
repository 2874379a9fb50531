"""What the user asked for, as the workflows take it."""

from pathlib import Path
from typing import NamedTuple

REPORTS_PER_PLACE = 10


class ReportOptions(NamedTuple):
    """How reports are made and kept: the same for run, attach and core."""

    out: Path | None
    python_frames: str
    with_locals: bool
    bundle: bool
    symbols: Path | None
    gdb: str | None


class RunOptions(NamedTuple):
    launcher: str | None
    relay_output: bool
    repeat: int
    timeout: float | None
    debug: bool
    fail_on_crash: bool
    best_effort: bool

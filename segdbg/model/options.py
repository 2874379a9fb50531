"""What the user asked for, as the workflows take it."""

from pathlib import Path
from typing import NamedTuple

REPORTS_PER_PLACE = 10


class ReportOptions(NamedTuple):
    """How reports are made and kept: the same for run, attach and core."""

    out: Path | None = None
    python_frames: str = "auto"
    with_locals: bool = False
    bundle: bool = False
    symbols: Path | None = None
    gdb: str | None = None


class RunOptions(NamedTuple):
    launcher: str | None = None
    relay_output: bool = True
    repeat: int = 1
    timeout: float | None = None
    debug: bool = False
    fail_on_crash: bool = False
    best_effort: bool = False

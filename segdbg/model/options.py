"""What the user asked for."""

from enum import Enum

from segdbg.model.light_typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path
else:
    Path = object  # importing pathlib would slow the start of every job

REPORTS_PER_PLACE = 10


class Launcher(str, Enum):
    watch = "watch"
    gdb = "gdb"
    preload = "preload"


class PythonFrames(str, Enum):
    auto = "auto"
    memory = "memory"
    py_bt = "py-bt"


class Guard(Enum):
    NATIVE = "--guard"
    ALL = "--guard-all"


class ReportOptions(NamedTuple):
    """How reports are made and kept: the same for run, attach and core."""

    out: Path | str | None = None
    python_frames: PythonFrames = PythonFrames.auto
    with_locals: bool = False
    bundle: bool = False
    symbols: Path | None = None
    gdb: str | None = None
    debuginfod: bool = False
    save_core: bool = False
    on_report: str | None = None
    keep: int | None = None


class RunOptions(NamedTuple):
    launcher: Launcher | None = None
    relay_output: bool = True
    repeat: int = 1
    timeout: float | None = None
    debug: bool = False
    fail_on_crash: bool = False
    best_effort: bool = False
    guard: Guard | None = None
    stall: float | None = None
    keep_going: bool = False

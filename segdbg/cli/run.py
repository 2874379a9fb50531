"""`segdbg run`: start a job, and report every crash in it."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from segdbg.cli.arguments import (
    BundleOption,
    DebuginfodOption,
    GdbOption,
    KeepOption,
    LocalsOption,
    OnReportOption,
    OutOption,
    PythonFramesOption,
    SaveCoreOption,
    SymbolsOption,
)
from segdbg.cli.exit_status import CANNOT_START
from segdbg.cli.plain_run import run_job
from segdbg.model.options import Guard, Launcher, PythonFrames, ReportOptions, RunOptions


class RunCommand(TyperCommand):
    """Wrong usage exits 125 here, since a 2 would pass for the job's own status."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", None) == 2:
                error.exit_code = CANNOT_START  # type: ignore[attr-defined]
            raise


def _positive(seconds: float | None) -> float | None:
    if seconds is not None and not seconds > 0:
        raise typer.BadParameter("give a number of seconds above 0")
    return seconds


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would type it.")],
    out: OutOption = None,
    launcher: Annotated[
        Launcher | None, typer.Option(help="watch (the default) traces every process; gdb, the first; preload, none.")
    ] = None,
    python_frames: PythonFramesOption = PythonFrames.auto,
    no_capture: Annotated[
        bool, typer.Option("--no-capture", help="Hand the job its stdout and stderr with no relay.")
    ] = False,
    repeat: Annotated[int, typer.Option(metavar="N", min=1, help="Run up to N times; stop at the first crash.")] = 1,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", callback=_positive, help="Report on a job that still runs then, and end it."),
    ] = None,
    stall: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", callback=_positive, help="Report on a job that writes nothing that long; it runs on."
        ),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="For pytest: a test that crashes fails, and the later ones still run.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="At the crash, open a gdb prompt on the process.")] = False,
    fail_on_crash: Annotated[
        bool, typer.Option("--fail-on-crash", help="Exit 128 + the signal if a child crashed and the job exited 0.")
    ] = False,
    best_effort: Annotated[
        bool, typer.Option("--best-effort", help="Where tracing is impossible, warn and run the job anyway.")
    ] = False,
    guard: Annotated[
        bool, typer.Option("--guard", help="Stop at the first misuse of native memory, and say who freed and made it.")
    ] = False,
    guard_all: Annotated[
        bool, typer.Option("--guard-all", help="The same, for Python's own objects and buffers too. Slower.")
    ] = False,
    with_locals: LocalsOption = False,
    bundle: BundleOption = False,
    symbols: SymbolsOption = None,
    debuginfod: DebuginfodOption = False,
    save_core: SaveCoreOption = False,
    on_report: OnReportOption = None,
    keep: KeepOption = None,
    gdb: GdbOption = None,
) -> None:
    """Run a job and report every crash in it.

    The exit status is the job's own.

    \b
    Example:
      segdbg run --repeat 50 -- python train.py --epochs 1
    """
    reporting = ReportOptions(
        out, python_frames, with_locals, bundle, symbols, gdb, debuginfod, save_core, on_report, keep
    )
    guarding = Guard.ALL if guard_all else Guard.NATIVE if guard else None
    running = RunOptions(
        launcher, not no_capture, repeat, timeout, debug, fail_on_crash, best_effort, guarding, stall, keep_going
    )
    raise typer.Exit(run_job(command, running, reporting))

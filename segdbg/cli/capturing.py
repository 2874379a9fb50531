"""The commands that look at a process or a core. They need Linux and gdb."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from segdbg.cli.outcome import CANNOT_START, FAILED, explained, require_linux
from segdbg.cli.plain_run import run_job
from segdbg.cli.reading import SymbolsOption
from segdbg.commands.options import ReportOptions, RunOptions


class Launcher(str, Enum):
    watch = "watch"
    gdb = "gdb"


class PythonFrames(str, Enum):
    auto = "auto"
    memory = "memory"
    py_bt = "py-bt"


OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Where reports go. Default: $SEGDBG_OUT, else ./segdbg-reports."),
]
PythonFramesOption = Annotated[
    PythonFrames, typer.Option("--python-frames", help="auto reads memory, and asks py-bt where that gives none.")
]
LocalsOption = Annotated[bool, typer.Option("--locals", help="Record Python locals. They may hold private data.")]
BundleOption = Annotated[bool, typer.Option("--bundle", help="Also write a redacted bundle beside the report.")]
GdbOption = Annotated[
    str | None, typer.Option("--gdb", metavar="PATH", help="The gdb to use. Default: $SEGDBG_GDB, else gdb on PATH.")
]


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
        Launcher | None, typer.Option(help="watch (the default on x86-64) follows every process; gdb, the first.")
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
    debug: Annotated[bool, typer.Option("--debug", help="At the crash, open a gdb prompt on the process.")] = False,
    fail_on_crash: Annotated[
        bool, typer.Option("--fail-on-crash", help="Exit 128 + the signal if a child crashed and the job exited 0.")
    ] = False,
    best_effort: Annotated[
        bool, typer.Option("--best-effort", help="Where tracing is impossible, warn and run the job anyway.")
    ] = False,
    with_locals: LocalsOption = False,
    bundle: BundleOption = False,
    symbols: SymbolsOption = None,
    gdb: GdbOption = None,
) -> None:
    """Run a job and report every crash in it.

    The exit status is the job's own.

    \b
    Example:
      segdbg run --repeat 50 -- python train.py --epochs 1
    """
    reporting = ReportOptions(out, python_frames.value, with_locals, bundle, symbols, gdb)
    running = RunOptions(
        launcher.value if launcher else None, not no_capture, repeat, timeout, debug, fail_on_crash, best_effort
    )
    raise typer.Exit(run_job(command, running, reporting))


def attach(
    pid: Annotated[int, typer.Argument(metavar="PID", min=1, max=2**31 - 1, help="The running process.")],
    wait: Annotated[bool, typer.Option("--wait", help="Stay until it crashes or exits.")] = False,
    children: Annotated[bool, typer.Option("--children", help="Include its descendants.")] = False,
    out: OutOption = None,
    python_frames: PythonFramesOption = PythonFrames.auto,
    with_locals: LocalsOption = False,
    bundle: BundleOption = False,
    symbols: SymbolsOption = None,
    gdb: GdbOption = None,
) -> None:
    """Report on a running process, or wait for its crash.

    The process is left as it was.

    \b
    Example:
      segdbg attach 4121 --children
    """
    with explained():
        require_linux("attach")
        from segdbg.commands.attach import attach

        reporting = ReportOptions(out, python_frames.value, with_locals, bundle, symbols, gdb)
        attach(pid, reporting, wait=wait, children=children)


def core(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", readable=False, help="The core file: plain, gzip, xz or zstd.")
    ],
    exe: Annotated[Path | None, typer.Option(metavar="PATH", help="The executable, if it has moved.")] = None,
    sysroot: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the crashed machine's files are.")] = None,
    out: OutOption = None,
    python_frames: PythonFramesOption = PythonFrames.auto,
    with_locals: LocalsOption = False,
    bundle: BundleOption = False,
    symbols: SymbolsOption = None,
    gdb: GdbOption = None,
) -> None:
    """Report on a core file.

    \b
    Example:
      segdbg core core.4121.zst --sysroot /mnt/container
    """
    with explained():
        require_linux("core")
        from segdbg.commands.core import report_core

        reporting = ReportOptions(out, python_frames.value, with_locals, bundle, symbols, gdb)
        report_core(file, reporting, exe=exe, sysroot=sysroot)


def doctor(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter to check. Default: python on PATH.")
    ] = None,
    gdb: GdbOption = None,
) -> None:
    """Check that capture works here, and say how to fix it.

    \b
    Example:
      segdbg doctor --python .venv/bin/python
    """
    with explained():
        require_linux("doctor")
        from segdbg.commands.doctor import doctor

        raise typer.Exit(0 if doctor(gdb, python) else FAILED)

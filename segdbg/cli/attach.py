"""`segdbg attach`: a snapshot of a running process, or a wait for its crash."""

from typing import Annotated

import typer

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
from segdbg.cli.exit_status import explained, require_linux
from segdbg.model.options import PythonFrames, ReportOptions


def attach(
    pid: Annotated[int, typer.Argument(metavar="PID", min=1, max=2**31 - 1, help="The running process.")],
    wait: Annotated[bool, typer.Option("--wait", help="Stay until it crashes or exits.")] = False,
    children: Annotated[bool, typer.Option("--children", help="Include its descendants.")] = False,
    out: OutOption = None,
    python_frames: PythonFramesOption = PythonFrames.auto,
    with_locals: LocalsOption = False,
    bundle: BundleOption = False,
    symbols: SymbolsOption = None,
    debuginfod: DebuginfodOption = False,
    save_core: SaveCoreOption = False,
    on_report: OnReportOption = None,
    keep: KeepOption = None,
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
        from segdbg.launch.attach_process import attach

        reporting = ReportOptions(
            out, python_frames, with_locals, bundle, symbols, gdb, debuginfod, save_core, on_report, keep
        )
        attach(pid, reporting, wait=wait, children=children)

"""`segdbg core`: the report of a core file."""

from pathlib import Path
from typing import Annotated

import typer

from segdbg.cli.arguments import (
    BundleOption,
    DebuginfodOption,
    GdbOption,
    LocalsOption,
    OutOption,
    PythonFramesOption,
    SymbolsOption,
)
from segdbg.cli.exit_status import explained, require_linux
from segdbg.model.options import PythonFrames, ReportOptions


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
    debuginfod: DebuginfodOption = False,
    gdb: GdbOption = None,
) -> None:
    """Report on a core file.

    \b
    Example:
      segdbg core core.4121.zst --sysroot /mnt/container
    """
    with explained():
        require_linux("core")
        from segdbg.launch.report_core import report_core

        reporting = ReportOptions(out, python_frames, with_locals, bundle, symbols, gdb, debuginfod=debuginfod)
        report_core(file, reporting, exe=exe, sysroot=sysroot)

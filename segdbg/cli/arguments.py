"""The arguments and options that several commands take."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from segdbg.model.options import PythonFrames


class Format(str, Enum):
    text = "text"
    markdown = "markdown"
    json = "json"


OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Where reports go. Default: $SEGDBG_OUT, else ./segdbg-reports."),
]
PythonFramesOption = Annotated[
    PythonFrames, typer.Option("--python-frames", help="auto reads memory, and asks py-bt where that gives none.")
]
LocalsOption = Annotated[bool, typer.Option("--locals", help="Record variables. They may hold private data.")]
BundleOption = Annotated[bool, typer.Option("--bundle", help="Also write a redacted bundle beside the report.")]
GdbOption = Annotated[
    str | None, typer.Option("--gdb", metavar="PATH", help="The gdb to use. Default: $SEGDBG_GDB, else gdb on PATH.")
]
ReportArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[REPORT]", readable=False, help="A report folder, a report.json or a bundle. Default: the newest."
    ),
]
FormatOption = Annotated[Format, typer.Option("--format", help="Markdown is for posting, so it is redacted.")]
AllOption = Annotated[
    bool, typer.Option("--all", help="Every thread and frame, the environment and the output, with nothing folded.")
]
DebuginfodOption = Annotated[
    bool, typer.Option("--debuginfod", help="Fetch debug info for the stack's libraries from $DEBUGINFOD_URLS.")
]
SaveCoreOption = Annotated[bool, typer.Option("--save-core", help="Also write a core. It never enters a bundle.")]
SymbolsOption = Annotated[
    Path | None,
    typer.Option("--symbols", metavar="DIR", help="Unstripped or debug files, matched to libraries by build id."),
]
OnReportOption = Annotated[
    str | None,
    typer.Option("--on-report", metavar="COMMAND", help="A shell command for each saved report, in $SEGDBG_REPORT."),
]
KeepOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Remove this run's oldest reports beyond N, but no signature's first."),
]

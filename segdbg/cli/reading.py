"""The commands that read text or saved reports. They work on any OS, without gdb."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from segdbg.cli.outcome import explained


class Format(str, Enum):
    text = "text"
    markdown = "markdown"
    json = "json"


class ListFormat(str, Enum):
    text = "text"
    json = "json"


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
SymbolsOption = Annotated[
    Path | None,
    typer.Option("--symbols", metavar="DIR", help="Unstripped or debug files, matched to libraries by build id."),
]


def explain(
    file: Annotated[str, typer.Argument(metavar="FILE|-", help="The log, or - for standard input.")],
    output_format: FormatOption = Format.text,
    everything: AllOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save the report in this folder.")] = None,
) -> None:
    """Turn a pasted crash log into a report.

    \b
    Example:
      segdbg explain ci-output.log
    """
    from segdbg.commands.explain import explain

    with explained():
        explain(file, output_format=output_format.value, everything=everything, out=out)


def show(
    report: ReportArgument = None,
    output_format: FormatOption = Format.text,
    everything: AllOption = False,
    symbols: SymbolsOption = None,
) -> None:
    """Print a saved report or bundle.

    \b
    Example:
      segdbg show --format markdown > issue.md
    """
    from segdbg.commands.show import show

    with explained():
        show(report, output_format=output_format.value, everything=everything, symbols=symbols)


def list_reports(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Default: $SEGDBG_OUT, else ./segdbg-reports.")
    ] = None,
    output_format: Annotated[ListFormat, typer.Option("--format", help="JSON is for scripts.")] = ListFormat.text,
) -> None:
    """List saved reports, grouped by signature.

    \b
    Example:
      segdbg list /shared/crashes
    """
    from segdbg.commands.listing import list_reports

    with explained():
        list_reports(folder, output_format=output_format.value)


def bundle(
    report: ReportArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write the zip.")
    ] = None,
    with_script: Annotated[
        bool, typer.Option("--with-script", help="Add your script, with a header that lets `uv run` repeat it.")
    ] = False,
) -> None:
    """Write a redacted zip to attach to a bug report.

    \b
    Example:
      segdbg bundle -o bug.zip
    """
    from segdbg.commands.bundle import bundle

    with explained():
        bundle(report, output=output, with_script=with_script)

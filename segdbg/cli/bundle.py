"""`segdbg bundle`: write a redacted zip to attach to a bug report."""

from pathlib import Path
from typing import Annotated

import typer

from segdbg.cli.arguments import ReportArgument
from segdbg.cli.exit_status import explained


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
    from segdbg.share.bundle_writing import bundle

    with explained():
        bundle(report, output=output, with_script=with_script)

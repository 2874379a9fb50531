"""`segdbg explain`: a pasted log becomes a report."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from segdbg.cli.arguments import AllOption, Format, FormatOption
from segdbg.cli.exit_status import explained
from segdbg.errors import SegdbgError
from segdbg.model.printable import printable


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
    from segdbg.analysis.conclude import analyse
    from segdbg.cli.views import print_report
    from segdbg.logs.first_crash import read_log
    from segdbg.logs.reading import describe, read_text
    from segdbg.render.text import render_text
    from segdbg.share.redact.private_values import note_private
    from segdbg.storage.folders import choose_out
    from segdbg.storage.saving import save

    with explained():
        folder = choose_out(out) if out else None
        if file == "-" and sys.stdin and sys.stdin.isatty():
            print(f"Paste the log, then press {'Ctrl-Z and Enter' if os.name == 'nt' else 'Ctrl-D'}.", file=sys.stderr)
        report = analyse(read_log(read_text(file), describe(file)))
        if folder or output_format is Format.markdown:
            # The log may be this user's own, so what may be shared must hide their name, home and secrets.
            report = note_private(report, os.environ, os.getuid() if hasattr(os, "getuid") else None)
        if folder:
            try:
                saved = save(report, render_text(report), folder)
            except OSError as error:
                print_report(report, output_format, everything=everything)
                cause = f"cannot save the report in {folder}: {error.strerror}"
                raise SegdbgError(cause, "Give --out another folder.") from None
            print(f"Saved in {printable(str(saved))}", file=sys.stderr)
        print_report(report, output_format, everything=everything)

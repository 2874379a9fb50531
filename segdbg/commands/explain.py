"""`segdbg explain`: a pasted log becomes a report."""

import os
import sys
from pathlib import Path

from segdbg.analysis.conclude import analyse
from segdbg.commands.printing import print_report
from segdbg.errors import SegdbgError
from segdbg.logs.facts import read_log
from segdbg.logs.reading import describe, read_text
from segdbg.model.report import Report
from segdbg.model.text import printable
from segdbg.render.text import render_text
from segdbg.storage.folders import choose_out
from segdbg.storage.private import note_private
from segdbg.storage.saving import save


def explain(file: str, *, output_format: str, everything: bool, out: Path | None) -> None:
    folder = choose_out(out) if out else None
    if file == "-" and sys.stdin and sys.stdin.isatty():
        print(f"Paste the log, then press {'Ctrl-Z and Enter' if os.name == 'nt' else 'Ctrl-D'}.", file=sys.stderr)
    report = analyse(read_log(read_text(file), describe(file)))
    if folder or output_format == "markdown":
        # The log may be this user's own, so what may be shared must hide their name, home and secrets.
        report = note_private(report, os.environ, os.getuid() if hasattr(os, "getuid") else None)
    print_report(report, output_format=output_format, everything=everything)
    if folder:
        _save(report, folder)


def _save(report: Report, folder: Path) -> None:
    try:
        saved = save(report, render_text(report), folder)
    except OSError as error:
        raise SegdbgError(
            f"cannot save the report in {folder}: {error.strerror}", "Give --out another folder."
        ) from None
    print(f"Saved in {printable(str(saved))}", file=sys.stderr)

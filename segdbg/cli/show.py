"""`segdbg show`: print a saved report or bundle."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from segdbg.cli.arguments import AllOption, DebuginfodOption, Format, FormatOption, ReportArgument, SymbolsOption
from segdbg.cli.exit_status import explained
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.model.report import Report


def show(
    report: ReportArgument = None,
    output_format: FormatOption = Format.text,
    everything: AllOption = False,
    symbols: SymbolsOption = None,
    debuginfod: DebuginfodOption = False,
) -> None:
    """Print a saved report or bundle.

    \b
    Example:
      segdbg show --format markdown > issue.md
    """
    from segdbg.cli.views import print_report
    from segdbg.render.printing import print_json
    from segdbg.storage.decoding import decode_report, with_changes
    from segdbg.storage.loading import locate, read_json

    with explained():
        file = locate(report)
        data = read_json(file)
        saved = decode_report(data, file)
        shown = _with_symbols(saved, symbols, debuginfod) if symbols or debuginfod else saved
        if output_format is Format.json:
            print_json(with_changes(data, saved, shown))
        else:
            print_report(shown, output_format, everything=everything)


def _with_symbols(report: "Report", folder: Path | None, debuginfod: bool) -> "Report":
    from segdbg.analysis.conclude import analyse
    from segdbg.native.debug_info.debug_files import DebugFiles

    files = DebugFiles(report, folder, debuginfod=debuginfod)
    named = files.with_sources(files.named(report))
    if named.threads == report.threads:
        notes = [gap.why for gap in files.gaps]
        if folder:
            notes[:0] = [f"nothing in {folder} names a frame of this report. Files are matched by build id; see --all."]
        for note in notes[:1] or ["its frames have their source lines already"]:
            print(printable(f"segdbg: {note}"), file=sys.stderr)
        return report
    return analyse(named)

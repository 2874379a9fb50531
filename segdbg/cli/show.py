"""`segdbg show`: print a saved report or bundle."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from segdbg.cli.arguments import AllOption, Format, FormatOption, ReportArgument, SymbolsOption
from segdbg.cli.exit_status import explained
from segdbg.model.printable import printable

if TYPE_CHECKING:
    from segdbg.model.report import Report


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
    from segdbg.cli.views import print_report
    from segdbg.render.printing import print_json
    from segdbg.storage.decoding import decode_report, with_changes
    from segdbg.storage.loading import locate, read_json

    with explained():
        file = locate(report)
        data = read_json(file)
        saved = decode_report(data, file)
        shown = _with_symbols(saved, symbols) if symbols else saved
        if output_format is Format.json:
            print_json(with_changes(data, saved, shown))
        else:
            print_report(shown, output_format, everything=everything)


def _with_symbols(report: "Report", folder: Path) -> "Report":
    from segdbg.analysis.conclude import analyse
    from segdbg.native.debug_info.debug_files import name_frames

    named = name_frames(report, folder)
    if named.threads == report.threads:
        note = f"segdbg: nothing in {folder} names a frame of this report. Files are matched by build id; see --all."
        print(printable(note), file=sys.stderr)
        return report
    return analyse(named)

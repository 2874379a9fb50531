"""`segdbg list`: saved reports and bundles, grouped by signature."""

import os
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from segdbg.cli.exit_status import explained
from segdbg.errors import SegdbgError
from segdbg.model.printable import printable


class ListFormat(str, Enum):
    text = "text"
    json = "json"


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
    from segdbg.render.listing import render_listing
    from segdbg.render.printing import print_json, print_text, wants_colour
    from segdbg.storage.folders import default_folders
    from segdbg.storage.grouping import group_reports
    from segdbg.storage.loading import nothing_saved

    with explained():
        if folder and not os.path.isdir(folder):
            remedy = "Name the folder that --out pointed at, or use `segdbg show`."
            raise SegdbgError(f"{folder} is not a folder", remedy)
        folders = [folder] if folder else default_folders()
        groups = group_reports(folders, on_skip=_warn_of_skipping)
        if output_format is ListFormat.json:
            print_json([{"signature": g.first.signature, "count": g.count, "reports": g.reports} for g in groups])
        elif groups:
            print_text(render_listing(groups, colour=wants_colour(sys.stdout)))
        else:
            lines = [f"No reports in {folders[0]}.", *nothing_saved(folders).remedy.splitlines()]
            print_text("".join(f"{printable(line)}\n" for line in lines))


def _warn_of_skipping(error: SegdbgError) -> None:
    print(f"segdbg: skipped: {printable(error.cause)}", file=sys.stderr)

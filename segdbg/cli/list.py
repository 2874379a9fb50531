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

_WRONG_USAGE = 2


class ListFormat(str, Enum):
    text = "text"
    json = "json"


def list_reports(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Default: $SEGDBG_OUT, else ./segdbg-reports.")
    ] = None,
    output_format: Annotated[ListFormat, typer.Option("--format", help="JSON is for scripts.")] = ListFormat.text,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only after a date, or within a span such as 2h or 3d.")
    ] = None,
) -> None:
    """List saved reports, grouped by signature.

    \b
    Example:
      segdbg list /shared/crashes --since yesterday
    """
    from datetime import datetime

    from segdbg.cli.moments import parse_moment
    from segdbg.render.listing import render_listing
    from segdbg.render.printing import print_json, print_text, wants_colour
    from segdbg.storage.folders import default_folders
    from segdbg.storage.grouping import group_reports
    from segdbg.storage.loading import nothing_saved, saved_in

    with explained(_WRONG_USAGE):
        start = None if since is None else parse_moment(since, datetime.now())
    with explained():
        if folder and not os.path.isdir(folder):
            remedy = "Name the folder that --out pointed at, or use `segdbg show`."
            raise SegdbgError(f"{folder} is not a folder", remedy)
        folders = [folder] if folder else default_folders()
        groups = group_reports(folders, _warn_of_skipping, start)
        if output_format is ListFormat.json:
            print_json([{"signature": g.first.signature, "count": g.count, "reports": g.reports} for g in groups])
        elif groups:
            heading = f"Since {start:%Y-%m-%d %H:%M %Z}: " if start else ""
            print_text(heading + render_listing(groups, colour=wants_colour(sys.stdout)))
        elif start and any(any(saved_in(each)) for each in folders):
            print_text(f"No reports in {printable(str(folders[0]))} since {start:%Y-%m-%d %H:%M %Z}.\n")
        else:
            lines = [f"No reports in {folders[0]}.", *nothing_saved(folders).remedy.splitlines()]
            print_text("".join(f"{printable(line)}\n" for line in lines))


def _warn_of_skipping(error: SegdbgError) -> None:
    print(f"segdbg: skipped: {printable(error.cause)}", file=sys.stderr)

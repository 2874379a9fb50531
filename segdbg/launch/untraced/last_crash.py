"""The next `enable()` tells of the last crash, since a notebook shows nothing of a kernel that has died."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from segdbg.model.printable import printable
from segdbg.storage.folders import TEXT_FILE

_UNTOLD = ".untold"
"""An empty file in a report's folder."""


def mark_untold(folder: Path) -> None:
    with suppress(OSError):
        (folder / _UNTOLD).touch(0o600)


def tell_of_last_crash(out: Path) -> None:
    """In full in a notebook. Elsewhere the report has been on stderr, so its first line is enough."""
    with suppress(OSError):
        marks = sorted(out.glob(f"*/{_UNTOLD}"), key=os.path.getmtime)
        for mark in marks:
            mark.unlink()
        if marks and sys.stderr:
            folder = marks[-1].parent
            lines = (folder / TEXT_FILE).read_text("utf-8", "replace").splitlines()
            shown = "\n".join(map(printable, lines if "ipykernel" in sys.modules else lines[:1]))
            print(f"segdbg: the last crash here was {shown}\n  segdbg show {printable(str(folder))}", file=sys.stderr)

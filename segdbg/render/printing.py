"""Print to stdout, whatever its encoding, and whether or not anyone reads to the end."""

import codecs
import io
import json
import os
import sys
from typing import TextIO

from segdbg.errors import SegdbgError

_ASCII = str.maketrans({"…": "~", "·": "-"})  # one column each, so that lines still fit


def print_json(value: object) -> None:
    """In ASCII, which is safe in any encoding and cannot drive a terminal."""
    print_text(json.dumps(value, indent=1) + "\n")


def wants_colour(stream: TextIO | None) -> bool:
    if stream is None or not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return os.name != "nt" or "WT_SESSION" in os.environ  # the old Windows console prints the codes


def print_text(text: str, *, for_a_file: bool = False) -> None:
    """With `for_a_file`, it is UTF-8 unless it goes to a terminal."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        print(text, end="")
        return
    stream.reconfigure(encoding="utf-8" if for_a_file and not stream.isatty() else None, errors="backslashreplace")
    if codecs.encode("…·", stream.encoding, "replace") != codecs.encode("…·", stream.encoding, "ignore"):
        text = text.translate(_ASCII)
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try the rest again as it exits
        if not isinstance(error, BrokenPipeError):
            raise SegdbgError(f"cannot write the output: {error.strerror}", "Send it somewhere else.") from None

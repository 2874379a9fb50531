"""Print to stdout, whatever its encoding, and whether or not anyone reads to the end."""

import codecs
import io
import json
import os
import sys
from typing import TextIO

from segdbg.errors import SegdbgError

_IN_ASCII = "segdbg.in_ascii"
_STAND_INS = str.maketrans({"…": "~", "·": "-"})  # one column each, so that lines still fit


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Replace the characters that the stream cannot encode by a stand-in, or else by a backslash escape."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_STAND_INS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(_IN_ASCII, _in_ascii)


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
    stream.reconfigure(encoding="utf-8" if for_a_file and not stream.isatty() else None, errors=_IN_ASCII)
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try the rest again as it exits
        if not isinstance(error, BrokenPipeError):
            raise SegdbgError(f"cannot write the output: {error.strerror}", "Send it somewhere else.") from None

"""Take off the labels that a collector put after each line."""

import re
from os.path import commonprefix

from segdbg.logs.clean.prefixes import Row
from segdbg.logs.clean.shapes import opens

# Frames often end alike by themselves, as in `() from libc.so.6`, so a suffix must also look like a label.
_LABEL = re.compile(r"(?<=\s)(?:\[(?!0x|clone |inlined\]|opt\])|\{|\| |[A-Za-z][\w.-]{0,40}=)")
_LONGEST = 300


def strip_shared(rows: list[Row]) -> None:
    """A label is taken off only if it ends every line of a known format, and there are two kinds of those."""
    known = [row.text.rstrip() for row in rows if opens(row.text)]
    kinds = {re.sub(r"\d+", "0", text.split()[0]) for text in known}
    if len(kinds) < 2:
        return
    shared = commonprefix([text[-_LONGEST:][::-1] for text in known])[::-1]  # noqa: RUF071 (not paths)
    label = _LABEL.search(shared)
    suffix = shared[label.start() :] if label else ""
    if not suffix or suffix.count(")") > suffix.count("("):  # the last of a call's arguments
        return
    for row in rows:
        if row.text.rstrip().endswith(suffix):
            row.text = row.text.rstrip().removesuffix(suffix).rstrip()
            row.pasted = row.pasted.rstrip().removesuffix(suffix).rstrip()

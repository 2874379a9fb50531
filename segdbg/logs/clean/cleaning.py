"""Turn text as it was pasted back into the lines that the programs wrote."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from segdbg.logs.clean import exports, macos_ips, markup, prefixes, suffixes
from segdbg.logs.clean.mixed_ranks import untangle
from segdbg.logs.clean.prefixes import Row
from segdbg.logs.clean.wraps import unwrapped
from segdbg.logs.clues import Line
from segdbg.model.facts import Process
from segdbg.model.printable import storable

_PROGRESS_BAR = re.compile(r"\[(?:\d+:)?\d\d:\d\d(?:<[\d:?]+)?, +[\d.?]+ ?\w*/\w+(?:, [^\[\]]{0,200})?\]")
_PAGER = re.compile(r"-{2,3}Type <\w+> .{0,80}?(?:paging|quit)-{2,3}\w?")
_RAY_REPEATS = re.compile(r" ?\[repeated \d+x across cluster\].*")
_INLINE_CODE = re.compile(r"\s*`([^`]+)`\s*$")
_NOBODY = Process()
_MOST_ADJACENT = 0.05
"""A text is double-spaced if no more than this share of its lines directly follow another."""


def clean(text: str, first_line: int = 1) -> list[Line]:
    lines = _split(text)
    # Only the first two of a run of empty lines are kept, since more add nothing but time.
    wanted = (index for index, line in enumerate(lines) if line or any(lines[max(index - 2, 0) : index]))
    held = exports.messages(lines)
    rows = [row for index in wanted for line in held[index] for row in _rows(first_line + index, line)]
    rows = _single_spaced(rows)
    prefixes.strip_unknown(rows)
    suffixes.strip_shared(rows)
    rows = unwrapped(rows)
    untangle(rows)
    return [_line(row) for row in rows]


def _split(text: str) -> list[str]:
    text = macos_ips.translated(text).replace("\r\n", "\n")
    return text.split("\n") if "\n" in text.rstrip() else text.split("\r")


def _single_spaced(rows: list[Row]) -> list[Row]:
    """Copying from some pages, or converting line ends twice, puts a blank line after each line."""
    adjacent = sum(bool(row.text and following.text) for row, following in pairwise(rows))
    if adjacent > _MOST_ADJACENT * len(rows):
        return rows
    return rows[:1] + [row for before, row in pairwise(rows) if row.text or not before.text]


def _rows(number: int, line: str) -> Iterator[Row]:
    for pasted in markup.unpacked(line.rstrip("\r")):
        first = None
        # A progress bar redraws itself after a carriage return. Only the first piece has the line's prefix.
        for piece in pasted.split("\r"):
            visible = markup.plain(markup.without_colours(piece))
            shown = len(visible)
            visible = markup.unboxed(visible)
            widths = (len(visible.expandtabs()), len(piece) - (shown - len(visible)))
            row = Row(number, visible, visible, widths)
            if first:
                row = replace(first, text=visible, pasted=visible, widths=widths)
            if not first or not first.source:
                prefixes.strip_known(row)
            first = first or row
            if bars := list(_PROGRESS_BAR.finditer(row.text)):
                row.text, row.prefixed = row.text[bars[-1].end() :], True
                prefixes.strip_known(row)
            if "-Type <" in row.text or "[repeated " in row.text:
                row.text = _RAY_REPEATS.sub("", _PAGER.sub("", row.text))
            if code := _INLINE_CODE.match(row.text):
                row.text = code[1]
            if row.text or not (bars or "\r" in pasted or "-Type <" in visible):
                yield row


def _line(row: Row) -> Line:
    text = storable(row.text.strip())
    named = row.pid is not None or row.rank is not None
    process = Process(pid=row.pid, rank=row.rank, host=row.host) if named else _NOBODY
    indent = len(row.text) - len(row.text.lstrip())
    return Line(row.number, text, " ".join(text.split()), indent, row.source, process, row.tid)

"""Join the lines that a terminal, a pager or a mail program broke."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from segdbg.logs.markup import LONGEST_LINE, without_colours
from segdbg.logs.prefixes import Row
from segdbg.logs.shapes import is_broken, opens

_USUAL_WIDTHS = frozenset({72, 76, 78, 79, 80, 100, 120, 132, 160})
_NARROWEST = 40
_MOST_PIECES = 12
_PLACE = re.compile(r"\s*(?:at \S+:\d+|from [./]\S+)\s*$")
"""gdb and Rust put this on a line of its own."""


def unwrapped(rows: list[Row]) -> list[Row]:
    paragraphs = [list(group) for _, group in groupby(rows, key=lambda row: bool(row.text))]
    cuts = _cut_widths(paragraphs)
    joined = []
    for paragraph in paragraphs:
        cut = next(((measure, width) for measure, width in cuts if _widest(paragraph, measure) == width), None)
        whole = _join_cut(paragraph, *cut) if cut else _join_filled(paragraph)
        joined += _join_broken(whole)
    return joined


def _is_record(row: Row) -> bool:
    return row.prefixed or opens(row.text)


def _may_continue(row: Row, following: Row) -> bool:
    return following.source in ("", row.source) and bool(following.text.strip()) and not opens(following.text)


def _widest(rows: list[Row], measure: int) -> int:
    return max((row.widths[measure] for row in rows if _is_record(row)), default=0)


def _breaks(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    """Where a line may have been broken. A tool that indents what it carries over did not break at a fixed column."""
    for row, following in pairwise(rows):
        if _is_record(row) and _may_continue(row, following) and not following.text.startswith("  "):
            yield row, following


def _cut_widths(paragraphs: list[list[Row]]) -> set[tuple[int, int]]:
    """The columns at which lines were cut, even within a word, by each way to measure them."""
    cut: dict[tuple[int, int], set[str]] = defaultdict(set)
    for rows in paragraphs:
        breaks = list(_breaks(rows))
        for measure in (0, 1) if breaks else ():
            widest = _widest(rows, measure)
            if widest < _NARROWEST or any(
                row.widths[measure] < widest - 2 and is_broken(row.text) for row, _ in breaks
            ):
                continue
            for row, following in breaks:
                lost_its_prefix = row.prefixed and not following.prefixed
                if row.widths[measure] == widest and (lost_its_prefix or opens(row.text) or widest in _USUAL_WIDTHS):
                    cut[measure, widest].add(row.text)
    return {key for key, texts in cut.items() if len(texts) > 1 or key[1] in _USUAL_WIDTHS}


def _join_cut(rows: list[Row], measure: int, width: int) -> list[Row]:
    joined = rows[:1]
    for before, row in pairwise(rows):
        short = width - before.widths[measure]
        # A space at the cut is often lost on the way.
        is_cut = short == 0 or (short in (1, 2) and is_broken(joined[-1].text))
        continues = _may_continue(joined[-1], row) or (
            not row.prefixed and is_broken(joined[-1].text) and _ends(joined[-1], row)
        )
        if is_cut and continues and len(joined[-1].text) < LONGEST_LINE:
            joined[-1].text = without_colours(joined[-1].text + " " * short + row.text)
        else:
            joined.append(row)
    return joined


def _ends(row: Row, following: Row) -> bool:
    """The rest of a line may happen to begin as another kind of line does."""
    return not is_broken(row.text + following.text) and (is_broken(following.text) or len(following.text) < 30)


def _join_filled(rows: list[Row]) -> list[Row]:
    """Text that was broken between words: a line goes on if the next word would not have fitted on it."""
    if not any(is_broken(row.text) and not _PLACE.match(following.text) for row, following in _breaks(rows)):
        return rows
    # A word that is longer than the width may have been left whole.
    records = [row for row in rows if _is_record(row)]
    width = max((row.widths[0] for row in records if " " in row.text.strip()), default=_widest(rows, 0))
    joined = rows[:1]
    for before, row in pairwise(rows):
        fits = before.widths[0] + 1 + len((row.text.split() or [""])[0]) <= width
        head = joined[-1]
        if _is_record(head) and _may_continue(head, row) and not fits and len(head.text) < LONGEST_LINE:
            head.text = head.text.rstrip() + _joint(before, row, width) + row.text.lstrip()
        else:
            joined.append(row)
    return joined


def _joint(before: Row, row: Row, width: int) -> str:
    last, first = before.text.split()[-1], row.text.split()[0]
    in_a_long_word = before.widths[0] >= width and len(last + first) > width - 20
    return "" if in_a_long_word or re.search(r"\w-$", last) else " "


def _join_broken(rows: list[Row]) -> list[Row]:
    """What is left: a line that is plainly unfinished takes the following ones, if they finish it."""
    joined: list[Row] = []
    widest = _widest(rows, 0)
    index = 0
    while index < len(rows):
        row = rows[index]
        index += 1
        following = rows[index : index + _MOST_PIECES]
        if following and _may_continue(row, following[0]) and is_broken(row.text):
            row.text, taken = _finished(row, following, was_cut=row.widths[0] == widest)
            index += taken
        if index < len(rows) and rows[index].source in ("", row.source) and _PLACE.match(rows[index].text):
            row.text += " " + rows[index].text.strip()
            index += 1
        joined.append(row)
    return joined


def _finished(row: Row, following: list[Row], *, was_cut: bool) -> tuple[str, int]:
    spaced = glued = row.text
    for count, piece in enumerate(following, 1):
        if not _may_continue(row, piece) or len(spaced) > LONGEST_LINE:
            break
        spaced, glued = f"{spaced.rstrip()} {piece.text.strip()}", glued + piece.text
        for text in (glued, spaced) if was_cut else (spaced, glued):
            if not is_broken(text):
                return text, count
    return row.text, 0

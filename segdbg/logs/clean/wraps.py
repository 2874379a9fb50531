"""Join the lines that a terminal, a pager or a mail program broke.

Text is either cut, at a fixed column and even within a word, or filled, with breaks between words. A record is a row
that starts a line of the log. A row is broken if it starts like a line of a known format but lacks that line's end.
A `measure` is an index into `Row.widths`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from segdbg.logs.clean.markup import LONGEST_LINE, without_colours
from segdbg.logs.clean.prefixes import Row, strip_known
from segdbg.logs.clean.shapes import is_broken, opens

_USUAL_WIDTHS = (72, 76, 78, 79, 80, 100, 120, 132, 160)
_NARROWEST = 40
"""Nothing wraps at fewer columns than this."""
_MOST_PIECES = 12
"""The most rows that are tried as the rest of one broken line."""
# gdb and Rust put a frame's place on a line of its own.
_PLACE = re.compile(r"\s*(?:at \S+:\d+|from [./]\S+)\s*$")
_PLACE_START = re.compile(r"\s{2,}(?:at|from) \S+$")
_UNFINISHED_WORD = re.compile(r'\w-$|\(_Z\w*$|^"/[^"]*$')


def unwrapped(rows: list[Row]) -> list[Row]:
    paragraphs = [list(group) for _, group in groupby(rows, key=lambda row: bool(row.text or row.source))]
    cuts = _cut_widths(paragraphs)
    joined = []
    for paragraph in paragraphs:
        cut = next(((at, width) for at in (1, 0) if (at, width := _widest(paragraph, at)) in cuts), None)
        joined += _join_broken(_join_cut(paragraph, *cut) if cut else _join_filled(paragraph))
    # Another process's line may lie between a frame and the rest of it.
    sources = defaultdict(list)
    for row in joined:
        sources[row.source].append(row)
    kept = {id(row) for own in sources.values() for row in (_join_broken(own) if len(sources) > 1 else own)}
    return [row for row in joined if id(row) in kept]


def _is_record(row: Row) -> bool:
    return row.prefixed or opens(row.text) or bool(_PLACE_START.match(row.text))


def _rest(row: Row, following: Row) -> str:
    """The text that `following` would add to `row`. What looks like its prefix may be a C++ name's `> >`."""
    return following.text if _share_a_prefix(row, following) else following.pasted


def _share_a_prefix(row: Row, following: Row) -> bool:
    return row.prefixed and following.prefixed and _lead(row.pasted)[:1] == _lead(following.pasted)[:1]


def _lost_its_prefix(row: Row, following: Row) -> bool:
    """Whether `following` lacks the prefix of `row`, as a wrapped piece does. The journal's indent counts as one."""
    is_indented_record = following.pasted.startswith(" " * 8) and opens(following.text)
    has_less = row.source != following.source or not _share_a_prefix(row, following)
    return row.prefixed and has_less and row.source.startswith(following.source) and not is_indented_record


def _lead(text: str) -> str:
    return re.sub(r"\d", "0", text.lstrip()[:2])


def _may_continue(row: Row, following: Row) -> bool:
    rest = _rest(row, following)
    return row.source.startswith(following.source) and bool(rest.strip()) and not opens(rest)


def _continues(row: Row, following: Row) -> bool:
    """Whether `following` is the rest of `row`, which reaches the margin. The rest may look like a new line."""
    if _may_continue(row, following):
        return True
    if not row.source.startswith(following.source) or not following.text.strip():
        return False
    return _lost_its_prefix(row, following) or (is_broken(row.text) and _lead(row.text) != _lead(following.text))


def _append(row: Row, text: str) -> None:
    """Clean the joined text again, since the break may have been inside a colour code or a prefix."""
    row.text, row.pasted = without_colours(row.text + text), without_colours(row.pasted + text)
    strip_known(row)


def _widest(rows: list[Row], measure: int) -> int:
    return max((row.widths[measure] for row in rows if _is_record(row)), default=0)


def _breaks(rows: list[Row]) -> Iterator[tuple[int, Row, Row]]:
    """The pairs of rows that may be one line. An indented second row is left to `_join_broken`."""
    for index, (row, following) in enumerate(pairwise(rows)):
        if not _is_record(row) or _rest(row, following).startswith("  "):
            continue
        if _may_continue(row, following) or ((is_broken(row.text) or not row.text) and _continues(row, following)):
            yield index, row, following


def _cut_widths(paragraphs: list[list[Row]]) -> set[tuple[int, int]]:
    """Each measure and column at which lines were cut. It takes one clear cut, or two rows that end there."""
    evidence: dict[tuple[int, int], set[str]] = defaultdict(set)
    for rows in paragraphs:
        breaks = list(_breaks(rows))
        for measure in (0, 1) if breaks else ():
            widest = _widest(rows, measure)
            first_pieces = [
                row for index, row, _ in breaks if not index or rows[index - 1].widths[measure] < widest - 1
            ]
            if widest < _NARROWEST or any(r.widths[measure] < widest - 2 and is_broken(r.text) for r in first_pieces):
                continue
            for _, row, following in breaks:
                if row.widths[measure] != widest or following.widths[measure] > widest:
                    continue
                if following.prefixed and not opens(row.text):
                    continue  # two lines of an unknown format may be as long as each other
                is_usual = widest in _USUAL_WIDTHS or (len(row.text) in _USUAL_WIDTHS and is_broken(row.text))
                if is_usual or following.widths[measure] == widest or _is_cut_short(row, following):
                    evidence[measure, widest] |= {row.text, following.text}  # enough by itself
                else:
                    evidence[measure, widest].add(row.text)
    return {cut for cut, texts in evidence.items() if len(texts) > 1}


def _is_cut_short(row: Row, following: Row) -> bool:
    """Whether `row` is broken where filling to a usual width would not have broken it."""
    with_next_word = row.widths[0] + 1 + len(following.pasted.split()[0])
    return is_broken(row.text) and not any(row.widths[0] < width < with_next_word for width in _USUAL_WIDTHS)


def _join_cut(rows: list[Row], measure: int, width: int) -> list[Row]:
    full = [(row, after) for row, after in pairwise(rows) if row.widths[measure] == width and row.prefixed]
    cut_with_prefixes = sum(not _share_a_prefix(*pair) for pair in full) > len(full) / 2
    joined = rows[:1]
    for before, row in pairwise(rows):
        head, short = joined[-1], width - before.widths[measure]
        if cut_with_prefixes and _share_a_prefix(head, row):
            # The text was cut after the prefixes were added, so a row with one is new, unless it is a template's `>`.
            is_template = short == 0 and row.pasted.startswith(">") and head.text.count("<") > head.text.count(">")
            if not is_template:
                joined.append(row)
                continue
            row.prefixed = False
        # Pasting often drops a space at the cut, which leaves the row one column short.
        lost_space = short == 1 and _may_continue(head, row) and not row.text.startswith(" ")
        is_cut = short == 0 or (short in (1, 2) and is_broken(head.text)) or (lost_space and _is_record(head))
        if is_cut and len(head.text) < LONGEST_LINE and _continues(head, row):
            _append(head, " " * short + _rest(head, row))
        else:
            joined.append(row)
    return joined


def _join_filled(rows: list[Row]) -> list[Row]:
    """Join text that was broken between words. A row goes on if the next word would not have fitted on it."""
    # A word that is longer than the width may have been left whole.
    width = max((row.widths[0] for row in rows if " " in row.text.strip()), default=0)

    def is_full(row: Row, following: Row) -> bool:
        return row.widths[0] + 1 + len((_rest(row, following).split() or [""])[0]) > width

    def shows_filling(row: Row, following: Row) -> bool:
        unfinished = is_broken(row.text) or (not row.text and _lost_its_prefix(row, following))
        return unfinished and is_full(row, following)

    shown = [(row, following) for _, row, following in _breaks(rows) if shows_filling(row, following)]
    if width < _NARROWEST or not shown:
        return rows
    filled_with_prefixes = any(_lost_its_prefix(*pair) for pair in shown)
    joined = rows[:1]
    for before, row in pairwise(rows):
        head = joined[-1]
        rest = _joint(before, row, width) + _rest(head, row)
        may_join = _is_record(head) and is_full(before, row) and len(head.text) < LONGEST_LINE
        spoils = not is_broken(head.text) and (rest.startswith("  ") or (is_broken(head.text + rest) and ")" in rest))
        if filled_with_prefixes and head.prefixed:
            # The text was filled after the prefixes were added, so only a row without one can be the rest.
            may_join, spoils = may_join and _lost_its_prefix(head, row), False
        if may_join and _continues(head, row) and not spoils:
            _append(head, rest)
        else:
            joined.append(row)
    return joined


def _joint(before: Row, row: Row, width: int) -> str:
    """What the break replaced: a space, or nothing if it fell within a word."""
    last, first = before.pasted.rpartition(" ")[2][-500:], row.pasted.partition(" ")[0]
    in_a_long_word = before.widths[0] == width and len(last + first) > width
    return "" if in_a_long_word or _UNFINISHED_WORD.search(last) else " "


def _join_broken(rows: list[Row]) -> list[Row]:
    """Join each broken row to the rows after it, at any width, if they make it whole."""
    joined: list[Row] = []
    index = 0
    while index < len(rows):
        row = rows[index]
        index += 1
        if index < len(rows) and _may_continue(row, rows[index]) and is_broken(row.text):
            row.text, taken = _finished(row, rows[index : index + _MOST_PIECES])
            index += taken
        if index < len(rows) and rows[index].source in ("", row.source) and _PLACE.match(rows[index].text):
            row.text += " " + rows[index].text.strip()
            index += 1
        joined.append(row)
    return joined


def _finished(row: Row, following: list[Row]) -> tuple[str, int]:
    spaced = glued = row.text
    for count, piece in enumerate(following, 1):
        if not _may_continue(row, piece) or len(spaced) > LONGEST_LINE:
            break
        rest = _rest(row, piece)
        spaced, glued = f"{spaced.rstrip()} {rest.strip()}", glued + rest
        for text in (spaced, glued):
            if not is_broken(text):
                return text, count
    return row.text, 0

"""Lines of styled text that fit a terminal. The job's text is only ever the content of a span, never markup."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from segdbg.model.printable import printable

WIDTH = 80
ELLIPSIS = "…"
# Combining marks take no room, so a flood of them would never be cut. This many characters count as a column at least.
_MOST_CHARACTERS_IN_A_COLUMN = 8

_WORD_OR_COMMAND = re.compile(r"(?:`[^`]*`|\S)+")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_COMMAND = re.compile(r"`([^`]+)`[.,;:]?")


class Span(NamedTuple):
    text: str
    style: str = ""


Line = list[Span]


class Unindented(str):
    """A line that continues a long shell word. It must not be indented, or the shell would see two words."""


def clean(text: str) -> str:
    return printable(text).replace("\t", " ")


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return max(cell_len(text), len(text) // _MOST_CHARACTERS_IN_A_COLUMN)


def pad(text: str, width: int) -> str:
    return text + " " * (width - columns(text))


def first_columns(text: str, width: int) -> str:
    """The longest start of `text` that fits."""
    ends = range(min(len(text), (width + 1) * _MOST_CHARACTERS_IN_A_COLUMN))
    return text[: bisect_left(ends, True, key=lambda end: columns(text[: end + 1]) > width)]


def cut_end(text: str, width: int) -> str:
    return text if columns(text) <= width else first_columns(text, width - 1) + ELLIPSIS


def cut_start(text: str, width: int) -> str:
    if columns(text) <= width:
        return text
    text = text[-max(width, 1) * _MOST_CHARACTERS_IN_A_COLUMN :]
    text = text[bisect_left(range(len(text)), True, key=lambda start: columns(text[start:]) < width) :]
    return ELLIPSIS + text.removeprefix(first_columns(text, 0))  # without the marks of a letter that was cut


def cut_middle(text: str, width: int) -> str:
    if columns(text) <= width:
        return text
    start = first_columns(text, width // 3)
    return start + cut_start(text, width - columns(start))


def wrap(text: str, width: int, limit: int | None = None) -> list[str]:
    """At most `limit` lines, broken between words."""
    if limit:
        text = first_columns(text, (limit + 1) * width)
    lines = _fill(clean(text).split(), width, split_words=limit is not None)
    return shortened(lines, limit, width)


def wrap_advice(text: str, width: int, *, split_words: bool = True) -> list[str]:
    """As `wrap`, but a `command` stays on one line. One that is too long continues as a shell would read it."""
    lines: list[str] = []
    words: list[str] = []
    for word in _WORD_OR_COMMAND.findall(clean(text)):
        command = _COMMAND.fullmatch(word)
        if command and columns(word) > width:
            lines += _fill(words, width, split_words) + (_continued(command[1], width) if split_words else [word])
            words = []
        else:
            words.append(word)
    return lines + _fill(words, width, split_words)


def shortened(lines: list[str], limit: int | None, width: int) -> list[str]:
    if limit is None or len(lines) <= limit:
        return lines
    return [*lines[: limit - 1], first_columns(lines[limit - 1], width - 2) + " " + ELLIPSIS]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def fit(line: Line) -> Line:
    fitted, room = [], WIDTH
    for span in line:
        if room > 0:
            fitted.append(Span(cut_end(span.text, room), span.style))
            room -= columns(span.text)
    return fitted


def join(lines: Iterable[Line], *, colour: bool = False) -> str:
    if colour:
        from rich.style import Style

        lines = ([Span(Style.parse(span.style or "none").render(span.text)) for span in line] for line in lines)
    return "".join("".join(span.text for span in line).rstrip() + "\n" for line in lines)


def _fill(words: list[str], width: int, split_words: bool) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and columns(lines[-1]) + 1 + columns(word) <= width:
            lines[-1] += " " + word
        else:
            lines += _pieces(word, width) if split_words else [word]
    return lines


def _pieces(word: str, width: int) -> list[str]:
    pieces, start = [], 0
    while start < len(word):
        pieces.append(first_columns(word[start : start + width * _MOST_CHARACTERS_IN_A_COLUMN], width))
        start += len(pieces[-1])
    return pieces


def _continued(command: str, width: int) -> list[str]:
    """A long command as lines that end in backslashes, so that it still runs when it is pasted."""
    lines: list[str] = []
    for word in _SHELL_WORD.findall(command):
        if lines and columns(lines[-1]) + 1 + columns(word) <= width - 2:
            lines[-1] = type(lines[-1])(f"{lines[-1]} {word}")
            continue
        if lines:
            lines[-1] = type(lines[-1])(f"{lines[-1]} \\")
        quoted = word[0] == word[-1] == "'" and word.count("'") == 2
        parts = [f"'{part}'" for part in _pieces(word[1:-1], width - 4)] if quoted else _pieces(word, width - 2)
        first, *rest = [f"{part}\\" for part in parts[:-1]] + (parts[-1:] or [word])
        lines += [first, *map(Unindented, rest)]
    return lines

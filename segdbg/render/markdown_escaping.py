"""Markdown in which the job's text stays text: it is in a code span or a fence unless it is plain words."""

import re

from segdbg.render.lines import clean, cut_end, first_columns

_BACKTICKS = re.compile(r"`+")
_COMMAND_OR_WORD = re.compile(r"`(?P<command>[^`]+)`(?P<after>[.,;:)]*)(?!\S)|\S+")
_WORD_IN_PUNCTUATION = re.compile(r"(\(?)(.+?)([.,;:)]{0,3})")
# No `@name`, `#12`, link, tag, emoji code or emphasis can be made of these.
_PLAIN_WORD = re.compile(r"(?!GH-)[^\W_]+(?:['/-][^\W_]+)*\+{0,2}|\d[\d.,]*%?|[·…]", re.IGNORECASE)


def code(text: str, limit: int = 300) -> str:
    text = cut_end(clean(first_columns(text, limit + 2)), limit).strip() or " "
    ticks = "`" * (_longest_backticks(text) + 1)
    space = " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def prose(text: str, limit: int = 1000) -> str:
    """A sentence of segdbg's, which may quote the job."""
    text = cut_end(clean(" ".join(text[: 2 * limit].split())), limit)
    return _COMMAND_OR_WORD.sub(lambda found: _word(found, limit), text)


def fenced(lines: list[str]) -> str:
    """A code block. `lines` must have been through `clean`."""
    body = "\n".join(lines)
    fence = "`" * max(_longest_backticks(body) + 1, 3)
    return f"{fence}text\n{body}\n{fence}"


def _word(found: re.Match[str], limit: int) -> str:
    if found["command"]:
        return code(found["command"], limit) + found["after"]
    parts = _WORD_IN_PUNCTUATION.fullmatch(found[0])
    before, word, after = parts.groups() if parts else ("", found[0], "")
    while after.startswith(")") and word.count("(") > word.count(")"):
        word, after = word + ")", after[1:]
    return before + (word if _PLAIN_WORD.fullmatch(word) else code(word, limit)) + after


def _longest_backticks(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)

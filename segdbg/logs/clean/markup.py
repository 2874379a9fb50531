"""Undo what terminals, web pages and log collectors do to the characters of a line."""

import html
import json
import re

from segdbg.logs.clean.records import message_of
from segdbg.logs.clean.shapes import opens

LONGEST_LINE = 6000

_ESCAPE = r"(?:[\x1b\ufffd␛←?]|\^\[|\\(?:x1[bB]|0?33|e|u001[bB])|\#033|ESC|<0x1b>|ï¿½)"
_COLOUR = re.compile(
    rf"{_ESCAPE}\[[0-9;:]{{0,40}}[mK]|[\x1b\ufffd␛]\[[0-9;?]{{0,40}}[A-Za-z]|\x1b\(B"
    r"|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"
)
_BARE_COLOUR = re.compile(r"\[\d{1,3}(?:;\d{1,3}){0,9}m")
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u200b-\u200f\u2060\ufeff]")
_TYPOGRAPHY = str.maketrans({"\u00a0": " ", "\u202f": " ", "“": '"', "”": '"', "’": "'", "‘": "'"})
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|\#39|\#x27|\#34);")
_HTML = re.compile(r"</?(?:pre|code|details|summary)>|<a href=[^<>]{1,1000}>|</a>|`{3,6}\w{0,20}$|^`{3,6}")
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_FENCE_WITHIN = re.compile(r"(?<=[^`])`{3,6}(?!`|\w{0,20}\s*$)")
_SIDES = "│┃║"
_LID = re.compile(r"\s*[╭╰┌└┏┗╔╚].*[╮╯┐┘┓┛╗╝]$")
# GitHub, CI pages and notebooks make links of numbers and paths, also in the middle of a word.
_ADDRESS = r"(?:https?://|file:/|vscode[\w-]{0,30}:)"
_LINK = re.compile(
    rf'\[([^\[\]]{{1,500}})\]\({_ADDRESS}[^)\s]{{1,1000}}(?: "[^"]{{0,500}}")?\)'  # Markdown
    rf"|\[([^\[\]|]{{1,500}})\|{_ADDRESS}[^\]\s]{{1,1000}}\]"  # Jira
    rf"|<{_ADDRESS}[^|>\s]{{1,1000}}\|([^<>]{{1,500}})>"  # Slack
)
_MARKDOWN_ESCAPE = re.compile(r"\\([#*_\[\]<>`()])")
_WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\\w")
_SPELLED_NEWLINE = re.compile(r"(?:\\r)?\\n|#012")
_RECORD = re.compile(
    r'(?<=\s)(?:(?:\* )?frame #\d|#\d+ +(?:0x|Object "|[\w:]+ \()|(?:\(\w+\) |Binary )?[Ff]ile "|(?:PC: )?@ +0x'
    r"|(?:Current t|T)hread (?:0x|\d+ [(C])|Current thread's|Stack (?:trace|\(most)|Fatal Python error"
    r"|Extension modules|\*\*\* [A-Z]|\(gdb\)|\(lldb\)|what\(\):|Exception raised from|Traceback "
    r"|Faulting (?:application|module|process) |Exception code:|Fault offset:)"
)
_FLATTENED = 4
"""How many records on one line show that its line breaks were lost."""


def without_colours(text: str) -> str:
    """Remove colour codes, even those whose escape character was replaced, spelled out or dropped."""
    if "[" in text or "\x1b" in text:
        text, bare = _BARE_COLOUR.subn("", _COLOUR.sub("", text))
        if bare:
            text = text.replace("[m", "").replace("[K", "")
    return text


def plain(text: str) -> str:
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\u00a0", " "), text)
    if "\\" in text and ("\\#" in text or "\\*" in text or "\\<" in text or text.count("\\_") == text.count("_")):
        text = text if _WINDOWS_PATH.search(text) else _MARKDOWN_ESCAPE.sub(r"\1", text)
    # Most lines have nothing to undo, and these tests are faster than the patterns.
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    if "<" in text or "```" in text:
        text = _HTML.sub("", text)
    return _LINK.sub(r"\1\2\3", text)


def unboxed(text: str) -> str:
    """Remove the borders of a panel. A prefix may stand before the left one."""
    boxed = text.rstrip()
    if _LID.match(boxed):
        return ""
    if boxed and (boxed[-1] in _SIDES or boxed[-1] == boxed.lstrip()[0] == "|"):
        prefix, side, inner = boxed[:-1].partition(boxed[-1])
        if side:
            return (prefix + inner.removeprefix(" ")).rstrip()
    return text


def unpacked(line: str) -> list[str]:
    """The lines that one line of the file holds: it may be a JSON record, or have lost or escaped its line breaks."""
    if line.startswith('{"') and (message := _json_message(line)) is not None:
        return [part for inner in message.removesuffix("\n").split("\n") for part in _bounded(inner.rstrip("\r"))]
    # A blank line keeps the prose beside a fence from being taken for the rest of a frame.
    broken = _BREAK.sub("\n", line)
    broken = _FENCE_WITHIN.sub("\n\n", broken) if "```" in broken else broken
    return [part for inner in broken.removesuffix("\n").split("\n") for part in _unflattened(inner)]


def _unflattened(line: str) -> list[str]:
    if "\\n" in line or "#012" in line:
        parts = [part.replace('\\"', '"').replace("\\t", "\t") for part in _SPELLED_NEWLINE.split(line)]
        if sum(opens(part) for part in parts[1:200]) >= 2:
            return [piece for part in parts for piece in _bounded(part)]
    if len(line) > 200 and "\r" not in line:
        cuts = [found.start() for found in _RECORD.finditer(line, max(len(line) - 10 * LONGEST_LINE, 0))]
        if len(cuts) >= _FLATTENED:
            parts = [line[start:end] for start, end in zip([0, *cuts], [*cuts, len(line)], strict=True)]
            return [piece for part in parts if part for piece in _bounded(part)]
    return _bounded(line)


def _bounded(line: str) -> list[str]:
    """The end of a very long line is kept as well: a crash may follow output that had no line break."""
    return [line] if len(line) <= LONGEST_LINE else [line[:LONGEST_LINE], line[-LONGEST_LINE // 2 :]]


def _json_message(line: str) -> str | None:
    try:
        return message_of(json.loads(line))
    except (ValueError, RecursionError):
        return None

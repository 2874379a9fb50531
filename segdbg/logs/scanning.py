"""Cut the parts that may hold a crash out of a long log, so that only those are cleaned and parsed."""

import re
from collections.abc import Iterable, Iterator

from segdbg.logs.formats import FORMATS

READ_WHOLE = 300_000
"""A text of up to this many characters is not scanned, since wraps and colours could hide a cue."""
LONGEST_EXCERPT = 600_000
# How many characters around a cue go into its excerpt.
_BEFORE = 12_000
_AFTER = 20_000
_LONGEST_CUE = 400

# A cue is text that suggests a crash. Here are the general ones, and a format's rules add their own.
# Looking for a plain string is many times faster than a pattern, so a pattern is used only where its string occurs.
_CUES = {
    "SIG": r"SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS)(?:[,):>]| \(| received)",
    "egmentation ": r"egmentation [fF]ault",
    "Abort": r"Abort(?:ed(?: \(|\r?\n|  )| trap)",
    "Bus error": "Bus error",
    "llegal instruction": "llegal instruction",
    "point exception": "point exception",
    "(core dumped)": r"\(core dumped\)",
    "tack trace": r"Stack trace (?:\(most|of thread)|stack trace: \*",
    "stack backtrace:": "stack backtrace:",
    "Sanitizer": r"ERROR: \w+Sanitizer",
    "traps: ": r"traps: \S+\[",
    "code=dumped": "code=dumped",
    "OMP: Error": "OMP: Error",
    "ignal": r"ignal:? (?:number |\()?(?:[4-8]|11)\b",
    "exit": r"exit ?code[ :=]{1,3}(?:13\d|-\d|32\d{8})",
    ") File ": r"\((?:Python|C)\) File ",
    '", line ': r'", line \d+ in ',
    " 0x": r"#\d{1,6}:? +0x",
    "@": r"@ +0x[0-9a-f]{5}",
    "[0x": r"\[0x[0-9a-f]{5,16}\]",
} | {rule.cue: re.escape(rule.cue) for form in FORMATS for rule in form.rules if rule.cue}
_CUE_CHARACTERS = set("".join(_CUES))
"""Looking for one character is faster still, and a log that lacks it lacks every cue that has it."""


def excerpts(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The parts around the cues, each with the number of its first line. The last part holds the end of the log."""
    text, line = "", 1
    is_whole = True
    scanned = 0
    end = None  # of the excerpt that `text` starts with, if it starts with one
    for piece in pieces:
        text += piece
        is_whole = is_whole and len(text) <= READ_WHOLE
        if is_whole:
            continue
        dropped = 0
        for cue in _cues(text, scanned):
            position = cue - dropped
            if end is not None and (position > end + _BEFORE or end > LONGEST_EXCERPT) and end <= len(text):
                cut = _line_start(text, end)
                yield line, text[:cut]
                line, text, end = line + text.count("\n", 0, cut), text[cut:], None
                dropped, position = dropped + cut, position - cut
            if end is None and position > 2 * _BEFORE:
                cut = _line_start(text, position - _BEFORE)
                line, text = line + text.count("\n", 0, cut), text[cut:]
                dropped, position = dropped + cut, position - cut
            if position < len(text):
                end = position + _AFTER
        scanned = max(len(text) - _LONGEST_CUE, 0)
    yield line, text


def last_part(parts: Iterable[tuple[int, str]]) -> tuple[int, str]:
    """The end of the excerpts, with the number of its first line."""
    last_line, text = 1, ""
    for first_line, part in parts:
        before = text if first_line == last_line else ""
        last_line, text = first_line + part.count("\n"), (before + part)[-READ_WHOLE // 3 :]
    return last_line - text.count("\n"), text


def _cues(text: str, start: int) -> list[int]:
    """The positions of the cues, less some that closely follow another, and last the end of the text."""
    positions = []
    absent = {character for character in _CUE_CHARACTERS if character not in text}
    for string, pattern in _CUES.items():
        position = start if absent.isdisjoint(string) and text.find(string, start) >= 0 else len(text)
        while cue := position < len(text) and re.compile(pattern).search(text, position):
            positions.append(cue.start())
            position = cue.start() + _AFTER // 4
    return [*sorted(positions), len(text)]


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", max(position - 4000, 0), position) + 1 or position

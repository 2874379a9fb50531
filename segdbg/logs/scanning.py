"""Cut the parts that may hold a crash out of a long log, so that only those are cleaned and parsed."""

import re
from collections.abc import Iterable, Iterator

READ_WHOLE = 300_000
"""A text of up to this many characters is not scanned, since wraps and colours could hide a cue."""
LONGEST_EXCERPT = 600_000
_BEFORE = 12_000
_AFTER = 20_000
_LONGEST_CUE = 400

# Looking for a plain string is many times faster than a pattern, so a pattern is used only where its string occurs.
_CUES = {
    "SIG": r"SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS)(?:[,):>]| \(| received)",
    "egmentation ": r"egmentation [fF]ault",
    "Abort": r"Abort(?:ed(?: \(|\r?\n|  )| trap)",
    "Bus error": "Bus error",
    "llegal instruction": "llegal instruction",
    "point exception": "point exception",
    "(core dumped)": r"\(core dumped\)",
    "Fatal Python error": "Fatal Python error",
    "most recent call first": "most recent call first",
    "tack trace": r"Stack trace (?:\(most|of thread)|stack trace: \*",
    "stack backtrace:": "stack backtrace:",
    "Sanitizer": r"ERROR: \w+Sanitizer",
    "Exception Type:": "Exception Type:",
    "Killed process": "Killed process",
    "]: segfault at": r"\]: segfault at",
    "traps: ": r"traps: \S+\[",
    "code=dumped": "code=dumped",
    "ignal": r"ignal:? (?:[4-8]|11)\b",
    "exit": r"exit ?code[ :=]{1,3}(?:13\d|-\d)",
    ") File ": r"\((?:Python|C)\) File ",
    '", line ': r'", line \d+ in ',
    " 0x": r"#\d{1,6}:? +0x",
    "@": r"@ +0x[0-9a-f]{5}",
    "[0x": r"\[0x[0-9a-f]{5,16}\]",
}


def excerpts(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line, from 1. The end of the log is always in the last."""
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
    """Where they are, leaving out some that closely follow another, and then where the text ends."""
    positions = []
    for string, pattern in _CUES.items():
        position = start if text.find(string, start) >= 0 else len(text)
        while cue := re.compile(pattern).search(text, position):
            positions.append(cue.start())
            position = cue.start() + _AFTER // 4
    return [*sorted(positions), len(text)]


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", max(position - 4000, 0), position) + 1 or position

"""Cut the parts that may hold a crash out of a long log, so that only those are cleaned and parsed."""

import re
from collections.abc import Iterable, Iterator

READ_WHOLE = 400_000
"""A text of up to this many characters is not scanned, since wraps and colours could hide a cue."""
_BEFORE = 20_000
_AFTER = 20_000
_LONGEST_EXCERPT = 3_000_000

# Each begins with a character that ordinary text has few of, which is what makes the scan fast.
_CUES = re.compile(
    r"SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS)|Segmentation [fF]|Stack trace |Sanitizer|Signal(?::| \d+ caught)"
    r"|Aborted(?: \(|\s*\n| {2})|Abort trap|Bus error|Illegal instruction|Floating.point exception|Fatal Python error"
    r"|EXC_[A-Z]|Windows fatal|Killed process|\(core dumped\)|\(most recent call first|\(Python\) File|\(C\) File"
    r"|\#\d{1,6}:? +(?:0x|Object|Source|\S{1,200} \(\w+=)|@ +0x|\[0x[0-9a-f]{5,16}\]"
    r"|\]: segfault|\] (?:trap |general pro)"
    r"|k backtrace:|k trace:|xit ?code[ :=]{1,3}(?:13\d|-\d)|=dumped|g(?<=[Ss]ig)nal:? (?:[4-8]|11)\b"
    r"|g(?<=seg)mentation fault|\"(?<=File \").{1,300}\", line \d+ in "
)
_LONGEST_CUE = 400


def excerpts(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line, from 1. The end of the log is always one of them."""
    text, line = "", 1
    scanned = 0
    end = None  # of the excerpt that `text` starts with, if it does
    is_whole = True
    for piece in pieces:
        text += piece
        if is_whole and len(text) <= READ_WHOLE:
            continue
        is_whole = False
        while True:
            cue = _CUES.search(text, scanned)
            position = cue.start() if cue else len(text)
            if end is not None and (position > end or end > _LONGEST_EXCERPT) and end < len(text):
                cut = _line_start(text, end)
                yield line, text[:cut]
            elif end is None and position > 2 * _BEFORE:
                cut = _line_start(text, position - _BEFORE)
            elif cue:
                # Within an excerpt, most cues need not be looked at.
                end, scanned = position + _AFTER, min(position + _AFTER // 4, max(len(text) - _LONGEST_CUE, cue.end()))
                continue
            else:
                scanned = max(len(text) - _LONGEST_CUE, scanned)
                break
            line += text.count("\n", 0, cut)
            text, end = text[cut:], None
            scanned = max(position - cut - (0 if cue else _LONGEST_CUE), 0)
    yield line, text


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", max(position - 4000, 0), position) + 1 or position

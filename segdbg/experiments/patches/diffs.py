"""What differs between two texts of a file."""

import difflib
import io
import json
import re
from collections.abc import Sequence
from functools import lru_cache

_NO_NEWLINE = "\n\\ No newline at end of file\n"


def unified(name: str, old: str, new: str, context: int = 3) -> str:
    """For `patch -p1`."""
    sides = [f"{side}/{name}" for side in "ab"]
    if re.search(r'[\s"\\]', name):
        sides = [json.dumps(side, ensure_ascii=False) for side in sides]
    lines = difflib.unified_diff(_lines(old), _lines(new), sides[0], sides[1], n=context)
    return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def moved_line(old: str, new: str, line: int) -> int:
    """The number that a line has in the new text. For one that was rewritten, that of the line most like it."""
    before, after, steps = _compared(old, new)
    for how, start, end, new_start, new_end in steps:
        if start < line <= end and how == "equal":
            return new_start + line - start
        if start < line <= end:
            alike = difflib.get_close_matches(before[line - 1], after[new_start:new_end], 1, 0)
            return after.index(alike[0], new_start) + 1 if alike else 0
    return 0


@lru_cache(maxsize=4)
def _compared(old: str, new: str) -> tuple[list[str], list[str], Sequence[tuple[str, int, int, int, int]]]:
    """Once, though every line that ran is looked up."""
    before, after = ([each.strip() for each in _lines(text)] for text in (old, new))
    return before, after, difflib.SequenceMatcher(None, before, after, False).get_opcodes()


def _lines(text: str) -> list[str]:
    """str.splitlines would also split at a form feed, which neither Python nor patch does."""
    return io.StringIO(text, newline="\n").readlines()

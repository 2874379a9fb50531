"""Search text as it is read on a terminal, where a colour code between a name and its value does not show."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable

from segdbg.share.redact.spans import Found

# As it is, or as a repr, JSON, `cat -v` or syslog spells it.
_CODE = re.compile(r"(?:\x1b|\\x1[bB]|\\033|\\u001[bB]|\\e|\^\[|#033)(?:\[[0-9;:]{0,60}[mK]|\(B)")


def uncoloured(text: str) -> str:
    return _CODE.sub("", text)


def find_through_colours(text: str, find: Callable[[str], Iterable[Found]]) -> list[Found]:
    places, removed = [], [0]  # where each code was in the plain text, and the codes' length up to there
    for code in _CODE.finditer(text):
        places.append(code.start() - removed[-1])
        removed.append(removed[-1] + len(code[0]))
    return [
        item._replace(
            start=item.start + removed[bisect_right(places, item.start)],
            end=item.end + removed[bisect_left(places, item.end)],
        )
        for item in find(uncoloured(text))
        if item.start < item.end
    ]

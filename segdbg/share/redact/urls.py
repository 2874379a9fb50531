"""Secrets in URLs: text that is percent-encoded, and a path that holds a token."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable

from segdbg.share.redact.spans import Found

_ESCAPE = re.compile(r"%(?:25){0,2}([2-7][0-9A-Fa-f])")  # a URL inside a URL is encoded again
_URL = re.compile(r"\b(https?://)(?:[^\s'\"]{0,500}@)?([\w.:\[\]-]+)(?:[/?][^\s'\"]*)?|(?<=url: )/\S+")


def hosts_only(text: str) -> str:
    """With each URL cut down to its host, for quoting a tool's words about a server that may be private."""
    return _URL.sub(lambda url: url[1] + url[2] if url[1] else "…", text)


def find_through_escapes(text: str, find: Callable[[str], Iterable[Found]]) -> list[Found]:
    places, removed = [], [0]  # where each escape is in the decoded text, and how much shorter that is up to there
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - removed[-1])
        removed.append(removed[-1] + len(escape[0]) - 1)

    def in_text(position: int) -> int:
        return position + removed[bisect_left(places, position)]

    found = find(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)) if places else ()
    return [item._replace(start=in_text(item.start), end=in_text(item.end)) for item in found]

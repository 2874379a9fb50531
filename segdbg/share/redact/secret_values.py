"""Secrets whose text is known, and the other spellings under which that text turns up."""

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from urllib.parse import quote, quote_plus, unquote

from segdbg.share.redact.secret_commands import find_in_commands
from segdbg.share.redact.secret_names import is_secret_name, says_nothing
from segdbg.share.redact.spans import Found

SHORTEST = 4
"""A shorter value is hidden only where its name stands before it."""
UNMISTAKABLE = 8
"""From this length on, a value is hidden even in the middle of a word."""

SCHEME = re.compile(r"(?:Bearer|Basic|Token|Digest|Negotiate|Api-?Key) +|[a-z][a-z0-9+]{0,20}://", re.IGNORECASE)
"""What stands before a secret in its value, and is evidence."""

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]{0,20}://(?=.)")


def spellings(value: str) -> set[str]:
    """As it is, quoted by Python, JSON, a shell or a URL, in base64, and line by line. A URL's scheme is no secret."""
    scheme = _URL_SCHEME.match(value)
    value = value[scheme.end() if scheme else 0 :].strip()
    if len(value) < SHORTEST or says_nothing(value):
        return set()
    data = value.encode("utf-8", "backslashreplace")
    found = {value, data.decode(), repr(value)[1:-1], repr(data)[2:-1], json.dumps(value)[1:-1]}
    found |= {value.replace("'", "'\"'\"'"), quote(data, safe=""), quote(data), quote_plus(data), unquote(value)}
    parts = (base64.b64encode(data).decode().rstrip("="), *map(str.strip, value.splitlines()))
    found.update(part for part in parts if len(part) >= UNMISTAKABLE)
    return {spelling for spelling in found if len(spelling) >= SHORTEST}


def find_values(text: str, values: Sequence[str]) -> Iterator[Found]:
    for value in values:
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            if len(value) >= UNMISTAKABLE or _stands_alone(text, start, end):
                yield Found(start, end, "secret values")
            start = text.find(value, end)


def secret_arguments(argv: Sequence[str]) -> dict[int, int]:
    """For each argument that holds a secret, by its index, where in it the secret starts."""
    found = {}
    starts = [0, *accumulate(len(argument) + 1 for argument in argv)]
    # A command inside one argument, as after `sh -c`, is left to the search of that argument's text.
    for item in find_in_commands(" ".join(re.sub(r"""[\s'"]""", "_", argument) for argument in argv)):
        index = bisect_right(starts, item.start) - 1
        found[index] = item.start - starts[index]
    for index, argument in enumerate(argv):
        name, equals, value = argument.partition("=")
        if not re.fullmatch(r"[\w.+-]{1,200}", name) or not is_secret_name(name, bare_key=name.startswith("-")):
            continue
        if equals and not says_nothing(value):
            found[index] = len(name) + 1
        elif not equals and name.startswith("-") and index + 1 < len(argv) and _is_a_value(argv[index + 1]):
            found[index + 1] = 0
    return found


def _is_a_value(argument: str) -> bool:
    return not (
        says_nothing(argument) or argument.endswith(".py") or re.fullmatch(r"--[a-z][\w-]*(=.*)?|-\w?", argument)
    )


def _stands_alone(text: str, start: int, end: int) -> bool:
    """`1234` is not hidden in `0x7f1234` or in version `1.1234`."""
    before, after = text[max(start - 2, 0) : start], text[end : end + 2]
    if text[start:end].isdigit() and (re.fullmatch(r"\d\.", before) or re.fullmatch(r"\.\d", after)):
        return False
    return not ((before[-1:].isalnum() and before[:1] != "\\") or after[:1].isalnum())

"""Secrets in a native frame's variables and source line. Neither is Python, so no syntax tree tells their names."""

import re
from collections.abc import Iterator

from segdbg.share.redact.secret_names import is_credential_name, says_nothing

_STRING = r"""'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?"""
# A struct's field or a map's key, as gdb_scripts/values.py writes them, and what else gives a value its shape.
_TOKEN = re.compile(rf"(?P<field>\w+)(?P<equals> = )?|(?P<key>{_STRING})(?P<colon>: )?|[][(){{}},]")
_CODE = re.compile(r"""'(?:\\.|[^'\\])'|"(?P<text>(?:\\.|[^"\\])*)"?|(?P<name>\w+)""")


def members(value: str) -> Iterator[tuple[str, int, int]]:
    """The name of each field and map entry at any depth, and where its value starts and ends."""
    unfinished: list[tuple[str, int] | None] = [None]  # one for each bracket that is open
    for token in _TOKEN.finditer(value):
        if token["equals"] or token["colon"]:
            unfinished[-1] = unfinished[-1] or (token["field"] or token["key"][1:-1], token.end())
        elif token[0] in "[({":
            unfinished.append(None)
        elif token[0] in "])},":
            if member := unfinished.pop():
                yield *member, token.start()
            if token[0] == "," or not unfinished:
                unfinished.append(None)
    yield from ((*member, len(value)) for member in unfinished if member)


def secret_literals(line: str) -> list[tuple[int, int]]:
    """The strings on a line that also names a credential, such as `strcpy(password, "x")`. Sentences are left."""
    tokens = list(_CODE.finditer(line))
    if not any(token["name"] and is_credential_name(token["name"]) for token in tokens):
        return []
    words = (token for token in tokens if token["text"] and " " not in token["text"])
    return [token.span("text") for token in words if not says_nothing(token["text"])]

"""A stretch of text that redaction will hide."""

from typing import NamedTuple

SECRET = "<secret>"


class Found(NamedTuple):
    start: int
    end: int
    kind: str
    replacement: str = SECRET
    sure: bool = False
    """Whether the same text is a secret wherever else it turns up."""

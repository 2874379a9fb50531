"""What cleaning knows of the formats: how their lines begin, and when one is whole."""

import re
from functools import lru_cache

from segdbg.logs.clues import Shape
from segdbg.logs.formats import FORMATS

_DYING_WORDS = (
    Shape(r"terminate called after", r".*'$"),
    Shape(r"terminate called |what\(\):|libc\+\+abi|F\d{4,8} \d\d:|(?:\w+: )?(?:m?alloc|free)\(\): |double free or"),
    Shape(r"thread '", r".*(?::\d+:?|its stack)$"),
    Shape(r"[\w.-]{1,40}: \S{1,300}:\d+: ", r".*' failed\.?$"),
)
_SHAPES = (*(shape for form in FORMATS for shape in form.all_shapes()), *_DYING_WORDS)


def _spaced(pattern: str) -> str:
    return re.sub(r" (?![^\[]*(?<!\\)\])", r"\\s{1,40}", pattern)


_STARTS = [(re.compile(_spaced(shape.start)), shape.whole) for shape in _SHAPES]
_START = re.compile("|".join(start.pattern for start, _ in _STARTS))
ANY_START = re.compile(rf"(?<![^\s|:\]>])(?=\S)(?:{_START.pattern})")
"""Finds the start of a known line behind a prefix."""


@lru_cache(maxsize=2048)
def opens(text: str) -> bool:
    """Whether the text begins like a line of a known format."""
    return _START.match(text.lstrip()) is not None


@lru_cache(maxsize=2048)
def is_broken(text: str) -> bool:
    """Whether the text begins like a line of a known format, but lacks that line's end."""
    if not opens(text):
        return False
    flat = " ".join(text.split())
    wholes = [whole for start, whole in _STARTS if start.match(flat)]
    is_open = flat.count("(") > flat.count(")")
    return bool(wholes) and (is_open or not any(re.match(whole, flat) for whole in wholes))

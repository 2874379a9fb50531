"""Shortens a native function's name to fit a width. Its last part says the most, so outer scopes are dropped first."""

import re

from segdbg.native.symbols.shorten import bare_name, short_name
from segdbg.render.lines import ELLIPSIS, clean, columns, cut_end, cut_middle

_NOISE = re.compile(r"\(anonymous namespace\)::|^__GI_(?=\w)")
_PARAMETERS_THEN_LAMBDA = re.compile(r"\)(?: const)?::\{lambda")
_LAST_WORD = re.compile(r"(?<!\w)\w+$")
_STILL_MANGLED = re.compile(r"(?:\w+\.)?_Z[A-Z0-9]")
_COMPILERS_SUFFIX = re.compile(r"\.(?:\d+|cold)$")
_LONGEST_NAME = 20_000


def fitted_name(function: str, width: int) -> str:
    """With its parameters if they fit."""
    name = _tidy(short_name(function[:_LONGEST_NAME]))
    return name if columns(name) <= width else _without_outer_scopes(_tidy(bare_name(function[:_LONGEST_NAME])), width)


def telling_name(function: str, width: int) -> str:
    """Without parameters. A helper such as `callback_fn` tells little until the lambda that it runs is named."""
    name = _tidy(bare_name(function[:_LONGEST_NAME]))
    owner = "{lambda" not in name and _owner_of_lambda(function[:_LONGEST_NAME])
    return _without_outer_scopes(f"{name}<lambda in {owner}>" if owner else name, width)


def _tidy(name: str) -> str:
    return clean(_NOISE.sub("", name))


def _without_outer_scopes(name: str, width: int) -> str:
    if columns(name) <= width:
        return name
    if _STILL_MANGLED.match(name):  # its names come first, and its end is all parameters
        return cut_end(name, width)
    separator = "::" if "::" in name or _COMPILERS_SUFFIX.search(name) else "."  # Cython's names are dotted
    scopes = name[-2 * width :].split(separator)
    shorter = (separator.join([ELLIPSIS, *scopes[first:]]) for first in range(1, len(scopes)))
    return next((text for text in shorter if columns(text) <= width), cut_middle(scopes[-1], width))


def _owner_of_lambda(function: str) -> str | None:
    """The function that defines the first lambda among the template arguments."""
    found = _PARAMETERS_THEN_LAMBDA.search(function)
    depth = 0
    for position in range(found.start() if found else -1, -1, -1):
        depth += (function[position] in ")>") - (function[position] in "(<")
        if depth == 0 and (word := _LAST_WORD.search(function, max(position - 200, 0), position)):
            return word[0] if word[0] != "operator" else None
    return None

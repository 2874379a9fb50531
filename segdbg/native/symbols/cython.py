"""Cython's C names: `__pyx_pw_3geo_4Tree_5walk` is `geo.Tree.walk`."""

import re
from itertools import pairwise

_CYTHON = re.compile(
    r"(?:__pyx_fuse(?:_\d+)+)?__pyx_(?P<role>pw|pf|f|gb|getprop|setprop|tp_[a-z]+)_(?P<path>\d\w+)(?:$|[.( ])", re.ASCII
)
_TRANSLATED = re.compile(r"__pyx_(?:pw|pf|f|gb|pymod_exec|lambda_funcdef)_")
_LENGTH = re.compile(r"\d{1,3}")
_COUNTED_ROLES = ("pw", "pf", "gb")


def dotted(name: str) -> str | None:
    """The Python name, or None. `name` may carry the parameters that a build as C++ gives it."""
    found = _CYTHON.match(name)
    if not found:
        return None
    role, path = found["role"], found["path"]
    starts = _scope_starts(path)
    # A wrapper's own name always follows a counter, so `5get_x_y` at the end is a function and no scope.
    if role in ("pw", "gb") and len(starts) > 2 and not path[starts[-1]].isdigit():
        starts.pop()
    if len(starts) < 2:
        return None
    scopes = [path[start : end - 1].lstrip("0123456789") for start, end in pairwise(starts)]
    last = path[starts[-1] :]
    if role in _COUNTED_ROLES:
        last = last.lstrip("0123456789")
    return ".".join([*scopes, last, role] if role.startswith("tp_") else [*scopes, last])


def is_translated(symbol: str | None, function: str | None) -> bool:
    """Whether it is a function or a module's body that was written in Cython. An inlined one may have no symbol."""
    if symbol is None and function and "." in function and "::" not in function:
        return True
    return bool(_TRANSLATED.search(symbol or function or ""))


def _scope_starts(path: str) -> list[int]:
    """Where each `<length><name>_` begins, and then where the rest does."""
    starts = [0]
    while length := _LENGTH.match(path, starts[-1]):
        end = length.end() + int(length[0])
        if path[end : end + 1] != "_" or end + 1 == len(path):
            break
        starts.append(end + 1)
    return starts

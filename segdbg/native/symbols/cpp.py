"""C++ names, through the C++ runtime's own demangler."""

import re
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

_MANGLED = re.compile(r"_?(_Z[\w$]+)((?:\.[\w$]+)*)", re.ASCII)
_BACK_REFERENCE = re.compile(r"(?=(S[0-9A-Z]{0,3}_|T[0-9]{0,3}_))")
_PACK_OF_PATTERNS = re.compile(r"Dp(?![ORKP]{0,3}(?:T[0-9]{0,3}|S[0-9A-Z]{0,3})_)")
# The empty name is the whole process, with what is preloaded. musl and macOS need their libc's own name.
_ALLOCATORS = ("", "libc.so", "libSystem.dylib")
_RUNTIMES = ("libstdc++.so.6", "libc++.so.1", "libc++.1.dylib")
_LONGEST_MANGLED = 4096
_LONGEST_DECODED = 100_000
_SAFE_EXPANSION = 20_000_000


def demangle(symbol: str, *, trusted: bool = False) -> str | None:
    """The name in full, or None if it is no C++ name or cannot be decoded here. macOS's extra `_` is allowed."""
    found = _MANGLED.fullmatch(symbol) if len(symbol) <= _LONGEST_MANGLED else None
    if not found or (not trusted and _might_explode(found[1])):
        return None
    mangled, clone = found.groups()
    name = _decoded(mangled)
    if name is None or len(name) > _LONGEST_DECODED:
        return None
    return f"{name} [clone {clone}]" if clone else name


def _decoded(mangled: str) -> str | None:
    import cxxfilt

    with suppress(cxxfilt.Error):
        if demangler := _demangler():
            return str(demangler.demangle(mangled))
    return None


@cache
def _demangler() -> Any:
    """cxxfilt's default one needs a compiler to find libraries on Alpine, and aborts beside a preloaded `malloc`."""
    import cxxfilt

    for allocator, runtime in product(_ALLOCATORS, _RUNTIMES):
        with suppress(OSError, AttributeError):
            return cxxfilt.Demangler(allocator, runtime)
    return None


def _might_explode(mangled: str) -> bool:
    """Whether the decoded name might be huge. The demangler cannot be interrupted, so this is estimated first.

    A name refers back to its own parts, so 300 characters can decode to gigabytes.
    The estimate is generous: what a reference names was complete before the first reference to it or to a later part.
    """
    size = parameter_size = len(mangled)
    size_at_first_use: list[tuple[int, int]] = []
    for reference in _BACK_REFERENCE.findall(mangled):
        if reference[0] == "T":
            size += parameter_size
        else:
            index = int(reference[1:-1] or "-1", 36)
            if not size_at_first_use or index > size_at_first_use[-1][0]:
                size_at_first_use.append((index, size))
            size += next(bound for highest, bound in size_at_first_use if highest >= index)
            parameter_size = size
        if size > _SAFE_EXPANSION:
            return True
    repeats: int = (len(mangled) // 4) ** len(_PACK_OF_PATTERNS.findall(mangled))
    return size * repeats > _SAFE_EXPANSION

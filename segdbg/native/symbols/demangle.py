"""A linker's symbol as the programmer would have written it."""

import re
from functools import lru_cache

from segdbg.native.symbols import cpp, cython

_RUST_SYMBOL = re.compile(r"_?_R[CINMXY]|_?_ZN.*17h[0-9a-f]{16}E")
_RUST_FUNCTION = re.compile(
    r"::h[0-9a-f]{16}$|\{\{closure\}\}|\{(?:closure|impl|shim)[#:]|^<[^ ].*>::|::<(?!lambda|unnamed)"
    r"|^(?:core|std)::(?:panicking|rt|sys|ops)::|^pyo3::"
)
# numba's wrapper of a parallel loop, and the parameters that gdb adds to a name that it took for a plain one.
_AROUND_MANGLED = re.compile(r"^__gufunc__\.|\(void\)$")
_LONGEST = 16_000
"""Longer than any name that a compiler was seen to write."""


@lru_cache(maxsize=4096)
def readable_name(symbol: str, *, trusted: bool = False) -> str:
    """A C++, Rust or Cython symbol decoded in full; any other as it is, less its `@VERSION`.

    A `trusted` one comes from a program that ran, not from a stranger's text, so its decoded size is not feared.
    """
    if len(symbol) > _LONGEST:
        return symbol
    name, _, version = symbol.partition("@")
    if not name or name.startswith("?"):  # Visual C++ uses @ throughout
        return symbol
    name = _rust(name) or cpp.demangle(_AROUND_MANGLED.sub("", name), trusted=trusted) or name
    name = cython.dotted(name) or name
    return f"{name}@plt" if version == "plt" else name


def language_of(symbol: str | None, function: str | None) -> str | None:
    """`C++`, `Rust` or `Cython`, or None when the name does not tell."""
    symbol, function = symbol or "", function or ""
    if "__pyx_" in symbol or function.startswith("__pyx_"):
        return "Cython"
    if _RUST_SYMBOL.match(symbol):
        return "Rust"
    if symbol.startswith(("_Z", "__Z")):
        return "C++"
    if _RUST_FUNCTION.search(function[:_LONGEST]):
        return "Rust"
    # Without parameters or a symbol, `a::b` could be either language.
    return "C++" if "::" in function and function.rstrip(" &const").endswith(")") else None


def _rust(symbol: str) -> str | None:
    if not _RUST_SYMBOL.match(symbol) or not symbol.isascii():
        return None
    import pyderust

    try:
        name: str = pyderust.demangle(symbol)
    except ValueError:
        return None
    gave_up = name.endswith("limit reached}") or "{invalid syntax}" in name
    return None if gave_up else name

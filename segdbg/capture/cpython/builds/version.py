"""Which build of CPython a process runs."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from segdbg.capture.cpython.builds.layout import known_builds
from segdbg.errors import SegdbgError
from segdbg.native.memory import Memory, read_word

Lookup = Callable[[str], int | None]
"""The run-time address of a symbol that the interpreter exports."""

_DEBUG_COOKIE = b"xdebugpy"
_DEBUG_HEADER = struct.Struct("<8sQQ")  # _Py_DebugOffsets: cookie, version, free_threaded
# Before 3.11 no symbol holds the version, but each release added a function.
_FIRST_EXPORTED_IN = {"PyIter_Send": "3.10", "PyCMethod_New": "3.9", "PyCode_NewWithPosOnlyArgs": "3.8"}
_PRERELEASES = {0xA: "a", 0xB: "b", 0xC: "rc"}
_ABI_FROZEN_FROM = 0xC  # Structs may still change until the first release candidate.


class UnsupportedPython(SegdbgError):
    """The interpreter's memory cannot be decoded. `version` is whatever is known of its version."""

    def __init__(self, cause: str, remedy: str, version: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.version = version


class Build(NamedTuple):
    name: str
    """Its key in layouts.json."""
    version: str
    runtime: int
    """The address of `_PyRuntime`."""


def identify(memory: Memory, lookup: Lookup) -> Build:
    runtime = lookup("_PyRuntime")
    if runtime is None:
        is_pypy = lookup("PyPy_IsInitialized") is not None
        raise _unknown("PyPy" if is_pypy else "this interpreter, which is not CPython 3.8 or later")
    cookie, number, free_threaded = _DEBUG_HEADER.unpack(memory.read(runtime, _DEBUG_HEADER.size))
    if cookie == _DEBUG_COOKIE:
        return _numbered(number, runtime, free_threaded=bool(free_threaded))
    if (address := lookup("Py_Version")) is not None:
        build = _numbered(read_word(memory, address), runtime, free_threaded=False)
        if "published.interp_next" in known_builds()[build.name]:
            raise unreadable("the start of _PyRuntime was overwritten", build.version)
        return build
    for symbol, version in _FIRST_EXPORTED_IN.items():
        if lookup(symbol) is not None:
            return Build(version, version, runtime)
    raise _unknown("Python 3.7", "3.7")


def unreadable(why: str, version: str | None) -> UnsupportedPython:
    remedy = "Run the job with PYTHONFAULTHANDLER=1, so that Python prints its own stack."
    return UnsupportedPython(f"the interpreter's state is unreadable: {why}", remedy, version)


def version_text(number: int) -> str:
    """`sys.hexversion` as `platform.python_version()` would give it."""
    major, minor, micro, release = (number & 0xFFFFFFFF).to_bytes(4, "big")
    level, serial = divmod(release, 16)
    suffix = f"{_PRERELEASES[level]}{serial}" if level in _PRERELEASES else ""
    return f"{major}.{minor}.{micro}{suffix}"


def _numbered(number: int, runtime: int, *, free_threaded: bool) -> Build:
    """`number` is `sys.hexversion`: a byte each for major, minor and micro, then 4 bits each for level and serial."""
    if number >> 24 != 3:
        raise unreadable("its version number was overwritten", None)
    version = version_text(number)
    name = f"3.{number >> 16 & 0xFF}{'t' if free_threaded else ''}"
    if name not in known_builds() or number >> 4 & 0xF < _ABI_FROZEN_FROM:
        raise _unknown(f"Python {version}", version)
    return Build(name, version, runtime)


def _unknown(what: str, version: str | None = None) -> UnsupportedPython:
    oldest, *_, newest = (name for name in known_builds() if not name.endswith("t"))
    remedy = f"Run the job on a release of CPython {oldest} to {newest}, or see whether a newer segdbg knows it."
    return UnsupportedPython(f"segdbg cannot read the Python frames of {what}", remedy, version)

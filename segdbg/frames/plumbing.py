"""Tells the frames that only carry a crash from those that may have caused it."""

import re
from functools import lru_cache

from segdbg.frames import libraries, skip_lists
from segdbg.frames.origins import is_interpreter, is_python_api
from segdbg.model.facts import Facts, Frame
from segdbg.native.symbols.shorten import bare_name

_ALIAS_PREFIX = re.compile(r"^_*(?:GI_+)?(?:libc_)?")
_RUNTIME_LIBRARIES = (libraries.C_RUNTIME, libraries.CXX_RUNTIME, libraries.ALLOCATORS, libraries.CRASH_REPORTERS)
ENDINGS = (
    skip_lists.CHECK_FAILURES,
    skip_lists.TERMINATIONS,
    skip_lists.HEAP_COMPLAINTS,
    skip_lists.PYTHON_FATALITIES,
    skip_lists.OTHER_ENDINGS,
)
_RUNTIME_FUNCTIONS = (
    *ENDINGS,
    skip_lists.SIGNAL_TRAMPOLINES,
    skip_lists.ALLOCATION,
    skip_lists.COMPILER_RUNTIME,
    skip_lists.FOREIGN_CALLS,
)


@lru_cache(maxsize=8192)
def plain_name(function: str | None) -> str:
    """The name as the skip lists have it; empty for a nameless frame."""
    if not function or function == "<signal handler called>":
        return function or ""
    return _ALIAS_PREFIX.sub("", bare_name(function))


def is_named(frame: Frame, *lists: re.Pattern[str]) -> bool:
    name = plain_name(frame.function)
    return frame.kind == "native" and any(names.fullmatch(name) for names in lists)


def is_blank(frame: Frame) -> bool:
    return frame.function is None and frame.module is None


def is_runtime(frame: Frame) -> bool:
    """Whether it is libc, the C++ runtime, an allocator, or the logging, unwinding and signalling of a death."""
    if (frame.module is None or frame.inlined) and is_named(frame, skip_lists.C_LIBRARY):
        return True
    return libraries.belongs_to(frame.module, *_RUNTIME_LIBRARIES) or is_named(frame, *_RUNTIME_FUNCTIONS)


def is_foreign_call(frame: Frame) -> bool:
    """Whether it is the bridge by which ctypes or cffi lets Python call any C function."""
    if is_named(frame, skip_lists.FOREIGN_CALLS) or libraries.library_name(frame.module) == "libffi":
        return True
    # A stripped module may have libffi linked in.
    return frame.function is None and libraries.library_name(frame.module) == "_cffi_backend"


def is_plumbing(frame: Frame, facts: Facts) -> bool:
    if is_blank(frame) or is_runtime(frame) or is_foreign_call(frame):
        return True
    return is_interpreter(frame, facts) or (frame.inlined and is_python_api(frame.function))

"""Plumbing: frames that a crash passes through but that are seldom its cause, such as libc and the interpreter."""

from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named
from segdbg.frames.python_internals import is_inlined_api, is_interpreter
from segdbg.model.facts import Facts, Frame

_RUNTIME_LIBRARIES = (libraries.C_RUNTIME, libraries.CXX_RUNTIME, libraries.ALLOCATORS, libraries.CRASH_REPORTERS)
_RUNTIME_FUNCTIONS = (
    *functions.ENDINGS,
    functions.SIGNAL_TRAMPOLINES,
    functions.ALLOCATION,
    functions.COMPILER_RUNTIME,
    functions.FOREIGN_CALLS,
)


def is_blank(frame: Frame) -> bool:
    return frame.function is None and frame.module is None


def is_runtime(frame: Frame) -> bool:
    """Whether it is in libc, the C++ runtime or an allocator, or in code that aborts, unwinds or reports a crash."""
    if (frame.module is None or frame.inlined) and is_named(frame, functions.C_LIBRARY):
        return True
    return libraries.belongs_to(frame.module, *_RUNTIME_LIBRARIES) or is_named(frame, *_RUNTIME_FUNCTIONS)


def is_foreign_call(frame: Frame) -> bool:
    """Whether it is the bridge by which ctypes or cffi lets Python call any C function."""
    if is_named(frame, functions.FOREIGN_CALLS) or libraries.library_name(frame.module) == "libffi":
        return True
    # cffi's wheels have libffi linked in and stripped, so its frames there have no names.
    return frame.function is None and libraries.library_name(frame.module) == "_cffi_backend"


def is_plumbing(frame: Frame, facts: Facts) -> bool:
    if is_blank(frame) or is_runtime(frame) or is_foreign_call(frame):
        return True
    return is_interpreter(frame, facts) or is_inlined_api(frame)

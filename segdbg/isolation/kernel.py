"""Calls into the kernel that Python does not wrap."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES = 1, 36, 38


def call(function: str, *arguments: object) -> int:
    """A function of libc's that sets errno. Numbers are passed at full width, which the variadic ones need."""
    passed = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*(os.fsencode(each) if isinstance(each, str) else each for each in passed))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def set_for_process(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)

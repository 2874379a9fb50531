"""A look at a stopped tracee's memory in one system call, where opening /proc/PID/mem would cost too much."""

import ctypes

_PEEKDATA = 2

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long


def is_zero_at(tid: int, address: int) -> bool:
    """False if nothing is mapped there."""
    return bool(_ptrace(_PEEKDATA, tid, address, None) == 0)

"""The part of ptrace that is needed before a job starts. The rest, which knows the CPU, is in `ptrace.py`."""

import ctypes
import os

_SEIZE, CONT = 0x4206, 7
EXECED = 4 << 8 | 5
"""The stop after an exec: PTRACE_EVENT_EXEC and SIGTRAP."""
MARK_SYSCALLS, FOLLOW_THREADS, FOLLOW_CHILDREN, STOP_AT_EXEC, STOP_AT_EXIT = 0x1, 0x8, 0x2 | 0x4, 0x10, 0x40
FOLLOW_PROCESS = MARK_SYSCALLS | FOLLOW_THREADS | STOP_AT_EXEC | STOP_AT_EXIT
FOLLOW_TREE = FOLLOW_PROCESS | FOLLOW_CHILDREN

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
libc.ptrace.restype = ctypes.c_long


def seize(tid: int, options: int) -> None:
    request(_SEIZE, tid, options)


def request(kind: int, tid: int, data: int, address: int | None = None) -> None:
    if libc.ptrace(kind, tid, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))

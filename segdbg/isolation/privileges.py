"""Takes from a job what it could use to get past its sandbox."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from segdbg.isolation import kernel

# chown, dac_override, dac_read_search, fowner, fsetid, kill, setgid, setuid, net_bind_service, ipc_lock, sys_nice
_KEPT_BY_ROOT = sum(1 << number for number in (0, 1, 2, 3, 4, 5, 6, 7, 10, 14, 23))
_CAPABILITY_VERSION = 0x20080522
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _BENEATH, _SCOPE_SIGNALS = 1, 1, 2
_WRITE_FILE, _MAKE_AND_REMOVE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14


def drop() -> None:
    """Root keeps its way with files, but cannot mount, load modules or set the clock. Nothing setuid gains power."""
    kernel.set_for_process(kernel.SET_NO_NEW_PRIVILEGES, 1)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    kernel.call("capget", header, sets)
    kernel.call("capset", header, (ctypes.c_uint32 * 6)(*(each & _KEPT_BY_ROOT for each in sets[:3])))


def write_only_under(folders: Iterable[str]) -> None:
    """By Landlock, as a second line behind the gate. Its first version is not used, as it forbids moving files."""
    version = 0
    with suppress(OSError):
        version = kernel.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        return
    changes = _WRITE_FILE | _MAKE_AND_REMOVE | _MOVE | (_TRUNCATE if version >= 3 else 0)
    handled = struct.pack("QQQ", changes, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    rules = kernel.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        kernel.call("syscall", _ADD_RULE, rules, _BENEATH, struct.pack("=Qi", changes, descriptor), 0)
    kernel.call("syscall", _RESTRICT_SELF, rules, 0)

"""Takes a process into namespaces of its own, in which it is still its user."""

import fcntl
import os
import socket
import struct
from contextlib import suppress

from segdbg.isolation import kernel, mounts, outside
from segdbg.isolation.means import Means

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SET_FLAGS, _SET_ADDRESS, _SET_MASK, _UP = 0x8914, 0x8916, 0x891C, 1


def enter(means: Means) -> None:
    """Only the next child is in the new PID namespace."""
    user, group, addresses = os.geteuid(), os.getegid(), outside.own_addresses()
    flags = _MOUNTS | _IPC | (_PROCESSES if means.own_processes else 0) | (_NETWORK if means.own_network else 0)
    try:
        kernel.call("unshare", flags)  # in a user namespace, root would lose its way with other users' files
    except PermissionError:
        kernel.call("unshare", flags | _USERS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    mounts.stop_sharing()
    if means.own_network:
        _start_loopback(addresses)


def _start_loopback(addresses: list[str]) -> None:
    """It gets the machine's addresses too, since the workers of a job often find each other by the host's name."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        for index, address in enumerate(addresses):
            for request, value in ((_SET_ADDRESS, address), (_SET_MASK, "255.255.255.255")):
                with suppress(OSError):
                    alias = struct.pack("16sHH4s16x", b"lo:%d" % index, socket.AF_INET, 0, socket.inet_aton(value))
                    fcntl.ioctl(handle, request, alias)

"""The system calls that move many bytes, and that return a short count if the thread is woken half-way."""

import ctypes
import os
import stat

from segdbg.linux import proc
from segdbg.linux.seizing import libc
from segdbg.native.arch.cpu import SystemCall
from segdbg.native.memory import Memory, read_words

TRANSFERS = {"write", "writev", "sendto", "sendmsg", "sendfile", "read", "readv", "recvfrom", "recvmsg", "getrandom"}
_ONE_BUFFER_FORM = {"writev": "write", "readv": "read", "sendmsg": "sendto", "recvmsg": "recvfrom"}
_MSG_PEEK, _MSG_WAITALL = 0x2, 0x100
_MOST_BUFFERS = 1024  # IOV_MAX
_MEMORY_DEVICES = 1  # the major number of /dev/zero and /dev/urandom
_LONGEST_PROTOCOL = 64
_STREAM_PROTOCOLS = (b"TCP", b"MPTCP", b"UNIX-STREAM")


def rest_of(call: SystemCall, done: int, tid: int, memory: Memory) -> SystemCall | None:
    """A call that moves the next bytes after the first `done`. None if there are none, or a short count is normal.

    Of several buffers it covers only one, so that nothing in the process's memory need be changed.
    """
    if call.name not in TRANSFERS:
        return None
    first, second, third, fourth = call.arguments[:4]
    if call.name == "getrandom":
        return call._replace(arguments=(first + done, second - done, third)) if done < second else None
    if call.name == "sendfile":
        return call._replace(arguments=(first, second, third, fourth - done)) if done < fourth else None
    name, descriptor, flags, buffers = _ONE_BUFFER_FORM.get(call.name, call.name), first, fourth, [(second, third)]
    if call.name in ("sendmsg", "recvmsg"):
        # A msghdr begins with the address and its length, the buffers and their count, and the control buffer.
        header = read_words(memory, second, 5)
        if len(header) < 5 or (call.name == "recvmsg" and header[4]):
            return None  # descriptors that came with the rest would be lost
        flags, buffers = third, _buffers(memory, *header[2:4])
    elif name != call.name:
        buffers = _buffers(memory, second, third)
    if name == "read" and not _is_endless_device(tid, descriptor):
        return None
    if name == "recvfrom" and not (flags & (_MSG_WAITALL | _MSG_PEEK) == _MSG_WAITALL and _is_stream(tid, descriptor)):
        return None
    for address, size in buffers:
        if done < size:
            return SystemCall(name, (descriptor, address + done, size - done, flags, 0, 0), 0)
        done -= size
    return None


def _buffers(memory: Memory, vector: int, count: int) -> list[tuple[int, int]]:
    words = read_words(memory, vector, 2 * min(count, _MOST_BUFFERS))
    return list(zip(words[::2], words[1::2], strict=False))


def _is_endless_device(tid: int, descriptor: int) -> bool:
    found = os.stat(f"/proc/{tid}/fd/{descriptor}")
    return stat.S_ISCHR(found.st_mode) and os.major(found.st_rdev) == _MEMORY_DEVICES


def _is_stream(tid: int, descriptor: int) -> bool:
    """On any other socket, reading on would swallow the next message."""
    path = f"/proc/{tid}/fd/{descriptor}"
    # libc's, because a Python that is built for musl has no os.getxattr.
    name = ctypes.create_string_buffer(_LONGEST_PROTOCOL)
    libc.getxattr(os.fsencode(path), b"system.sockprotoname", name, ctypes.c_size_t(len(name)))
    protocol = name.value
    if protocol.startswith(_STREAM_PROTOCOLS):
        return True
    # Before Linux 5.15 every Unix socket has one name. The table's fifth column is its type, and the seventh its inode.
    rows = map(bytes.split, proc.read(tid, "net/unix").splitlines() if protocol == b"UNIX" else [])
    return [b"0001", b"%d" % os.stat(path).st_ino] in (row[4:7:2] for row in rows)

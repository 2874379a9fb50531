"""A file for another process to open, with no disk behind it."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def memory_descriptor(name: str) -> int:
    """-1 if none can be made."""
    # libc's, because conda's Pythons are built without os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    return int(create(name.encode(), _CLOSE_ON_EXEC)) if create else -1


def memory_file(pieces: dict[int, bytes], size: int = 0) -> str | None:
    """`pieces` go at their offsets. The path is good for as long as this process lives."""
    descriptor = memory_descriptor("segdbg")
    try:
        os.ftruncate(descriptor, size)
        for offset, piece in pieces.items():
            os.pwrite(descriptor, piece, offset)
    except OSError:
        return None
    return f"/proc/{os.getpid()}/fd/{descriptor}"

"""A file for gdb to open, with no disk behind it."""

import os


def memory_file(pieces: dict[int, bytes], size: int = 0) -> str | None:
    """`pieces` go at their offsets. The path is good for as long as this process lives."""
    try:
        descriptor = os.memfd_create("image")
        os.ftruncate(descriptor, size)
        for offset, piece in pieces.items():
            os.pwrite(descriptor, piece, offset)
    except OSError:
        return None
    return f"/proc/{os.getpid()}/fd/{descriptor}"

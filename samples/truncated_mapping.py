"""A file is rewritten, shorter, while it is mapped."""

import mmap
import tempfile


def checksum(index):
    return sum(index[:])


with tempfile.TemporaryFile() as file:
    file.truncate(100_000)
    index = mmap.mmap(file.fileno(), 0)
    file.truncate(100)
    checksum(index)

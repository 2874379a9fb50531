"""A small value that forked processes share. It needs no disk, which may be full."""

import fcntl
import marshal
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segdbg.model.light_typing import Any

_CAPACITY = 4 << 20


class SharedValue:
    """Holds anything that `marshal` takes, and starts as None."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _CAPACITY)
        reader, self.descriptor = os.pipe()  # any open file can be locked
        os.close(reader)
        self.set(None)

    def get(self) -> Any:
        return marshal.loads(self._memory)

    def set(self, value: Any) -> None:
        data = marshal.dumps(value)
        self._memory[: len(data)] = data

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel frees this kind of lock if its holder dies."""
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)


class ValueInFile(SharedValue):
    """For processes that are no forks of one segdbg."""

    def __init__(self, path: os.PathLike[str]) -> None:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def get(self) -> Any:
        with suppress(EOFError, ValueError, TypeError):  # it is new, or a full disk has cut it short
            return marshal.loads(os.pread(self.descriptor, _CAPACITY, 0))

    def set(self, value: Any) -> None:
        with suppress(OSError):
            os.pwrite(self.descriptor, marshal.dumps(value), 0)

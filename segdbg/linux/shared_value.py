"""A small value that forked processes share. It needs no disk, which may be full."""

import fcntl
import marshal
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_CAPACITY = 4 << 20


class SharedValue:
    """Holds anything that `marshal` takes, and starts as None."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _CAPACITY)
        reader, self._lock = os.pipe()  # any open file can be locked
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
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        self._memory.close()
        os.close(self._lock)

"""A live process's memory."""

import os
from contextlib import suppress

from segdbg.errors import UnreadableMemory


class ProcessMemory:
    """Open it in the tracer: permission is checked only then, so a forked worker can read it under Yama too."""

    refusal: OSError | None = None

    def __init__(self, tid: int) -> None:
        try:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDONLY)
        except OSError as error:
            self._descriptor, self.refusal = -1, error

    @classmethod
    def already_open(cls, descriptor: int) -> "ProcessMemory":
        """From a process that has opened its own."""
        memory = cls.__new__(cls)
        memory._descriptor = descriptor
        return memory

    def read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            data = os.pread(self._descriptor, size, address)
            if len(data) == size:
                return data
        raise UnreadableMemory(address)

    def close(self) -> None:
        if self.refusal is None:
            os.close(self._descriptor)

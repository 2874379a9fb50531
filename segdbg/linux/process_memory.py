"""A live process's memory."""

import os
from contextlib import suppress

from segdbg.errors import UnreadableMemory


class ProcessMemory:
    """Open it in the tracer: permission is checked only then, so a forked worker can read it under Yama too."""

    def __init__(self, tid: int) -> None:
        self.refusal: OSError | None = None
        try:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDONLY)
        except OSError as error:
            self._descriptor, self.refusal = -1, error

    def read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            data = os.pread(self._descriptor, size, address)
            if len(data) == size:
                return data
        raise UnreadableMemory(address)

    def close(self) -> None:
        if self.refusal is None:
            os.close(self._descriptor)

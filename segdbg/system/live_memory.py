"""A live process's memory."""

import os
from contextlib import suppress

from segdbg.errors import UnreadableMemory
from segdbg.model.memory import PAGE, Memory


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


class CachedMemory:
    """Keeps every page that it reads. What was read while a process stood still can so be read after it runs on."""

    def __init__(self, source: Memory) -> None:
        self._source = source
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes:
        first, skip = divmod(address, PAGE)
        if skip + size <= PAGE:
            return self._page(first)[skip : skip + size]
        last = (address + size - 1) // PAGE
        return b"".join(map(self._page, range(first, last + 1)))[skip : skip + size]

    def _page(self, number: int) -> bytes:
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = self._source.read(number * PAGE, PAGE)
        return page

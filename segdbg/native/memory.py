"""The one view of a target's memory: a live process, a core, or bytes recorded for a test."""

import struct
from typing import NamedTuple, Protocol

from segdbg.errors import UnreadableMemory
from segdbg.native.arch.sizes import SMALLEST_PAGE, WORD


class Region(NamedTuple):
    """One mapping of the address space."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str
    """Empty for anonymous memory."""


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes, or `UnreadableMemory`, whatever the address."""


def page_start(address: int, page_size: int) -> int:
    return address // page_size * page_size


def read_word(memory: Memory, address: int) -> int:
    return int.from_bytes(memory.read(address, WORD), "little")


def read_available(memory: Memory, address: int, size: int) -> bytes:
    """Up to `size` bytes, ending at the first page that cannot be read."""
    try:
        return memory.read(address, size)
    except UnreadableMemory:
        pass
    data = bytearray()
    try:
        while len(data) < size:
            position = address + len(data)
            data += memory.read(position, min(SMALLEST_PAGE - position % SMALLEST_PAGE, size - len(data)))
    except UnreadableMemory:
        pass
    return bytes(data)


def read_words(memory: Memory, address: int, count: int) -> tuple[int, ...]:
    """Up to `count` words, ending where memory does."""
    data = read_available(memory, address, count * WORD)
    return struct.unpack_from(f"<{len(data) // WORD}Q", data)


def read_c_string(memory: Memory, address: int, limit: int = SMALLEST_PAGE) -> str:
    """The text up to a NUL, `limit` bytes or the end of memory."""
    return read_available(memory, address, limit).partition(b"\0")[0].decode("utf-8", "replace")


class CachedMemory:
    """Keeps every page that it reads, so what was read from a stopped process is still there once it runs again."""

    def __init__(self, source: Memory) -> None:
        self._source = source
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes:
        first, skip = divmod(address, SMALLEST_PAGE)
        if skip + size <= SMALLEST_PAGE:
            return self._page(first)[skip : skip + size]
        last = (address + size - 1) // SMALLEST_PAGE
        return b"".join(map(self._page, range(first, last + 1)))[skip : skip + size]

    def _page(self, number: int) -> bytes:
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = self._source.read(number * SMALLEST_PAGE, SMALLEST_PAGE)
        return page

"""The one view of a target's memory: a live process, a core, or bytes recorded for a test."""

import struct
from contextlib import suppress
from functools import cache

from segdbg.errors import UnreadableMemory
from segdbg.model.light_typing import NamedTuple, Protocol

WORD = 8
"""The bytes of an address. Every CPU whose memory segdbg reads is 64-bit and little-endian."""
ADDRESS_SPACE = 1 << 8 * WORD
SMALLEST_PAGE = 4096
"""An aligned block of this size is readable either in full or not at all. The real size may be larger."""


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
    with suppress(UnreadableMemory):
        return memory.read(address, size)
    data = bytearray()
    with suppress(UnreadableMemory):
        while len(data) < size:
            position = address + len(data)
            data += memory.read(position, min(SMALLEST_PAGE - position % SMALLEST_PAGE, size - len(data)))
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

    def __init__(self, source: Memory, address_mask: int = -1) -> None:
        self.source, self._address_mask = source, address_mask
        self._page = cache(lambda number: source.read(number * SMALLEST_PAGE, SMALLEST_PAGE))

    def read(self, address: int, size: int) -> bytes:
        address &= self._address_mask
        first, skip = divmod(address, SMALLEST_PAGE)
        if skip + size <= SMALLEST_PAGE:
            return self._page(first)[skip : skip + size]
        last = (address + size - 1) // SMALLEST_PAGE
        return b"".join(map(self._page, range(first, last + 1)))[skip : skip + size]

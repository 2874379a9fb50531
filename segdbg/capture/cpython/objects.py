"""Built-in objects, decoded from memory that may be corrupt."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from segdbg.capture.cpython.builds.layout import ABSENT, Layout
from segdbg.errors import UnreadableMemory
from segdbg.native.memory import ADDRESS_SPACE, WORD, Memory, read_c_string

MAX_ENTRIES = 100_000
"""How many slots of a dict or set are searched."""

_MAX_LENGTH = 1 << 40  # A greater length can only be damage.
_MAX_TYPE_NAME = 200
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_STR_SUBCLASS = 1 << 28  # Py_TPFLAGS_UNICODE_SUBCLASS
_CHARACTER_WIDTHS = (1, 2, 4)
_GENERAL_KEYS = 0  # DICT_KEYS_GENERAL
_DELETED_FROM_SET = ADDRESS_SPACE - 1  # A deleted member has the hash -1.
_BATCH = 32  # rows of a table in one read


class Corrupt(Exception):
    """What is at an address is not what should be there."""


DAMAGE = (UnreadableMemory, Corrupt)
"""All that decoding raises."""


class Type(NamedTuple):
    name: str
    flags: int

    @property
    def builtin(self) -> str | None:
        """Its name, unless it is a class, which could call itself anything."""
        return None if self.flags & _HEAP_TYPE else self.name


class Objects:
    """Types are told by name, since a symbol such as PyCode_Type is elsewhere in a program that embeds Python."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.memory = memory
        self.layout = layout
        self.type_at = cache(self._read_type)

    def word(self, address: int) -> int:
        return int.from_bytes(self.memory.read(address, WORD), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.memory.read(address, count * WORD)) if count else ()

    def signed(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.memory.read(address, size), "little", signed=True)

    def length(self, address: int) -> int:
        length = self.word(address)
        if length > _MAX_LENGTH:
            raise Corrupt
        return length

    def type_of(self, address: int) -> Type:
        return self.type_at(self.word(address + self.layout.object_type))

    def _read_type(self, address: int) -> Type:
        name = read_c_string(self.memory, self.word(address + self.layout.type_name), _MAX_TYPE_NAME)
        if not name or not name.isprintable():
            raise Corrupt
        return Type(name, self.word(address + self.layout.type_flags))

    def linked(self, address: int, next_offset: int, limit: int, end: int = 0) -> list[int]:
        """The nodes of a linked list, up to `end`, a loop or damage."""
        following: dict[int, int] = {}
        with suppress(*DAMAGE):
            while address != end and address not in following and len(following) < limit:
                following[address] = self.word(address + next_offset)
                address = following[address]
        return list(following)

    def expect(self, address: int, *builtins: str) -> str:
        """Which of these types the object has."""
        name = self.type_of(address).builtin
        if name is None or name not in builtins:
            raise Corrupt
        return name

    def size(self, address: int) -> int:
        """The length of a tuple, a list or bytes."""
        return self.length(address + self.layout.object_size)

    def is_text(self, address: int) -> bool:
        return bool(self.type_of(address).flags & _STR_SUBCLASS)

    def text(self, address: int, limit: int) -> str:
        """The first `limit` characters of a str or of a subclass's instance. It may hold lone surrogates."""
        layout = self.layout
        state = self.signed(address + layout.str_state)
        width = state >> layout.str_kind_bit & 0b111  # `kind` has three bits
        if not self.is_text(address) or width not in _CHARACTER_WIDTHS:
            raise Corrupt
        if not state >> layout.str_compact_bit & 1:
            start = self.word(address + layout.str_data_pointer)
        elif state >> layout.str_ascii_bit & 1:
            start = address + layout.str_ascii_data
        else:
            start = address + layout.str_compact_data
        count = min(self.length(address + layout.str_length), limit)
        data = self.memory.read(start, count * width) if count else b""
        if width == 1:
            return data.decode("latin-1")
        try:
            return "".join(map(chr, memoryview(data).cast("H" if width == 2 else "I")))
        except (ValueError, OverflowError):
            raise Corrupt from None

    def data(self, address: int, limit: int) -> bytes:
        """The first `limit` bytes of a bytes object."""
        self.expect(address, "bytes")
        count = min(self.size(address), limit)
        return self.memory.read(address + self.layout.bytes_data, count) if count else b""

    def items(self, address: int, limit: int, start: int = 0) -> tuple[int, ...]:
        """Up to `limit` items of a tuple or a list."""
        if self.expect(address, "tuple", "list") == "tuple":
            first = address + self.layout.tuple_items
        else:
            first = self.word(address + self.layout.list_items)
        return self.words(first + start * WORD, max(0, min(self.size(address) - start, limit)))

    def members(self, address: int, limit: int = MAX_ENTRIES) -> Iterator[int]:
        """The members in the first `limit` slots of a set or a frozenset."""
        count = min(self.length(address + self.layout.set_mask) + 1, limit)
        for member, hashed in self._rows(self.word(address + self.layout.set_table), count, width=2):
            if member and hashed != _DELETED_FROM_SET:
                yield member

    def entries(self, address: int, limit: int = MAX_ENTRIES) -> Iterator[tuple[int, int]]:
        """The keys and values in the first `limit` slots of a dict."""
        layout = self.layout
        self.expect(address, "dict")
        return self.entries_of(self.word(address + layout.dict_keys), self.word(address + layout.dict_values), limit)

    def entries_of(self, keys: int, split_values: int, limit: int = MAX_ENTRIES) -> Iterator[tuple[int, int]]:
        """An instance shares its keys with the class, and keeps its values apart. A plain dict has 0 for those."""
        layout = self.layout
        has_hashes = layout.keys_kind == ABSENT or self.signed(keys + layout.keys_kind, 1) == _GENERAL_KEYS
        count = min(self.length(keys + layout.keys_count), limit)
        rows = self._rows(keys + layout.keys_indices + self._index_size(keys), count, width=3 if has_hashes else 2)
        for position, (*_, key, value) in enumerate(rows):
            if split_values:
                value = self.word(split_values + layout.values_items + position * WORD)
            if key and value:
                yield key, value

    def find(self, address: int, name: str) -> int | None:
        """A dict's value for the key `name`."""
        length_at = self.layout.str_length
        for key, value in self.entries(address):
            if self.is_text(key) and self.word(key + length_at) == len(name) and self.text(key, len(name)) == name:
                return value
        return None

    def _index_size(self, keys: int) -> int:
        if self.layout.keys_size == ABSENT:
            # The mask keeps a damaged exponent in range.
            return 1 << (self.signed(keys + self.layout.keys_log2_index_bytes, 1) & 0x3F)
        slots = self.length(keys + self.layout.keys_size)
        return slots * next((width for width in (1, 2, 4) if slots < 1 << 8 * width), 8)

    def _rows(self, address: int, count: int, width: int) -> Iterator[tuple[int, ...]]:
        """A table of `count` rows of `width` words, read only as far as it is used."""
        for first in range(0, count, _BATCH):
            data = self.memory.read(address + first * width * WORD, min(_BATCH, count - first) * width * WORD)
            yield from struct.iter_unpack(f"<{width}Q", data)

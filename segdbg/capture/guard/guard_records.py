"""The guard's records, as preload/guard/guard.h lays them out."""

import struct
from enum import IntEnum, IntFlag
from typing import NamedTuple

from segdbg.capture.cpython.line_tables import line_at
from segdbg.capture.cpython.stack.frame_groups import FrameGroup
from segdbg.capture.target import Target
from segdbg.frames.libraries import GUARD, belongs_to
from segdbg.model.facts import Frame
from segdbg.model.printable import storable
from segdbg.native.memory import WORD, Memory, read_word, read_words

_FORMAT = 2
_GUARD, _CHUNK, _BLOCK = struct.Struct("<4I5Q2I3Q"), struct.Struct("<4Q2I64x"), struct.Struct("<2Q8x4IB2xBIQI4x")
_STACK, _CODE = struct.Struct("<4x2H"), struct.Struct("<i4x5I4x")
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the width of a character
_END_OF_RUN, _MORE_FRAMES = 0, (1 << 64) - 1
# See poison_of() in preload/guard/blocks.c.
_POISON, _CHUNK_SHIFT, _SLOT_SHIFT = 0xFFFFC00000000000, 31, 12


class State(IntEnum):
    UNUSED, LIVE, FREED = range(3)


class Shortfall(IntFlag):
    OUT_OF_PAGES, OUT_OF_STACKS, UNCHECKED_BLOCKS, TURNED_OFF, IMPORTS_POOLED, COMMON_POOLED = 1, 2, 4, 8, 16, 32
    LIMITED_LATER = 64


class Header(NamedTuple):
    format: int
    shortfalls: int
    covers_python: int
    python_minor: int
    chunks: int
    chunk_count: int
    mappings: int
    mapping_count: int
    depot: int
    misuse: int
    misuse_tid: int
    misused_address: int
    misused_block: int
    ledger: int


class Chunk(NamedTuple):
    base: int
    length: int
    slot_size: int
    blocks: int
    used: int
    is_paged: int


class Block(NamedTuple):
    address: int
    size: int
    made_stack: int
    made_tid: int
    freed_stack: int
    freed_tid: int
    state: int
    object_offset: int
    account: int
    type: int
    """Of the Python object in it, once that is freed."""
    birth: int

    @property
    def object(self) -> int:
        return self.address + self.object_offset

    def distance_to(self, address: int) -> int:
        """0 inside it."""
        return max(self.address - address, address - (self.address + self.size - 1), 0)


class Records:
    def __init__(self, memory: Memory, header: Header) -> None:
        self._memory, self.header = memory, header

    @classmethod
    def of(cls, target: Target) -> "Records | None":
        """None unless this version of the guard is in the process."""
        guards = [image for image in target.libraries.images if belongs_to(image.path, GUARD)]
        address = target.libraries.address_of("segdbg_guard", guards)
        header = address and Header(*_GUARD.unpack(target.memory.read(address, _GUARD.size)))
        return cls(target.memory, header) if header and header.format == _FORMAT else None

    def block(self, record: int) -> Block:
        return Block(*_BLOCK.unpack(self._memory.read(record, _BLOCK.size)))

    def blocks_around(self, address: int) -> list[Block]:
        """That of the slot which holds the address, and those of the slots on either side."""
        chunks = map(self._chunk, range(1, self.header.chunk_count + 1))
        chunk = next((chunk for chunk in chunks if 0 <= address - chunk.base < chunk.length), None)
        if chunk is None:
            return []
        slot = (address - chunk.base) // chunk.slot_size
        blocks = (self._block_in(chunk, each) for each in (slot, slot - 1, slot + 1))
        return [block for block in blocks if block and block.state != State.UNUSED]

    def unmapped_at(self, address: int) -> Block | None:
        first, count = self.header.mappings, self.header.mapping_count
        mappings = (self.block(first + index * _BLOCK.size) for index in range(count))
        return next((each for each in mappings if each.state == State.FREED and not each.distance_to(address)), None)

    def source_of_poison(self, pointer: int) -> Block | None:
        """The freed block from which this pointer was read."""
        number, rest = divmod(pointer - _POISON, 1 << _CHUNK_SHIFT)
        if not 1 <= number <= self.header.chunk_count or (chunk := self._chunk(number)).is_paged:
            return None
        block = self._block_in(chunk, rest >> _SLOT_SHIFT)
        return block if block and block.state == State.FREED else None

    def was_used_as_object(self, block: Block, address: int | None, pointers: list[int]) -> bool:
        """Whether the count or the type of the freed object was used. See poison_at() in preload/guard/blocks.c."""
        if not block.type or block.state != State.FREED:
            return False
        if address is not None:
            return 0 <= address - block.object < 2 * WORD
        count, type_poison = read_words(self._memory, block.object, 2)
        return count != 1 or type_poison in pointers

    def innermost_address(self, position: int) -> int:
        """Of a stack."""
        return read_word(self._memory, self.header.depot + (position + 1) * WORD)

    def stack(self, position: int) -> tuple[list[int], list[FrameGroup]]:
        """Its return addresses, and its Python frames by the run of the eval loop that they were in."""
        start = self.header.depot + position * WORD
        native_count, python_count = _STACK.unpack(self._memory.read(start, _STACK.size))
        words = read_words(self._memory, start + WORD, native_count + python_count)
        runs: list[list[Frame]] = [[]]
        for word in words[native_count:]:
            if word == _END_OF_RUN:
                runs.append([])
            elif word == _MORE_FRAMES:
                runs[-1].append(Frame(kind="gap", note="outer Python frames were not recorded"))
            else:
                runs[-1].append(self._python_frame(*struct.unpack("<iI", word.to_bytes(WORD, "little"))))
        return list(words[:native_count]), [FrameGroup(None, frames) for frames in (runs if runs[-1] else runs[:-1])]

    def _chunk(self, number: int) -> Chunk:
        return Chunk(*_CHUNK.unpack(self._memory.read(self.header.chunks + number * _CHUNK.size, _CHUNK.size)))

    def _block_in(self, chunk: Chunk, slot: int) -> Block | None:
        return self.block(chunk.blocks + slot * _BLOCK.size) if 0 <= slot < chunk.used else None

    def _python_frame(self, offset: int, code: int) -> Frame:
        start = self.header.depot + (code + 1) * WORD
        first_line, name_size, name_width, file_size, file_width, table_size = _CODE.unpack(
            self._memory.read(start, _CODE.size)
        )
        data = self._memory.read(start + _CODE.size, name_size + file_size + table_size)
        return Frame(
            kind="python",
            function=_text(data[:name_size], name_width),
            file=_text(data[name_size:][:file_size], file_width),
            line=line_at(self.header.python_minor, data[name_size + file_size :], first_line, offset),
        )


def _text(data: bytes, width: int) -> str | None:
    return storable(data.decode(_ENCODINGS[width], "surrogatepass")) if data else None

"""What segdbg needs from an ELF file, without ever walking its symbol table."""

import bisect
import os
import struct
from functools import cached_property
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection
from elftools.elf.sections import Section

UNREADABLE = (OSError, ELFError)
"""What opening or reading a missing, foreign or damaged file raises."""

# Version 1 with 4-byte entries relative to the table: what every linker writes.
_USUAL_UNWIND_INDEX = bytes([1, 0x1B, 0x03, 0x3B])


class Symbol(NamedTuple):
    address: int
    size: int


class ElfFile:
    """An open ELF file. Addresses are the file's own, before it is loaded."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stream = open(path, "rb")  # noqa: SIM115 - read lazily until close()
        try:
            self.parsed = ELFFile(self._stream)
        except ELFError:
            self._stream.close()
            raise

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> "ElfFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def sections(self) -> list[Section]:
        """pyelftools parses the hash table again at each look-up of its own, which takes 40 ms for libtorch."""
        return list(self.parsed.iter_sections())

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def build_id(self) -> str | None:
        # A separate debug file keeps its notes as sections; a file without section headers, as segments.
        holders: list[Any] = [section for section in self.sections if section["sh_type"] == "SHT_NOTE"]
        holders = holders or [*self.parsed.iter_segments("PT_NOTE")]
        notes = (note for holder in holders for note in holder.iter_notes())
        return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), None)

    def exported(self, name: str) -> Symbol | None:
        """The dynamic symbol `name`, if this file defines it."""
        found = self._hash_table.get_symbol(name) if self._hash_table else None
        if found is None or found["st_shndx"] == "SHN_UNDEF":
            return None
        return Symbol(found["st_value"], found["st_size"])

    def function_at(self, address: int) -> range | None:
        """The extent of the function around `address` by the unwind table, which stripping leaves in place."""
        base, offset, entries = self._unwind_index
        starts = entries[::2]
        position = bisect.bisect_right(starts, address - base) - 1
        if position < 0:
            return None
        # An FDE holds its length, its CIE, its start and then its size.
        size = int.from_bytes(self.read(offset + entries[2 * position + 1] + 12, 4), "little")
        extent = range(base + starts[position], base + starts[position] + size)
        return extent if address in extent else None

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._stream.fileno(), size, offset)  # a forked stub shares the file's position

    @cached_property
    def _hash_table(self) -> GNUHashSection | ELFHashSection | None:
        table = self.section(".gnu.hash") or self.section(".hash")
        return table if isinstance(table, GNUHashSection | ELFHashSection) else None

    @cached_property
    def _unwind_index(self) -> tuple[int, int, memoryview]:
        """`.eh_frame_hdr`: its address, its file offset, and its sorted (function, FDE) pairs."""
        index = self.section(".eh_frame_hdr")
        data = index.data() if index else b""
        if index is None or data[:4] != _USUAL_UNWIND_INDEX:
            return 0, 0, memoryview(b"")
        (count,) = struct.unpack_from("<I", data, 8)
        return index["sh_addr"], index["sh_offset"], memoryview(data)[12 : 12 + 8 * count].cast("i")

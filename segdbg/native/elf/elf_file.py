"""Reads a little-endian ELF file, from a disk or a process's memory. Of a 32-bit one, only what `--symbols` needs.

Nothing here raises on bad input: what is missing, damaged or in another format reads as empty.

This is not pyelftools because a job stays frozen while its hundreds of libraries are read. pyelftools takes
milliseconds for each one's headers, and many seconds for a large symbol table. benchmarks/elf_reading.py compares them.
"""

import bisect
import os
import struct
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

# These are named as in elf.h.
PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_EXECINSTR, SHF_COMPRESSED = 0x4, 0x800
DT_NULL, DT_NEEDED, DT_STRTAB, DT_RPATH, DT_INIT_ARRAY, DT_RUNPATH = 0, 1, 5, 15, 25, 29
STB_LOCAL, STT_FUNC, STT_GNU_IFUNC = 0, 2, 10
NT_GNU_BUILD_ID = 3
PN_XNUM = SHN_XINDEX = 0xFFFF  # The real number is too large for the file header, and is in section 0.

FILE_HEADER = struct.Struct("<32xQQ8xH2xHH")  # the fields of Header
PROGRAM_HEADER = struct.Struct("<IIQQ8xQQ8x")  # the fields of Segment
SECTION_HEADER = struct.Struct("<IIQQQQII16x")  # the fields of Section, with an index for the name
SYMBOL = struct.Struct("<IBxHQQ")  # st_name, st_info, st_shndx, st_value, st_size
_FILE_HEADER_32, _SECTION_HEADER_32, _SYMBOL_32 = map(struct.Struct, ("<32xI12xHH", "<8I8x", "<IIIBxH"))
_NOTE_HEADER = struct.Struct("<III")  # n_namesz, n_descsz, n_type
_DYNAMIC_ENTRY = struct.Struct("<qQ")  # d_tag, d_val
_UNWIND_INDEX_HEADER = struct.Struct("<4s4xI")  # the version and encodings, and the number of entries
_UNWIND_ENTRY = struct.Struct("<IIiI")  # an FDE: its length, its CIE, and its function's relative start and size

_MAGIC_32, _MAGIC_64 = b"\x7fELF\x01\x01", b"\x7fELF\x02\x01"  # little-endian
_USUAL_UNWIND_INDEX = bytes([1, 0x1B, 0x03, 0x3B])  # version 1 with 4-byte relative entries, as every linker writes
_MAX_HEADERS = 1 << 20  # These limits keep a damaged count or size from costing much time or memory.
_MAX_SECTION_NAME = 256
_USUAL_TEXT, _MAX_TEXT = 1 << 10, 1 << 16
_SYMBOL_BLOCK = 1 << 16  # bytes of code; few functions are longer


class Header(NamedTuple):
    e_phoff: int = 0
    e_shoff: int = 0
    e_phnum: int = 0
    e_shnum: int = 0
    e_shstrndx: int = 0


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int

    @property
    def permissions(self) -> str:
        """As /proc/PID/maps writes them."""
        letters = {"r": PF_R, "w": PF_W, "x": PF_X}
        return "".join(letter if self.flags & flag else "-" for letter, flag in letters.items()) + "p"


class Section(NamedTuple):
    name: str = ""
    kind: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0


class Symbol(NamedTuple):
    address: int
    size: int


class Elf:
    """Addresses are the file's own, before it is loaded."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        """`read` takes an offset in the file and a size, and returns as many of those bytes as there are."""
        self.read = read
        data = read(0, FILE_HEADER.size)
        magic = data[: len(_MAGIC_64)] if len(data) == FILE_HEADER.size else b""
        self.is_32_bit = magic == _MAGIC_32
        self.header = Header(*FILE_HEADER.unpack(data)) if magic == _MAGIC_64 else Header()
        if self.is_32_bit:
            offset, count, names = _FILE_HEADER_32.unpack_from(data)
            self.header = Header(e_shoff=offset, e_shnum=count, e_shstrndx=names)
        self._section_header = _SECTION_HEADER_32 if self.is_32_bit else SECTION_HEADER
        self._exported: dict[str, Symbol | None] = {}

    @cached_property
    def segments(self) -> list[Segment]:
        count = self._section_zero.info if self.header.e_phnum == PN_XNUM else self.header.e_phnum
        return list(map(Segment._make, self._table(PROGRAM_HEADER, self.header.e_phoff, count)))

    @cached_property
    def loads(self) -> list[Segment]:
        """The segments that are mapped into memory, lowest first."""
        return sorted((segment for segment in self.segments if segment.kind == PT_LOAD), key=lambda load: load.address)

    @cached_property
    def sections(self) -> list[Section]:
        rows = self._table(self._section_header, self.header.e_shoff, self.header.e_shnum or self._section_zero.size)
        index = self._section_zero.link if self.header.e_shstrndx == SHN_XINDEX else self.header.e_shstrndx
        names = self.contents(Section("", *rows[index][1:])) if index < len(rows) else b""
        return [Section(_text(names[name : name + _MAX_SECTION_NAME]), *rest) for name, *rest in rows]

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def contents(self, section: Section | None, limit: int | None = None, start: int = 0) -> bytes:
        """A section's bytes as they are stored, so perhaps compressed."""
        if section is None or section.kind == SHT_NOBITS or start >= section.size:
            return b""
        return self.read(section.offset + start, min(limit or section.size, section.size - start))

    @cached_property
    def build_id(self) -> str | None:
        # A separate debug file keeps its notes in sections. A file without section headers has only segments.
        places = [(each.offset, each.size) for each in self.sections if each.kind == SHT_NOTE]
        places = places or [(each.offset, each.file_size) for each in self.segments if each.kind == PT_NOTE]
        return build_id_in(self.read(offset, min(size, _MAX_TEXT)) for offset, size in places)

    def dynamic_strings(self, *tags: int) -> list[str]:
        """The text of the dynamic entries that have one of `tags`, such as DT_NEEDED."""
        strings = self.section(".dynstr")
        entries = dynamic_entries(self.contents(self.section(".dynamic"), _MAX_TEXT))
        return [self._string(strings, value) for tag, value in entries if tag in tags]

    def exported(self, name: str) -> Symbol | None:
        """The dynamic symbol `name`, if this file defines it."""
        if name not in self._exported:
            # The linker may store a name as the tail of a longer one, so any place where it ends a string counts.
            places = set(_occurrences(self.contents(self.section(".dynstr")), name.encode(errors="replace") + b"\0"))
            rows = _rows(SYMBOL, self.contents(self.section(".dynsym"))) if places else ()
            found = (Symbol(start, size) for place, _, section, start, size in rows if place in places and section)
            self._exported[name] = next(found, None)
        return self._exported[name]

    def function_names(self, wanted: Iterable[int]) -> dict[int, list[str]]:
        """For each address, the functions in the symbol table that hold it, public ones first. It takes one pass."""
        table = self.section(".symtab")
        if table is None or table.link >= len(self.sections):
            return {}
        addresses = sorted(wanted)
        found = defaultdict(list)
        rows: Iterable[tuple[Any, ...]]
        if self.is_32_bit:
            narrow = _rows(_SYMBOL_32, self.contents(table))
            rows = ((place, info, section, start, size) for place, start, size, info, section in narrow)
        else:
            rows = _symbols_near(addresses, self.contents(table))
        for place, info, section, start, size in rows:
            binding, kind = divmod(info, 16)  # four bits each
            inside = addresses[bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, start + size)]
            if inside and section and kind in (STT_FUNC, STT_GNU_IFUNC):
                name = self._string(self.sections[table.link], place).partition("@")[0]
                for address in inside:
                    found[address].append((binding == STB_LOCAL, len(name), name))
        return {address: [name for *_, name in sorted(names)] for address, names in found.items()}

    def function_at(self, address: int) -> range | None:
        """The extent of the function around `address` by the unwind table, which stripping leaves in place."""
        index, starts, entries = self._unwind_index
        position = bisect.bisect_right(starts, address - index.address) - 1
        if position < 0:
            return None
        start = index.address + starts[position]
        sizes = self._table(_UNWIND_ENTRY, index.offset + entries[position], 1)
        return next((range(start, start + size) for *_, size in sizes if address < start + size), None)

    @cached_property
    def _unwind_index(self) -> tuple[Section, Sequence[int], Sequence[int]]:
        """A section and, relative to it, where each function starts and where its unwind entry is."""
        index = self.section(".eh_frame_hdr")
        if index is None:  # musl-gcc links none
            entries = self.section(".eh_frame") or Section()
            found = sorted(_unwind_entries(self.contents(entries)))
            return entries, [start for start, _ in found], [position for _, position in found]
        data = self.contents(index)
        encodings, count = next(_rows(_UNWIND_INDEX_HEADER, data), (b"", 0))
        size = count * struct.calcsize("ii")
        table = data[_UNWIND_INDEX_HEADER.size :][:size]
        pairs = memoryview(table if encodings == _USUAL_UNWIND_INDEX and len(table) == size else b"").cast("i")
        return index, pairs[::2], pairs[1::2]

    @cached_property
    def _section_zero(self) -> Section:
        rows = self._table(self._section_header, self.header.e_shoff, 1)
        return Section("", *rows[0][1:]) if rows else Section()

    def _string(self, strings: Section | None, start: int) -> str:
        data = self.contents(strings, _USUAL_TEXT, start)
        return _text(data if b"\0" in data else self.contents(strings, _MAX_TEXT, start))

    def _table(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[Any, ...]]:
        """All of a table's rows, or none."""
        data = self.read(offset, count * layout.size) if offset > 0 and count <= _MAX_HEADERS else b""
        return list(layout.iter_unpack(data)) if len(data) == count * layout.size else []


class ElfFile(Elf):
    """A file on disk, kept open until `close`. Only opening it can raise."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stream = open(path, "rb")  # noqa: SIM115 - it is read lazily
        self.size = os.fstat(self._stream.fileno()).st_size
        super().__init__(self._read)

    def close(self) -> None:
        self._stream.close()

    def _read(self, offset: int, size: int) -> bytes:
        # It uses pread because the forked gdb stub shares the file's position.
        try:
            return os.pread(self._stream.fileno(), max(0, min(size, self.size - offset)), offset)
        except (OSError, OverflowError):
            return b""


def notes_in(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Each whole note's owner, type and contents. A type means something only together with its owner."""
    position = 0
    while (owner := position + _NOTE_HEADER.size) <= len(data):
        owner_size, size, kind = _NOTE_HEADER.unpack_from(data, position)
        start = owner + owner_size + -owner_size % 4  # The owner and the contents are padded to 4 bytes.
        if start + size > len(data):
            return
        yield data[owner : owner + owner_size].rstrip(b"\0"), kind, data[start : start + size]
        position = start + size + -size % 4


def build_id_in(blocks: Iterable[bytes]) -> str | None:
    """From blocks of notes. A SystemTap probe's note has the same type, and comes first after patchelf."""
    notes = (note for block in blocks for note in notes_in(block))
    return next((data.hex() for owner, kind, data in notes if (owner, kind) == (b"GNU", NT_GNU_BUILD_ID)), None)


def dynamic_entries(data: bytes) -> Iterator[tuple[int, int]]:
    """Each tag and value of a dynamic section."""
    return takewhile(lambda entry: entry[0] != DT_NULL, _rows(_DYNAMIC_ENTRY, data))


def _symbols_near(addresses: list[int], table: bytes) -> Iterator[tuple[Any, ...]]:
    """Those that may hold one of the addresses. A loop in Python over libtorch's half a million would take 0.2 s.

    A function no longer than a block can hold an address only if it starts in that block or the one before. Bits 16 to
    31 of a symbol's value tell its block, and those of its size whether it is longer.
    """
    count = len(table) // SYMBOL.size
    columns = {offset: table[offset : count * SYMBOL.size : SYMBOL.size] for offset in (10, 11, 18, 19)}

    def having(offset: int, wanted: Container[int]) -> int:
        """A number with a byte for each symbol, which is 1 if the symbol has a wanted byte at `offset`."""
        return int.from_bytes(columns[offset].translate(bytes(byte in wanted for byte in range(256))), "little")

    blocks = {divmod((address // _SYMBOL_BLOCK - before) & 0xFFFF, 256) for address in addresses for before in (0, 1)}
    near = having(18, range(1, 256)) | having(19, range(1, 256))
    for wanted_high in {high for high, _ in blocks}:
        near |= having(11, [wanted_high]) & having(10, {low for high, low in blocks if high == wanted_high})
    indexes = _occurrences(near.to_bytes(count, "little"), b"\1")
    return (SYMBOL.unpack_from(table, index * SYMBOL.size) for index in indexes)


def _unwind_entries(data: bytes) -> Iterator[tuple[int, int]]:
    """The start of each function in `.eh_frame`, and the position of its entry."""
    position = 0
    while position + _UNWIND_ENTRY.size <= len(data):
        length, common, start, _ = _UNWIND_ENTRY.unpack_from(data, position)
        if length and common:
            yield position + 8 + start, position  # the start counts from its own field
        position += 4 + length


def _rows(layout: struct.Struct, data: bytes) -> Iterator[tuple[Any, ...]]:
    return layout.iter_unpack(memoryview(data)[: len(data) - len(data) % layout.size])


def _occurrences(data: bytes, wanted: bytes) -> Iterator[int]:
    position = -1
    while (position := data.find(wanted, position + 1)) >= 0:
        yield position


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode("utf-8", "replace")

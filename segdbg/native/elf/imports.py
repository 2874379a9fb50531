"""What a library takes from others: the libraries that it needs, and the symbol behind each slot of its GOT."""

import posixpath
import struct
from collections.abc import Iterator
from typing import NamedTuple

from segdbg.native.elf.elf_file import DT_NEEDED, DT_RPATH, DT_RUNPATH, SYMBOL, Elf

_PT_INTERP, _DT_SONAME, _STB_WEAK = 3, 14, 2
_RELOCATION = struct.Struct("<Q4xI8x")  # r_offset, and the symbol's index from r_info
_RELOCATIONS = (".rela.plt", ".rela.dyn")
_LONGEST_NAME = 1 << 14


class Import(NamedTuple):
    name: str
    is_inline: bool
    """Whether the library has a weak copy of its own, as each user of a C++ template or inline function does."""


def needed(file: Elf) -> list[str]:
    return file.dynamic_strings(DT_NEEDED)


def loader(file: Elf) -> str | None:
    """The dynamic loader that a program asks for."""
    paths = (
        file.read(each.offset, min(each.file_size, _LONGEST_NAME)) for each in file.segments if each.kind == _PT_INTERP
    )
    return next((path.rstrip(b"\0").decode(errors="replace") for path in paths), None)


def soname(file: Elf) -> str | None:
    return next(iter(file.dynamic_strings(_DT_SONAME)), None)


def bundled_folders(file: Elf, path: str) -> list[str]:
    """Where the library at `path` looks for the ones that came with it."""
    entries = ":".join(file.dynamic_strings(DT_RUNPATH, DT_RPATH)).replace("${ORIGIN}", "$ORIGIN").split(":")
    own = (entry.replace("$ORIGIN", posixpath.dirname(path)) for entry in entries if entry.startswith("$ORIGIN"))
    return [posixpath.normpath(folder) for folder in own]


def import_at(file: Elf, slot: int) -> Import | None:
    """The symbol whose address the dynamic loader writes to `slot`."""
    wanted = slot.to_bytes(8, "little")
    for section in _RELOCATIONS:
        table, position = file.contents(file.section(section)), -1
        while (position := table.find(wanted, position + 1, len(table) - _RELOCATION.size + len(wanted))) >= 0:
            if position % _RELOCATION.size == 0:
                return _symbol(file, _RELOCATION.unpack_from(table, position)[1])
    return None


def slots_of(file: Elf, name: str) -> list[int]:
    """Where the dynamic loader writes the address of a symbol: in the GOT, or in a vtable."""
    strings, wanted = file.contents(file.section(".dynstr")), name.encode(errors="replace") + b"\0"
    symbols = _whole_rows(SYMBOL, file.contents(file.section(".dynsym"))) if wanted in strings else ()
    indices = {index for index, (place, *_) in enumerate(symbols) if strings.startswith(wanted, place)}
    tables = (file.contents(file.section(section)) for section in _RELOCATIONS if indices)
    return [slot for table in tables for slot, index in _whole_rows(_RELOCATION, table) if index in indices]


def _whole_rows(row: struct.Struct, table: bytes) -> Iterator[tuple[int, ...]]:
    return row.iter_unpack(table[: len(table) - len(table) % row.size])


def _symbol(file: Elf, index: int) -> Import | None:
    row = file.contents(file.section(".dynsym"), SYMBOL.size, index * SYMBOL.size)
    if not index or len(row) != SYMBOL.size:
        return None
    place, info, section, _, _ = SYMBOL.unpack(row)
    name = file.contents(file.section(".dynstr"), _LONGEST_NAME, place).partition(b"\0")[0]
    return Import(name.decode(errors="replace"), is_inline=bool(section) and info >> 4 == _STB_WEAK)

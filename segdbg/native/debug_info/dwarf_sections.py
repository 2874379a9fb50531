"""Hands pyelftools a file's DWARF sections. By itself it cannot unpack zstd, and loads large ones that go unused."""

import io
import struct
import sys
import zlib

from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.elffile import ELFFile

from segdbg.native.elf.elf_file import (
    FILE_HEADER,
    SECTION_HEADER,
    SHF_COMPRESSED,
    SHT_PROGBITS,
    SHT_STRTAB,
    Elf,
    Section,
)

_NEEDED = ("info", "aranges", "abbrev", "str", "str_offsets", "line", "line_str", "addr", "ranges", "rnglists")
_COMPRESSION_HEADER = struct.Struct("<I20x")  # Elf64_Chdr, which starts with the method
_ELFCOMPRESS_ZSTD = 2
_GNU_HEADER_SIZE = 12  # A .zdebug section starts with "ZLIB" and its unpacked size.


def load_dwarf(file: Elf) -> DWARFInfo:
    """Writes the needed sections, unpacked, as an ELF file in memory, and has pyelftools read that."""
    copy = io.BytesIO()
    copy.seek(FILE_HEADER.size)
    names, table = b"\0", [bytes(SECTION_HEADER.size)]
    for name in _NEEDED:
        if section := file.section(f".debug_{name}") or file.section(f".zdebug_{name}"):
            offset, size = copy.tell(), copy.write(_unpacked(file, section))
            table.append(SECTION_HEADER.pack(len(names), SHT_PROGBITS, 0, 0, offset, size, 0, 0))
            names += f".debug_{name}\0".encode()
    table.append(SECTION_HEADER.pack(0, SHT_STRTAB, 0, 0, copy.tell(), copy.write(names), 0, 0))
    header = file.header._replace(e_phnum=0, e_shoff=copy.tell(), e_shnum=len(table), e_shstrndx=len(table) - 1)
    copy.writelines(table)
    copy.seek(0)
    copy.write(FILE_HEADER.pack(*header))
    with copy:
        return ELFFile(copy).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)


def _unpacked(file: Elf, section: Section) -> bytes:
    data = file.contents(section)
    if section.name.startswith(".zdebug"):
        return zlib.decompress(data[_GNU_HEADER_SIZE:])
    if not section.flags & SHF_COMPRESSED:
        return data
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    (method,) = _COMPRESSION_HEADER.unpack_from(data)
    packed = data[_COMPRESSION_HEADER.size :]
    return zstd.decompress(packed) if method == _ELFCOMPRESS_ZSTD else zlib.decompress(packed)

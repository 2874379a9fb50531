"""Hands pyelftools a file's DWARF sections. By itself it cannot unpack zstd, and loads large ones that go unused."""

import inspect
import io
import sys
import zlib
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from segdbg.native.elf.elf_file import SHF_COMPRESSED, Elf, Section

_NEEDED = ("info", "aranges", "abbrev", "str", "str_offsets", "line", "line_str", "addr", "ranges", "rnglists")
_COMPRESSION_HEADER_SIZE_32, _COMPRESSION_HEADER_SIZE_64 = 12, 24  # Elf_Chdr, which starts with the method
_ELFCOMPRESS_ZSTD = 2
_GNU_HEADER_SIZE = 12  # A .zdebug section starts with "ZLIB" and its unpacked size.


def load_dwarf(file: Elf) -> DWARFInfo:
    # Each section is a required argument, and releases of pyelftools add more.
    sections: dict[str, Any] = {name: None for name in inspect.signature(DWARFInfo).parameters if name != "config"}
    for name in _NEEDED:
        if section := file.section(f".debug_{name}") or file.section(f".zdebug_{name}"):
            data = _unpacked(file, section)
            sections[f"debug_{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), section.name, 0, len(data), 0)
    config = DwarfConfig(little_endian=True, machine_arch="", default_address_size=4 if file.is_32_bit else 8)
    return DWARFInfo(config, **sections)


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
    packed = data[_COMPRESSION_HEADER_SIZE_32 if file.is_32_bit else _COMPRESSION_HEADER_SIZE_64 :]
    return zstd.decompress(packed) if data[0] == _ELFCOMPRESS_ZSTD else zlib.decompress(packed)

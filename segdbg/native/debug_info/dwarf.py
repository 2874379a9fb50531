"""The functions and source lines at an address. Only the compile unit that holds it is decoded."""

import inspect
import io
import posixpath
import sys
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from elftools.common.utils import struct_parse
from elftools.dwarf.abbrevtable import AbbrevDecl, AbbrevTable
from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo
from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

from segdbg.native.debug_info.dwarf_scan import LineTable, scan_functions

_SECTIONS = ("info", "aranges", "abbrev", "str", "str_offsets", "line", "line_str", "addr", "ranges", "rnglists")
_ZSTD = b"\2\0\0\0"  # ELFCOMPRESS_ZSTD
_MAX_REFERENCES = 8


class Source(NamedTuple):
    name: str | None
    """Mangled, where DWARF has that."""
    file: str | None
    line: int | None


class Dwarf:
    def __init__(self, file: ELFFile) -> None:
        self._info = _load(file)
        self._units: dict[int, _Unit] = {}
        listed = self._info.get_aranges()
        entries = listed.entries if listed else []
        self._extents = [(range(each.begin_addr, each.begin_addr + each.length), each.info_offset) for each in entries]
        self._unlisted = self._unlisted_extents({each.info_offset for each in entries})

    def sources_at(self, address: int) -> list[Source]:
        """The innermost inlined function first, and the real one last."""
        offset = next((offset for extent, offset in self._extents if extent.start and address in extent), None)
        while offset is None and (more := next(self._unlisted, None)):
            self._extents.append(more)
            offset = more[1] if address in more[0] else None
        if offset is None:
            return []
        if offset not in self._units:
            self._units[offset] = _Unit(self._info.get_CU_at(offset))
        return self._units[offset].sources_at(address)

    def _unlisted_extents(self, listed: set[int]) -> Iterator[tuple[range, int]]:
        """clang writes no .debug_aranges."""
        for unit in self._info.iter_CUs():
            if unit.cu_offset not in listed:
                yield from ((extent, unit.cu_offset) for extent in _extents(unit.get_top_DIE()))


class _Unit:
    def __init__(self, unit: CompileUnit) -> None:
        self._unit = unit
        self._functions = scan_functions(unit)
        self._program = unit.dwarfinfo.line_program_for_CU(unit)

    def sources_at(self, address: int) -> list[Source]:
        file, line = self._lines.at(address) if self._lines else (None, None)
        sources = []
        for entry in reversed(self._scopes_at(address)):
            sources.append(Source(_name(entry), self._file(file), line or None))
            file, line = _value(entry, "DW_AT_call_file"), _value(entry, "DW_AT_call_line")
        return sources or ([Source(None, self._file(file), line)] if line else [])

    def _scopes_at(self, address: int) -> list[DIE]:
        for offset, inlined in self._functions.items():
            function = self._unit.get_DIE_from_refaddr(offset)
            if any(address in extent for extent in _extents(function)):
                scopes = {offset: function}
                for child, parent in inlined:
                    if parent == offset:
                        entry = self._unit.get_DIE_from_refaddr(child)
                        if any(address in extent for extent in _extents(entry)):
                            scopes[offset := child] = entry
                return list(scopes.values())
        return []

    @cached_property
    def _lines(self) -> LineTable | None:
        return LineTable(self._program) if self._program else None

    def _file(self, number: int | None) -> str | None:
        if self._program is None or number is None:
            return None
        files, folders = self._program["file_entry"], list(self._program["include_directory"])
        if self._program["version"] < 5:  # counts from 1, with the compiler's own folder as number 0
            number, folders = number - 1, [b"", *folders]
        if not 0 <= number < len(files):
            return None
        compiled_in = _value(self._unit.get_top_DIE(), "DW_AT_comp_dir")
        folder = folders[files[number].dir_index]
        parts = [None if folder == compiled_in else compiled_in, folder, files[number].name]
        path = posixpath.join(*(part for part in parts if isinstance(part, bytes)))
        return posixpath.normpath(path.decode("utf-8", "replace"))


class _LazyAbbreviations(AbbrevTable):
    """Decodes only as far as it is asked. Finding a unit by its first entry would otherwise decode every table."""

    def __init__(self, info: DWARFInfo, offset: int) -> None:
        assert info.debug_abbrev_sec
        self.structs, self.stream, self.offset = info.structs, info.debug_abbrev_sec.stream, offset
        self._next = offset
        self._decoded: dict[int, AbbrevDecl] = {}

    def get_abbrev(self, code: int) -> AbbrevDecl:
        while code not in self._decoded:
            found: int = struct_parse(self.structs.Dwarf_uleb128(""), self.stream, self._next)
            if found == 0:
                raise KeyError(code)
            self._decoded[found] = AbbrevDecl(found, struct_parse(self.structs.Dwarf_abbrev_declaration, self.stream))
            self._next = self.stream.tell()
        return self._decoded[code]


class _LazyInfo(DWARFInfo):
    def get_abbrev_table(self, offset: int) -> AbbrevTable:
        return _LazyAbbreviations(self, offset)


def _value(entry: DIE, name: str) -> Any:
    return entry.attributes[name].value if name in entry.attributes else None


def _name(entry: DIE) -> str | None:
    """From the entry, or from the declaration that it refers to."""
    plain = None
    for _ in range(_MAX_REFERENCES):
        mangled = _value(entry, "DW_AT_linkage_name") or _value(entry, "DW_AT_MIPS_linkage_name")
        if isinstance(mangled, bytes) and mangled.startswith((b"_Z", b"_R")):
            return mangled.decode("utf-8", "replace")
        plain = plain or _value(entry, "DW_AT_name")
        link = entry.attributes.get("DW_AT_abstract_origin") or entry.attributes.get("DW_AT_specification")
        if link is None or link.form in ("DW_FORM_GNU_ref_alt", "DW_FORM_ref_sup4", "DW_FORM_ref_sup8"):
            break
        entry = entry.get_DIE_from_attribute(str(link.name))
    return plain.decode("utf-8", "replace") if isinstance(plain, bytes) else None


def _extents(entry: DIE) -> list[range]:
    extents = []
    low, high = _value(entry, "DW_AT_low_pc"), _value(entry, "DW_AT_high_pc")
    lists = entry.dwarfinfo.range_lists() if "DW_AT_ranges" in entry.attributes else None
    if lists and isinstance(entry.cu, CompileUnit):
        base = _value(entry.cu.get_top_DIE(), "DW_AT_low_pc") or 0
        for item in lists.get_range_list_at_offset(_value(entry, "DW_AT_ranges"), entry.cu):
            if isinstance(item, BaseAddressEntry):
                base = item.base_address
            else:
                start = 0 if item.is_absolute else base
                extents.append(range(start + item.begin_offset, start + item.end_offset))
    elif low is not None and high is not None:
        is_address = entry.attributes["DW_AT_high_pc"].form.startswith("DW_FORM_addr")
        extents.append(range(low, high if is_address else low + high))
    # The linker moves code that it dropped to address 0 or 1, where it overlaps code that it kept.
    return [extent for extent in extents if extent.start > 1]


def _load(file: ELFFile) -> DWARFInfo:
    """`get_dwarf_info` would load large sections that are not needed, and cannot unpack zstd."""
    parameters = [name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec")]
    sections: dict[str, Any] = dict.fromkeys(parameters)
    sections |= {f"debug_{name}_sec": _section(file, name) for name in _SECTIONS}
    config = DwarfConfig(file.little_endian, file.get_machine_arch(), file.elfclass // 8)
    return _LazyInfo(config=config, **sections)


def _section(file: ELFFile, name: str) -> DebugSectionDescriptor | None:
    section = file.get_section_by_name(f".debug_{name}") or file.get_section_by_name(f".zdebug_{name}")
    if section is None:
        return None
    file.stream.seek(section["sh_offset"])
    if section.name.startswith(".z"):
        data = zlib.decompress(section.data()[12:])
    elif section.compressed and file.stream.read(4) == _ZSTD:
        header = file.structs.Elf_Chdr.sizeof()
        file.stream.seek(section["sh_offset"] + header)
        data = _unpack_zstd(file.stream.read(section["sh_size"] - header))
    else:
        data = section.data()
    return DebugSectionDescriptor(io.BytesIO(data), section.name, section["sh_offset"], len(data), 0)


def _unpack_zstd(data: bytes) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.decompress(data)

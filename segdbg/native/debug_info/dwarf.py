"""The functions and source lines at an address. Only the compile unit that holds it is decoded."""

import bisect
import posixpath
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.lineprogram import LineState
from elftools.dwarf.ranges import BaseAddressEntry

from segdbg.native.debug_info.dwarf_scan import scan_functions
from segdbg.native.debug_info.dwarf_sections import load_dwarf
from segdbg.native.elf.elf_file import Elf

_MAX_REFERENCES = 8  # Real chains of declarations are shorter, and a damaged one may loop.
_FIRST_KEPT_ADDRESS = 2  # The linker moves code that it dropped to address 0 or 1, where it overlaps code that it kept.


class Source(NamedTuple):
    name: str | None
    """Mangled, where DWARF has that."""
    file: str | None
    line: int | None


class Dwarf:
    def __init__(self, file: Elf) -> None:
        self._info = load_dwarf(file)
        self._unit_at = cache(lambda offset: _Unit(self._info.get_CU_at(offset)))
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
        return [] if offset is None else self._unit_at(offset).sources_at(address)

    def _unlisted_extents(self, listed: set[int]) -> Iterator[tuple[range, int]]:
        """The code of the units that .debug_aranges does not list. clang writes no such section."""
        for unit in self._info.iter_CUs():
            if unit.cu_offset not in listed:
                yield from ((extent, unit.cu_offset) for extent in _extents(unit.get_top_DIE()))


class _Unit:
    def __init__(self, unit: CompileUnit) -> None:
        self._unit = unit
        self._functions = scan_functions(unit)
        self._program = unit.dwarfinfo.line_program_for_CU(unit)

    def sources_at(self, address: int) -> list[Source]:
        file, line = self._line_at(address)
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

    def _line_at(self, address: int) -> tuple[int | None, int | None]:
        """The file's number and the line."""
        for rows in self._sequences:
            if rows[0].address <= address < rows[-1].address:
                row = rows[bisect.bisect_right(rows, address, key=lambda row: row.address) - 1]
                return row.file, row.line
        return None, None

    @cached_property
    def _sequences(self) -> list[list[LineState]]:
        """The line table's rows, for each unbroken run of code. The last row of each marks its end."""
        sequences: list[list[LineState]] = [[]]
        for entry in self._program.get_entries() if self._program else ():
            if entry.state:
                sequences[-1].append(entry.state)
                if entry.state.end_sequence:
                    sequences.append([])
        return [rows for rows in sequences if rows and rows[0].address >= _FIRST_KEPT_ADDRESS]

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


def _value(entry: DIE, name: str) -> Any:
    return entry.attributes[name].value if name in entry.attributes else None


def _name(entry: DIE) -> str | None:
    """A function's name, from its entry or from the declaration that the entry refers to."""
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
    return [extent for extent in extents if extent.start >= _FIRST_KEPT_ADDRESS]

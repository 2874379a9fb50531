"""What one unstripped or debug file says about some addresses."""

import bisect
import struct
from collections import defaultdict
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from segdbg.system.dwarf import Dwarf, Source

_SYMBOL = struct.Struct("<IBxHQQ")  # st_name, st_info, st_shndx, st_value, st_size
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC


class Place(NamedTuple):
    symbols: list[str]
    """The function's names, public ones first."""
    sources: list[Source]
    """Innermost inlined function first."""


def worth_of(file: ELFFile) -> int:
    return 2 * _has_dwarf(file) + (file.get_section_by_name(".symtab") is not None)


def look_up(path: str, addresses: set[int]) -> tuple[dict[int, Place], str | None]:
    """What could be found, and what is wrong with the file if anything is."""
    symbols: dict[int, list[str]] = {}
    sources: dict[int, list[Source]] = {}
    problem = None
    try:
        with open(path, "rb") as stream:
            file = ELFFile(stream)
            symbols = _symbols(file, sorted(addresses))
            if _has_dwarf(file):
                dwarf = Dwarf(file)
                for address in sorted(addresses):
                    sources[address] = dwarf.sources_at(address)
            elif not worth_of(file):
                problem = "has the right build id, but is stripped too"
    except Exception as error:  # pyelftools raises many kinds on damaged input
        problem = f"could not be read to its end ({type(error).__name__}: {error})"
    places = {address: Place(symbols.get(address, []), sources.get(address, [])) for address in addresses}
    return {address: place for address, place in places.items() if any(place)}, problem


def _has_dwarf(file: ELFFile) -> bool:
    return any(file.get_section_by_name(name) is not None for name in (".debug_info", ".zdebug_info"))


def _symbols(file: ELFFile, addresses: list[int]) -> dict[int, list[str]]:
    """Only a symbol whose extent holds the address counts. pyelftools would take a minute over torch's table."""
    table = file.get_section_by_name(".symtab")
    if table is None or file.elfclass != 64 or not file.little_endian:
        return {}
    strings = file.get_section(table["sh_link"]).data()
    found = defaultdict(list)
    for name, info, section, start, size in _SYMBOL.iter_unpack(table.data()):
        if info & 0xF in _FUNCTION_TYPES and section:
            first = bisect.bisect_left(addresses, start)
            for address in addresses[first : bisect.bisect_left(addresses, start + size, first)]:
                text = strings[name : strings.find(b"\0", name)].decode("utf-8", "replace").partition("@")[0]
                is_local = info >> 4 == 0
                found[address].append((is_local, len(text), text))
    return {address: [text for *_, text in sorted(names)] for address, names in found.items()}

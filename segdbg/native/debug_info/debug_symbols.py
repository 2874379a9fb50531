"""What one unstripped or debug file says about some addresses."""

from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from segdbg.native.debug_info.dwarf import Dwarf, Source
from segdbg.native.elf.symtab import function_names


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
            symbols = function_names(file.get_section_by_name(".symtab"), addresses)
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

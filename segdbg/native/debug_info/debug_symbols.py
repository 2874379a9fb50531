"""What one unstripped or debug file says about some addresses."""

from contextlib import closing
from typing import NamedTuple

from segdbg import debug_log
from segdbg.native.debug_info.dwarf import Dwarf, Source
from segdbg.native.elf.elf_file import Elf, ElfFile


class Place(NamedTuple):
    symbols: list[str]
    """The function's names, public ones first."""
    sources: list[Source]
    """Innermost inlined function first."""


def worth_of(file: Elf) -> int:
    """Higher for a file that tells more: DWARF counts for more than a symbol table."""
    return 2 * _has_dwarf(file) + (file.section(".symtab") is not None)


def look_up(path: str, addresses: set[int]) -> tuple[dict[int, Place], str | None]:
    """What could be found, and what is wrong with the file if anything is."""
    symbols: dict[int, list[str]] = {}
    sources: dict[int, list[Source]] = {}
    problem = None
    try:
        with closing(ElfFile(path)) as file:
            symbols = file.function_names(addresses)
            if _has_dwarf(file):
                dwarf = Dwarf(file)
                for address in sorted(addresses):
                    sources[address] = dwarf.sources_at(address)
            elif not worth_of(file):
                problem = "has the right build id, but is stripped too"
    except Exception as error:  # pyelftools raises many kinds on damaged input
        debug_log.note_failure(f"reading {path}")
        problem = f"could not be read to its end ({type(error).__name__}: {error})"
    places = {address: Place(symbols.get(address, []), sources.get(address, [])) for address in addresses}
    return {address: place for address, place in places.items() if any(place)}, problem


def _has_dwarf(file: Elf) -> bool:
    return any(map(file.section, (".debug_info", ".zdebug_info")))

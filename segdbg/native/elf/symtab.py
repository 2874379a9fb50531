"""Function names from an ELF symbol table, in one pass. pyelftools would take a minute over torch's."""

import bisect
import mmap
import struct
from collections import defaultdict
from collections.abc import Iterable

from elftools.elf.sections import Section

SYMBOL = struct.Struct("<IBxHQQ")  # st_name, st_info, st_shndx, st_value, st_size
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_BLOCK = 1 << 14


def function_names(table: Section | None, wanted: Iterable[int]) -> dict[int, list[str]]:
    """For each address, the symbols whose extent holds it, public ones first."""
    if table is None or table.elffile.elfclass != 64 or not table.elffile.little_endian:
        return {}
    file = table.elffile
    addresses = sorted(wanted)
    # A small function can hold an address only if it starts in the same block or the one before.
    blocks = {address // _BLOCK - before for address in addresses for before in (0, 1)}
    nearby = [row for row in SYMBOL.iter_unpack(table.data()) if row[3] // _BLOCK in blocks or row[4] > _BLOCK]
    strings = file.get_section(table["sh_link"])["sh_offset"]
    found = defaultdict(list)
    with mmap.mmap(file.stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        for name, info, section, start, size in nearby:
            if info & 0xF in _FUNCTION_TYPES and section:
                for address in addresses[
                    bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, start + size)
                ]:
                    raw = contents[strings + name : contents.find(b"\0", strings + name)]
                    text = raw.decode("utf-8", "replace").partition("@")[0]
                    is_local = info >> 4 == 0
                    found[address].append((is_local, len(text), text))
    return {address: [text for *_, text in sorted(names)] for address, names in found.items()}

"""A huge library, cut down to what unwinding needs.

gdb takes a second and 400 MB to index libtorch's 500,000 symbols, of which a report needs a few dozen. So it gets
a copy without them, and segdbg looks those few up itself.
"""

import os

from elftools.elf.constants import SH_FLAGS

from segdbg.linux.memory_file import memory_file
from segdbg.native.elf.elf_file import ElfFile
from segdbg.native.elf.symtab import SYMBOL

_MANY_SYMBOLS = 50_000
_DEBUG_INFO = (".debug_info", ".zdebug_info", ".gnu_debuglink")
_COPIED = (".eh_frame", ".shstrtab")


def is_worth_trimming(file: ElfFile) -> bool:
    """Not if there is debug info, in it or beside it: only gdb gives its lines and inlined calls."""
    table = file.section(".symtab")
    if table is None or table["sh_size"] < _MANY_SYMBOLS * SYMBOL.size:
        return False
    build_id = file.build_id or ""
    has_debug_file = os.path.exists(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    return not has_debug_file and not any(map(file.section, _DEBUG_INFO))


def trimmed_copy(file: ElfFile) -> str | None:
    """Everything stays at its offset, with holes between. gdb reads code from the process, so that is a hole too."""
    header = file.parsed.header
    pieces = {0: file.read(0, header["e_ehsize"])}
    pieces[header["e_phoff"]] = file.read(header["e_phoff"], header["e_phnum"] * header["e_phentsize"])
    for index, section in enumerate(file.sections):
        place, size = header["e_shoff"] + index * header["e_shentsize"], header["e_shentsize"]
        is_kept = section.name in _COPIED or section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        pieces[place] = file.read(place, size) if is_kept else bytes(size)
        if section.name in _COPIED:
            pieces[section["sh_offset"]] = file.read(section["sh_offset"], section["sh_size"])
    return memory_file(pieces, os.path.getsize(file.path))

"""A huge library, cut down to what unwinding needs.

gdb takes a second and 400 MB to index libtorch's 500,000 symbols, of which a report needs a few dozen. So it gets
a copy without them, and segdbg looks those few up itself.
"""

import os

from segdbg.linux.memory_file import memory_file
from segdbg.native.elf.elf_file import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, SHF_EXECINSTR, SYMBOL, ElfFile

_MANY_SYMBOLS = 50_000
_DEBUG_INFO = (".debug_info", ".zdebug_info", ".gnu_debuglink")
_COPIED = (".eh_frame", ".shstrtab")


def is_worth_trimming(file: ElfFile) -> bool:
    """Not if there is debug info, in it or beside it: only gdb gives its lines and inlined calls."""
    table = file.section(".symtab")
    if table is None or table.size < _MANY_SYMBOLS * SYMBOL.size:
        return False
    build_id = file.build_id or ""
    has_debug_file = os.path.exists(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    return not has_debug_file and not any(map(file.section, _DEBUG_INFO))


def trimmed_copy(file: ElfFile) -> str | None:
    """Everything stays at its offset, with holes between. gdb reads code from the process, so that is a hole too."""
    header = file.header
    kept = [(0, FILE_HEADER.size), (header.e_phoff, len(file.segments) * PROGRAM_HEADER.size)]
    for index, section in enumerate(file.sections):
        if section.name in _COPIED or section.flags & SHF_EXECINSTR:
            kept.append((header.e_shoff + index * SECTION_HEADER.size, SECTION_HEADER.size))
        if section.name in _COPIED:
            kept.append((section.offset, section.size))
    return memory_file({offset: data for offset, size in kept if (data := file.read(offset, size))}, file.size)

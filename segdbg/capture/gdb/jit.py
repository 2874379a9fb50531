"""Code that a JIT compiler, such as numba's LLVM, has registered for debuggers.

gdb reads that list itself only if it has loaded every library from the start, which is slow.
"""

import os
from collections.abc import Iterator

from segdbg.native.elf.elf_file import SHF_EXECINSTR, SHT_PROGBITS, Elf
from segdbg.native.elf.images import Image
from segdbg.native.memory import WORD, Memory, read_available, read_words

_MOST_ENTRIES = 5000
_LARGEST_OBJECT = 64 << 20


def may_hold_compiler(image: Image) -> bool:
    return "llvm" in os.path.basename(image.path).lower()


def registered_code(memory: Memory, descriptor: int) -> Iterator[tuple[bytes, list[int]]]:
    """Each ELF object, and the addresses of its code. The layouts are those of "JIT Declarations" in gdb's manual."""
    link = read_words(memory, descriptor + 2 * WORD, 1)  # first_entry
    for _ in range(_MOST_ENTRIES):
        # An entry holds the next entry, the previous one, and its object's address and size.
        entry = read_words(memory, link[0], 4) if link else ()
        if len(entry) < 4:
            return
        link, (address, size) = entry[:1], entry[2:]
        contents = read_available(memory, address, size) if size <= _LARGEST_OBJECT else b""
        sections = Elf(lambda offset, size: contents[offset : offset + size]).sections  # noqa: B023 - used at once
        yield contents, [each.address for each in sections if each.kind == SHT_PROGBITS and each.flags & SHF_EXECINSTR]

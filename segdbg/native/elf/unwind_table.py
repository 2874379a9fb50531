"""Writes an ELF file that holds only unwind information, for gdb to load beside code that has none."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from segdbg.native.elf.elf_file import SECTION_HEADER, SHF_EXECINSTR, SHT_NOBITS, SHT_PROGBITS
from segdbg.native.memory import WORD

# These are named as in elf.h and dwarf.h.
ET_EXEC, SHT_STRTAB, SHF_ALLOC = 2, 3, 0x2
DW_CFA_undefined, DW_CFA_def_cfa_expression, DW_CFA_expression = 0x07, 0x0F, 0x10
DW_OP_deref, DW_OP_const4s, DW_OP_plus, DW_OP_breg0 = 0x06, 0x0D, 0x22, 0x70

_FILE_HEADER = struct.Struct("<16sHHI16xQ4xH4xHHH")
_IDENTITY = b"\x7fELF\x02\x01\x01"
_NAMES = b"\0.text\0.debug_frame\0.shstrtab\0"
_COMMON_ENTRY = b"\xff\xff\xff\xff\x01"  # its mark, and version 1


class FrameRule(NamedTuple):
    """How to find the caller of the code at one address. Registers go by DWARF's numbers."""

    base: int
    """The register from which the offsets count."""
    frame_end: int
    """The caller's stack pointer or, in a signal's frame, where that is kept."""
    saved: Mapping[int, int]
    """Where the caller's registers are kept. The outermost frame has no return address among them."""
    is_signal: bool = False


def unwind_file(rules: Mapping[int, FrameRule], machine: int, return_column: int) -> bytes:
    """Each rule holds for the one byte at its address."""
    table = b""
    for address, rule in rules.items():
        common = _entry(_COMMON_ENTRY + b"S" * rule.is_signal + bytes([0, 1, 1, return_column]))
        table += common + _entry(struct.pack("<IQQ", len(table), address, 1) + _instructions(rule, return_column))
    start = _FILE_HEADER.size
    sections = [
        (0, 0, 0, 0, 0, 0),
        # gdb insists on code, so there is a byte of it where nothing can be mapped.
        (_NAMES.index(b".text"), SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, 1 << 62, start, 1),
        (_NAMES.index(b".debug_frame"), SHT_PROGBITS, 0, 0, start, len(table)),
        (_NAMES.index(b".shstrtab"), SHT_STRTAB, 0, 0, start + len(table), len(_NAMES)),
    ]
    headers_at, count = start + len(table) + len(_NAMES), len(sections)
    header = _FILE_HEADER.pack(_IDENTITY, ET_EXEC, machine, 1, headers_at, start, SECTION_HEADER.size, count, count - 1)
    return header + table + _NAMES + b"".join(SECTION_HEADER.pack(*section, 0, 0) for section in sections)


def _instructions(rule: FrameRule, return_column: int) -> bytes:
    def place(offset: int, then: bytes = b"") -> bytes:
        expression = struct.pack("<BxBiB", DW_OP_breg0 + rule.base, DW_OP_const4s, offset, DW_OP_plus) + then
        return bytes([len(expression)]) + expression

    found = bytes([DW_CFA_def_cfa_expression]) + place(rule.frame_end, bytes([DW_OP_deref] * rule.is_signal))
    found += b"".join(bytes([DW_CFA_expression, register]) + place(at) for register, at in rule.saved.items())
    return found if return_column in rule.saved else found + bytes([DW_CFA_undefined, return_column])


def _entry(contents: bytes) -> bytes:
    padded = contents + bytes(-(len(contents) + 4) % WORD)
    return struct.pack("<I", len(padded)) + padded

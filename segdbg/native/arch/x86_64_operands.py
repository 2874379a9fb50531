"""The address that a plain x86-64 instruction is sure to use, read from its bytes where gdb would take too long."""

from collections.abc import Mapping

from segdbg.model.patterns import lazy_pattern
from segdbg.native.memory import ADDRESS_SPACE

LONGEST_INSTRUCTION = 15
_REGISTERS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
# Moves, arithmetic, and indirect calls and jumps. Left out is all that may not touch its operand, such as `lea`.
_INSTRUCTION = lazy_pattern(
    rb"(?s)[\x66\xf0\xf2\xf3]*(?P<rex>[\x40-\x4f]?)"
    rb"(?:[\x00-\x03\x08-\x0b\x10-\x13\x18-\x1b\x20-\x23\x28-\x2b\x30-\x33\x38-\x3b\x63\x69\x6b\x80\x81\x83-\x8b]"
    rb"|[\xc6\xc7\xf6\xf7\xfe\xff]|\x0f[\x10-\x17\x28-\x2f\x40-\x4f\x51-\x70\x74-\x76\x7e\x7f\xaf-\xb1\xb6\xb7\xbe-\xc1])"
    rb"(?P<modrm>[\x00-\xbf])(?P<rest>.*)"
)
_HAS_SIB = _NO_INDEX = 4
_NO_BASE = 5


def operand_address(code: bytes, registers: Mapping[str, int]) -> int | None:
    """None for any other instruction, and for an operand that is relative to rip."""
    if not (found := _INSTRUCTION.match(code)):
        return None
    rex, rest, address = int.from_bytes(found["rex"], "little"), found["rest"], 0
    mode, base = found["modrm"][0] >> 6, found["modrm"][0] & 7
    if (mode, base) == (0, _NO_BASE) or len(rest) < 5:
        return None
    if base == _HAS_SIB:
        scale, index, base = rest[0] >> 6, rest[0] >> 3 & 7 | (rex & 2) << 2, rest[0] & 7
        address, rest = 0 if index == _NO_INDEX else registers[_REGISTERS[index]] << scale, rest[1:]
    if (mode, base) == (0, _NO_BASE):
        size = 4
    else:
        address, size = address + registers[_REGISTERS[base | (rex & 1) << 3]], (0, 1, 4)[mode]
    return (address + int.from_bytes(rest[:size], "little", signed=True)) % ADDRESS_SPACE

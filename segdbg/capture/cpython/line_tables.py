"""The line of an instruction, by the three formats that CPython has had for its table of lines."""

import struct
from collections.abc import Iterator

_NO_LINE_IN_310 = -128
# The forms of an entry from 3.11, as in CPython's _PyCodeLocationInfoKind.
_NO_LOCATION, _LONG_FORM, _NO_COLUMNS, _FIRST_ONE_LINE_FORM = 15, 14, 13, 10
_STARTS_ENTRY = 0x80
_VARINT_CONTINUES = 0x40
_MAX_VARINT = 6


def line_at(minor: int, table: bytes, first_line: int, offset: int) -> int | None:
    """The line of the instruction `offset` bytes into the code; None if it has none."""
    if offset < 0:
        line: int | None = first_line
    elif minor <= 9:
        line = _by_starts(table, first_line, offset)
    elif minor == 10:
        line = _by_lengths(table, first_line, offset)
    else:
        line = _by_locations(table, first_line, offset)
    return line if line is not None and 0 < line < 1 << 31 else None


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) // 2 * 2])


def _by_starts(table: bytes, line: int, offset: int) -> int:
    """`co_lnotab`: pairs of how many bytes later a line starts, and how many lines further on it is."""
    start = 0
    for distance, step in _pairs(table):
        start += distance
        if start > offset:
            break
        line += step
    return line


def _by_lengths(table: bytes, line: int, offset: int) -> int | None:
    """3.10: pairs of a run's length in bytes, and how many lines further on it is."""
    end = 0
    for length, step in _pairs(table):
        end += length
        if step != _NO_LINE_IN_310:
            line += step
        if offset < end:
            return None if step == _NO_LINE_IN_310 else line
    return None


def _by_locations(table: bytes, line: int, offset: int) -> int | None:
    """From 3.11: each entry's first byte holds its form and its length. The columns after it are skipped."""
    end = 0
    for position, byte in enumerate(table):
        if not byte & _STARTS_ENTRY:
            continue
        form = byte >> 3 & 0xF
        end += 2 * ((byte & 0b111) + 1)
        if form in (_LONG_FORM, _NO_COLUMNS):
            line += _signed_varint(table[position + 1 : position + 1 + _MAX_VARINT])
        elif _FIRST_ONE_LINE_FORM <= form < _NO_COLUMNS:
            line += form - _FIRST_ONE_LINE_FORM
        if offset < end:
            return None if form == _NO_LOCATION else line
    return None


def _signed_varint(data: bytes) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 0x3F) << 6 * position
        if not byte & _VARINT_CONTINUES:
            break
    return -(value >> 1) if value & 1 else value >> 1

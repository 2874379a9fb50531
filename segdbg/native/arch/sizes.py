"""Sizes that hold on every CPU whose memory segdbg reads. All of them are 64-bit and little-endian."""

WORD = 8
"""The bytes of an address."""
ADDRESS_SPACE = 1 << 8 * WORD
SMALLEST_PAGE = 4096
"""An aligned block of this size is readable either in full or not at all. `Cpu.page_size` is the real size."""

"""Machine code, as text."""

from typing import List, Tuple

import gdb


def listing(start: int, end: int) -> List[Tuple[int, str, int]]:
    """The address, text and length of each instruction. None of them, if the code cannot be read."""
    try:
        found = gdb.newest_frame().architecture().disassemble(start, end - 1)
    except gdb.error:
        return []
    return [(each["addr"], " ".join(each["asm"].split()), each["length"]) for each in found]

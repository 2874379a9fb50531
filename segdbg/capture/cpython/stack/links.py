"""One link of a chain of frames: the few fields that walking it needs, in a single read."""

import operator
import struct
from functools import cache, partial

from msgspec import Struct

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.code import Code
from segdbg.capture.cpython.objects import Objects

MAX_CHAIN = 1_000_000
DAMAGED = "Python frames may be missing here: their links are damaged"
TOO_DEEP = f"Python frames past the innermost {MAX_CHAIN:,} were not read"

UNTAGGED = ~0b11
"""From 3.14, a frame's references keep flags in their low bits."""


class Call(Struct, gc=False):
    """A live frame, not yet described."""

    address: int
    code: Code
    offset: int
    """Of the current instruction, in bytes."""


class Activation(Struct, gc=False):
    """One run of the eval loop."""

    anchor: int | None
    calls: list[Call | str]
    """Innermost first. Text stands for a gap, and says why it is there."""


class Links:
    def __init__(self, objects: Objects) -> None:
        self.objects, layout = objects, objects.layout
        self.code_at = cache(partial(Code, objects))
        fields = [
            (layout.frame_previous, "Q"),
            (layout.frame_code, "Q"),
            (layout.frame_position, "i" if layout.minor <= 10 else "Q"),
            (layout.frame_state, "i" if layout.minor == 10 else "b"),
        ]
        if layout.frame_copy_index != ABSENT:
            fields.append((layout.frame_copy_index, "i"))
        in_memory_order = sorted(fields)
        pattern = "<"
        for offset, kind in in_memory_order:
            pattern += f"{offset - struct.calcsize(pattern)}x{kind}"
        self._memory = objects.memory
        self._record = struct.Struct(pattern)
        self._reorder = operator.itemgetter(*map(in_memory_order.index, fields))
        self._padding = (0,) if layout.frame_copy_index == ABSENT else ()

    def read(self, address: int) -> tuple[int, ...]:
        """A frame's caller, code, position and state, and which copy of the bytecode it runs."""
        fields: tuple[int, ...] = self._reorder(self._record.unpack(self._memory.read(address, self._record.size)))
        return fields + self._padding

"""Code objects. Each part is decoded once, and only if it is needed."""

from contextlib import suppress
from functools import cache, cached_property

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.line_tables import line_at
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.native.memory import WORD

MAX_NAME = 4096
INSTRUCTION = 2
"""The size of one bytecode instruction, in bytes."""

_MAX_LINE_TABLE = 1 << 23
_MAX_VARIABLES = 1000
_OPTIMIZED = 0x1  # CO_OPTIMIZED
_RESUMABLE = 0x20 | 0x80 | 0x200  # a generator, a coroutine, an asynchronous generator
_CELL_OR_FREE = 0x40 | 0x80  # CO_FAST_CELL, CO_FAST_FREE


class Code:
    def __init__(self, objects: Objects, address: int) -> None:
        objects.expect(address, "code")
        self._objects = objects
        self._layout = layout = objects.layout
        self._address = address
        self.line = cache(self._find_line)
        flags = objects.signed(address + layout.code_flags)
        self.is_function = bool(flags & _OPTIMIZED)
        self.is_resumable = bool(flags & _RESUMABLE)
        self.first_line = objects.signed(address + layout.code_first_line)
        self.body_offset = 0
        """Where the prologue ends. Until then a frame is not set up, and Python hides it."""
        if layout.code_first_traceable != ABSENT:
            self.body_offset = INSTRUCTION * objects.signed(address + layout.code_first_traceable)

    @cached_property
    def name(self) -> str | None:
        return self._text(self._layout.code_name)

    @cached_property
    def qualified_name(self) -> str | None:
        return None if self._layout.code_qualified_name == ABSENT else self._text(self._layout.code_qualified_name)

    @cached_property
    def file(self) -> str | None:
        return self._text(self._layout.code_file)

    @cached_property
    def frame_size(self) -> int:
        """The bytes that one of its frames takes on the data stack, from 3.11."""
        fields = (self._layout.code_local_count, self._layout.code_stack_size)
        return self._layout.frame_locals + WORD * sum(self._objects.signed(self._address + field) for field in fields)

    @cached_property
    def variables(self) -> list[tuple[str, bool]]:
        """For each of a frame's slots, its name and whether it holds a cell."""
        layout = self._layout
        names = self._names(layout.code_names)
        if layout.code_kinds != ABSENT:
            kinds = self._objects.data(self._field(layout.code_kinds), _MAX_VARIABLES)
            return [(name, bool(kind & _CELL_OR_FREE)) for name, kind in zip(names, kinds, strict=False)]
        cells = self._names(layout.code_cell_names) + self._names(layout.code_free_names)
        return ([(name, False) for name in names] + [(name, True) for name in cells])[:_MAX_VARIABLES]

    def instructions(self, copy: int) -> int:
        """The address of its bytecode, from 3.11. Each thread of a free-threaded build may have its own copy."""
        if copy == 0:
            return self._address + self._layout.code_instructions
        return self._objects.word(self._field(self._layout.code_copies) + self._layout.copies_entries + copy * WORD)

    def _find_line(self, offset: int) -> int | None:
        with suppress(*DAMAGE):
            if offset >= -INSTRUCTION:
                table = self._objects.data(self._field(self._layout.code_line_table), _MAX_LINE_TABLE)
                return line_at(self._layout.minor, table, self.first_line, offset)
        return None

    def _field(self, offset: int) -> int:
        return self._objects.word(self._address + offset)

    def _text(self, offset: int) -> str | None:
        try:
            return self._objects.text(self._field(offset), MAX_NAME)
        except DAMAGE:
            return None

    def _names(self, offset: int) -> list[str]:
        return [self._objects.text(name, MAX_NAME) for name in self._objects.items(self._field(offset), _MAX_VARIABLES)]

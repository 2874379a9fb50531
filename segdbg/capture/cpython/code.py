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
_EXTENDED_ARG = 144  # up to 3.12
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
        self.with_blocks = cache(self._find_with_blocks)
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

    @cached_property
    def used_names(self) -> list[str]:
        """Those of the globals and attributes that it uses."""
        return self._names(self._layout.code_used_names)

    @cached_property
    def slot_count(self) -> int:
        """How many variables come before a frame's value stack, from 3.11."""
        return self._objects.signed(self._address + self._layout.code_local_count)

    def _find_with_blocks(self, offset: int) -> list[tuple[int, int]]:
        """From 3.11: each `with` around an instruction, as its handler's offset and the depth of the stack there."""
        found, seen = [], set()
        while offset not in seen:
            seen.add(offset)
            # A handler's own code is covered by the next handler outwards.
            offset, depth = next(
                ((to, depth >> 1) for span, to, depth in self._handlers if offset in span), (offset, 0)
            )
            second = self.instructions(0) + offset + INSTRUCTION
            if depth and self._objects.memory.read(second, 1)[0] == self._layout.opcode_with_handler:
                found.append((offset, depth))
        return found

    @cached_property
    def with_statements(self) -> dict[int, int]:
        """On 3.8 and 3.9: the offset of each `with`, by that of its handler, which has another line."""
        bytecode = self._objects.data(self._field(self._layout.code_bytecode), _MAX_LINE_TABLE)
        found, argument = {}, 0
        for offset in range(0, len(bytecode) - 1, INSTRUCTION):
            argument = (argument << 8 | bytecode[offset + 1]) & 0xFFFFFFFF
            if bytecode[offset] == self._layout.opcode_with:
                found[offset + INSTRUCTION + argument] = offset
            if bytecode[offset] != _EXTENDED_ARG:
                argument = 0
        return found

    @cached_property
    def _handlers(self) -> list[tuple[range, int, int]]:
        """The exception table: the instructions that each entry covers, its handler, and the stack's depth.

        The depth's lowest bit says whether the instruction's offset is pushed too.
        """
        numbers, number = [], 0
        for byte in self._objects.data(self._field(self._layout.code_handlers), _MAX_LINE_TABLE):
            number = (number << 6 | byte & 0x3F) & 0xFFFFFFFF  # six bits in each byte; bit 6 says that more follow
            if not byte & 0x40:
                numbers.append(number)
                number = 0
        return [
            (range(start * INSTRUCTION, (start + size) * INSTRUCTION), target * INSTRUCTION, depth)
            for start, size, target, depth in zip(*[iter(numbers)] * 4, strict=False)
        ]

    @property
    def handler_depths(self) -> list[tuple[int, int]]:
        """From 3.11: the offset of each exception handler, and the depth of the stack as it begins."""
        if self._layout.code_handlers == ABSENT:
            return []
        return [(target, (depth >> 1) + (depth & 1) + 1) for _, target, depth in self._handlers]

    @cached_property
    def bytecode(self) -> bytes:
        layout, objects = self._layout, self._objects
        if layout.minor <= 10:
            return objects.data(self._field(layout.code_used_names - 2 * WORD), _MAX_LINE_TABLE)  # co_code
        return objects.memory.read(
            self.instructions(0), min(objects.size(self._address) * INSTRUCTION, _MAX_LINE_TABLE)
        )

    def constant(self, index: int) -> int:
        constants = self._field(self._layout.code_used_names - WORD)  # co_consts stands just before co_names
        return next(iter(self._objects.items(constants, 1, start=index)), 0)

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

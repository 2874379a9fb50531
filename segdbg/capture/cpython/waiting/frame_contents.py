"""What is inside a frame: its variables, the coroutine that it awaits, and the `with` statements that it is in."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from segdbg.capture.cpython.code import INSTRUCTION
from segdbg.capture.cpython.objects import DAMAGE
from segdbg.capture.cpython.stack.links import UNTAGGED, Call, Links
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.native.memory import WORD, read_words

_GENERATORS = ("coroutine", "generator", "async_generator")
# The first field of each of these is the generator that it drives.
_WRAPPERS = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable")
_BOUND_METHODS = ("builtin_function_or_method", "method")
_BLOCK = struct.Struct("<iii")  # PyTryBlock: kind, handler, level
_MOST_BLOCKS = 20  # CO_MAXBLOCKS
_MOST_AWAITS = 10_000
_MOST_NESTED = 10
_OPERANDS = 64


class Entered(NamedTuple):
    """A `with` statement whose body is running."""

    manager: int
    call: Call
    """The frame, placed at the statement."""


class Contents:
    def __init__(self, links: Links, instances: Instances) -> None:
        self._links, self._instances = links, instances
        self._objects, self._layout = links.objects, links.objects.layout

    def call_at(self, frame: int) -> Call:
        _, executable, position, _, copy = self._links.read(frame)
        code = self._links.code_at(executable & UNTAGGED)
        if self._layout.minor <= 10:
            return Call(frame, code, position * (INSTRUCTION if self._layout.minor == 10 else 1))
        return Call(frame, code, position - code.instructions(copy))

    def variable(self, call: Call, name: str) -> int | None:
        for position, (its_name, is_cell) in enumerate(call.code.variables):
            if its_name == name:
                value = self._objects.word(call.address + self._layout.frame_locals + position * WORD) & UNTAGGED
                if value or is_cell:
                    return self._objects.word(value + self._layout.cell_value) if is_cell and value else value
        return None

    def awaiting(self, generator: int) -> list[Call]:
        """A suspended coroutine and those that it awaits, innermost first. Nothing if it runs or has ended."""
        calls: list[Call] = []
        with suppress(*DAMAGE):
            while len(calls) < _MOST_AWAITS and (frame := self._suspended_frame(generator)):
                calls.append(self.call_at(frame))
                generator = self._awaited(calls[-1])
        return calls[::-1]

    def operands(self, call: Call) -> Iterator[int]:
        """What may be on a running frame's value stack, whose depth is not recorded. Some words are stale."""
        for word in read_words(self._objects.memory, self._stack(call), _OPERANDS):
            yield self.receiver(word & UNTAGGED) or word & UNTAGGED

    def entered(self, calls: list[Call], depth: int = 0) -> Iterator[Entered]:
        """The `with` statements around these frames, and those in the `@contextmanager` generators among them."""
        for call in calls:
            with suppress(*DAMAGE):
                for offset, level in self._with_blocks(call):
                    top = self._objects.word(self._stack(call) + (level - 1) * WORD) & UNTAGGED
                    # The stack has the bound `__exit__`, or from 3.14 the manager itself.
                    manager = self.receiver(top) or (top if self._layout.minor >= 14 else 0)
                    kinds = self._instances.kinds(manager)
                    if kinds:
                        yield Entered(manager, Call(call.address, call.code, offset))
                    if "_GeneratorContextManagerBase" in kinds and depth < _MOST_NESTED:
                        inside = self.awaiting(self._instances.attributes(manager).get("gen", 0))
                        for each in self.entered(inside, depth + 1):
                            yield each._replace(call=Call(call.address, call.code, offset))

    def library_call(self, calls: list[Call], folder: str) -> str | None:
        """The part of the library in `folder` that other code called, and waits in, such as `Queue.get`."""
        inside = list(takewhile(lambda call: folder in (call.code.file or ""), calls))
        if not inside:
            return None
        owner = self._instances.kinds(self.variable(inside[-1], "self") or 0)[:1]
        name = inside[-1].code.name or "?"
        return ".".join((*owner, "acquire" if name == "__aenter__" else name))

    def receiver(self, method: int) -> int | None:
        """The object that a method is bound to; None for anything else."""
        is_bound = any(kind in _BOUND_METHODS for kind in self._instances.kinds(method))
        return self._objects.word(method + self._instances.head + WORD) if is_bound else None

    def _with_blocks(self, call: Call) -> list[tuple[int, int]]:
        layout, objects = self._layout, self._objects
        if layout.minor >= 11:
            return call.code.with_blocks(call.offset)
        # These include `try` blocks. Only under that of a `with` is there a bound method.
        count = min(max(objects.signed(call.address + layout.frame_block_count), 0), _MOST_BLOCKS)
        table = objects.memory.read(call.address + layout.frame_blocks, count * _BLOCK.size) if count else b""
        outermost = {level: handler for _, handler, level in reversed(list(_BLOCK.iter_unpack(table))) if level > 0}
        if layout.minor == 10:
            return [(to * INSTRUCTION, level) for level, to in outermost.items()]
        return [(call.code.with_statements.get(to, call.offset), level) for level, to in outermost.items()]

    def _stack(self, call: Call) -> int:
        if self._layout.minor <= 10:
            return self._objects.word(call.address + self._layout.frame_stack)
        return call.address + self._layout.frame_locals + call.code.slot_count * WORD

    def _suspended_frame(self, generator: int) -> int:
        layout, objects = self._layout, self._objects
        kind = objects.type_of(generator).builtin
        for _ in range(2):  # anext() wraps a wrapper
            if kind in _WRAPPERS:
                generator = objects.word(generator + self._instances.head)
                kind = objects.type_of(generator).builtin
        if kind not in _GENERATORS:
            return 0
        if layout.minor >= 11:
            is_suspended = objects.signed(generator + layout.generator_state, 1) < layout.generator_executing
            return generator + layout.generator_frame if is_suspended else 0
        frame = objects.word(generator + layout.generator_frame)
        if frame and layout.minor == 10:
            return frame if objects.signed(frame + layout.frame_stack_top) >= 0 else 0
        return frame if frame and objects.word(frame + layout.frame_stack_top) else 0

    def _awaited(self, call: Call) -> int:
        """It is on top of a suspended frame's stack. From 3.15 an index lies above it."""
        layout, objects = self._layout, self._objects
        stack, field = self._stack(call), call.address + layout.frame_stack_top
        if layout.minor <= 9 or layout.minor >= 14:
            end = objects.word(field)
        else:
            end = (stack if layout.minor == 10 else call.address + layout.frame_locals) + objects.signed(field) * WORD
        top = end - WORD * (2 if layout.minor >= 15 else 1)
        return objects.word(top) & UNTAGGED if top >= stack else 0


def is_in(call: Call, file: str, *functions: str) -> bool:
    return call.code.name in functions and (call.code.file or "").endswith(f"/{file}")

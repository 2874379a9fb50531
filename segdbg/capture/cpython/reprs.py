"""A frame's local variables as short text, made without running any code."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from functools import cache

from segdbg.capture.cpython.arrays import describe_array
from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.stack.links import UNTAGGED, Call
from segdbg.model.printable import storable
from segdbg.native.memory import WORD

MAX_LOCALS = 50
MAX_TEXT = 200
"""Characters of a str or bytes. A container takes no more items once its text is this long."""
MAX_ITEMS = 10
MAX_DEPTH = 3
MAX_INT_BITS = 630

_MAX_SLOTS = 2000
_DIGIT_BITS = 30  # PyLong_SHIFT
_NEGATIVE_TAG = 2  # the sign bits of an int's lv_tag, from 3.12
_BRACKETS = {"tuple": "()", "list": "[]", "dict": "{}", "set": "{}", "frozenset": ("frozenset({", "})")}
_UNREADABLE = "<unreadable>"
_MORE = "..."


class Reprs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._layout = objects.layout
        self.repr = cache(self._repr)

    def locals_of(self, call: Call) -> dict[str, str] | None:
        """None for the body of a module or a class, whose names are not local, and where memory is damaged."""
        try:
            variables = call.code.variables
            slots = self._objects.words(call.address + self._layout.frame_locals, len(variables))
        except DAMAGE:
            return None
        found: dict[str, str] = {}
        for (name, is_cell), slot in zip(variables, slots, strict=True):
            address = self._content(slot & UNTAGGED) if is_cell else slot & UNTAGGED
            # A name such as ".0" is the compiler's own.
            if address and not name.startswith("."):
                if len(found) == MAX_LOCALS:
                    return found | {_MORE: f"only the first {MAX_LOCALS} are recorded"}
                found[storable(name)] = self.repr(address)
        return found if found or call.code.is_function else None

    def _repr(self, address: int, depth: int = 0) -> str:
        try:
            return self._describe(address, depth)
        except DAMAGE:
            return _UNREADABLE

    def integer(self, address: int) -> int:
        self._objects.expect(address, "int", "bool")
        sign, count = self._sign_and_size(address)
        if count * _DIGIT_BITS > MAX_INT_BITS:
            raise Corrupt
        digits = (self._objects.signed(address + self._layout.int_digits + 4 * place) for place in range(count))
        return sign * sum(digit << _DIGIT_BITS * place for place, digit in enumerate(digits))

    def _content(self, cell: int) -> int:
        """What a cell holds. An inlined comprehension may have put a plain value in its place."""
        try:
            self._objects.expect(cell, "cell")
            return self._objects.word(cell + self._layout.cell_value)
        except DAMAGE:
            return cell

    def _describe(self, address: int, depth: int) -> str:
        objects = self._objects
        kind = objects.type_of(address)
        match kind.builtin:
            case "NoneType":
                return "None"
            case "bool":
                return repr(bool(self.integer(address)))
            case "int":
                return self._describe_integer(address)
            case "float":
                return repr(struct.unpack("<d", objects.memory.read(address + self._layout.float_value, 8))[0])
            case "str":
                return _shortened(objects.text(address, MAX_TEXT + 1))
            case "bytes":
                return _shortened(objects.data(address, MAX_TEXT + 1))
            case str(name) if name in _BRACKETS:
                return self._describe_container(address, name, depth)
        return describe_array(objects, address) or f"<{kind.name}>"

    def _sign_and_size(self, address: int) -> tuple[int, int]:
        if self._layout.int_tag == ABSENT:
            size = self._objects.signed(address + self._layout.object_size, WORD)
            return -1 if size < 0 else 1, abs(size)
        tag = self._objects.word(address + self._layout.int_tag)
        return -1 if tag & 0b11 == _NEGATIVE_TAG else 1, tag >> 3

    def _describe_integer(self, address: int) -> str:
        _, count = self._sign_and_size(address)
        if count * _DIGIT_BITS <= MAX_INT_BITS:
            return repr(self.integer(address))
        highest = self._objects.signed(address + self._layout.int_digits + 4 * (count - 1))
        return f"<int of {(count - 1) * _DIGIT_BITS + highest.bit_length()} bits>"

    def _describe_container(self, address: int, name: str, depth: int) -> str:
        size, parts = self._contents(address, name, depth + 1)
        if size == 0 and name.endswith("set"):
            return f"{name}()"
        shown = list(_within_limits(parts)) if depth < MAX_DEPTH else []
        if len(shown) < size:
            shown.append(f"{_MORE} {size - len(shown):,} more" if shown else _MORE)
        elif size == 1 and name == "tuple":
            return f"({shown[0]},)"
        brackets = _BRACKETS[name]
        return brackets[0] + ", ".join(shown) + brackets[1]

    def _contents(self, address: int, name: str, depth: int) -> tuple[int, Iterable[str]]:
        """A container's length, and the text of its items, which is made only when it is asked for."""
        objects = self._objects
        if name == "dict":
            entries = objects.entries(address, _MAX_SLOTS)
            pairs = (f"{self.repr(key, depth)}: {self.repr(value, depth)}" for key, value in entries)
            return objects.length(address + self._layout.dict_used), pairs
        if name.endswith("set"):
            members = objects.members(address, _MAX_SLOTS)
            return objects.length(address + self._layout.set_used), (self.repr(item, depth) for item in members)
        return objects.size(address), (self.repr(item, depth) for item in objects.items(address, MAX_ITEMS))


def _within_limits(parts: Iterable[str]) -> Iterator[str]:
    length = 0
    for part in itertools.islice(parts, MAX_ITEMS):
        yield part
        length += len(part)
        if length >= MAX_TEXT:
            return


def _shortened(value: str | bytes) -> str:
    return repr(value[:MAX_TEXT]) + (_MORE if len(value) > MAX_TEXT else "")

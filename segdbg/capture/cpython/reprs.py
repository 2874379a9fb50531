"""A frame's local variables as short text, made without running any code."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from functools import cache

from segdbg.capture.cpython.arrays import shape_of
from segdbg.capture.cpython.integers import describe_integer, integer
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.capture.cpython.stack.links import UNTAGGED, Call
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.model.printable import storable

MAX_LOCALS = 50
MAX_TEXT = 200
"""Characters of a str or bytes. A container takes no more items once its text is this long."""
MAX_ITEMS = 10
MAX_DEPTH = 3

_MAX_SLOTS = 2000
_BRACKETS = {"tuple": "()", "list": "[]", "dict": "{}", "set": "{}", "frozenset": ("frozenset({", "})")}
_UNREADABLE = "<unreadable>"
_MORE = "..."


class Reprs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._layout = objects.layout
        self._instances = Instances(objects)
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
                return repr(bool(integer(objects, address)))
            case "int":
                return describe_integer(objects, address)
            case "float":
                return repr(struct.unpack("<d", objects.memory.read(address + self._layout.float_value, 8))[0])
            case "str":
                return _shortened(objects.text(address, MAX_TEXT + 1))
            case "bytes":
                return _shortened(objects.data(address, MAX_TEXT + 1))
            case str(name) if name in _BRACKETS:
                return self._describe_container(address, name, depth)
        if shaped := shape_of(self._instances, address):
            return f"{kind.name.removeprefix('numpy.')} {shaped.shape} {shaped.dtype or ''}".rstrip()
        return f"<{kind.name}>"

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

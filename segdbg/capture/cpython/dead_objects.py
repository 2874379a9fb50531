"""An object that has run out of references while something that is alive still holds it.

The search starts at the running frames and at what the crashed code had at hand, and goes outwards for a while.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from segdbg.capture.cpython.builds.layout import layout_of
from segdbg.capture.cpython.builds.version import Lookup, identify
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.capture.cpython.runtime import Runtime
from segdbg.capture.cpython.stack.links import Call, Links
from segdbg.capture.cpython.state import calls_of
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.model.printable import storable
from segdbg.native.memory import WORD, Memory

_MOST_ITEMS = 2_000
_MOST_FRAMES = 100
_IMMORTAL = 1 << 29
_LOWEST_COUNT = -1000
"""Each stale reference that is released takes one more off."""
_POOL_BITS = 14
_CONSTANTS = {"_Py_NoneStruct": 9, "_Py_TrueStruct": 9, "_Py_FalseStruct": 9, "_Py_NotImplementedStruct": 0}
"""The count at which each has run out. Python needs hundreds of the first three, and takes a few as it dies."""


class DeadObject(NamedTuple):
    address: int
    type: str | None
    held_by: str | None
    """None for a constant or a class, which everything holds."""


class DeadObjects:
    """`at_hand` are any words, such as registers. They may be stale, so they hold nothing themselves."""

    def __init__(self, memory: Memory, lookup: Lookup, at_hand: Sequence[int]) -> None:
        build = identify(memory, lookup)
        self._objects = objects = Objects(memory, layout_of(build.name, memory, build.runtime))
        self._layout, self._instances, self._at_hand = objects.layout, Instances(objects), at_hand
        self._runtime, self._lookup = Runtime(objects, build.runtime), lookup

    def find(self, most_objects: int) -> DeadObject | None:
        for symbol, fewest in _CONSTANTS.items():
            address = self._lookup(symbol)
            if address and _LOWEST_COUNT < self._count(address) <= (0 if self._runtime.is_finalizing() else fewest):
                return DeadObject(address, self._name(address), None)
        for address in self._at_hand:
            if self._is_static_class(address) and self._looks_freed(address):
                return DeadObject(address, self._name(address), None)
        for address, holder in self._held(most_objects):
            if (kinds := self._instances.kinds(address)) and self._looks_freed(address):
                return DeadObject(address, self._name(address), None if "type" in kinds else holder)
        return None

    def describe(self, freed: int, its_type: int, most_objects: int) -> DeadObject:
        """For an object that the guard has seen die."""
        name = None
        with suppress(*DAMAGE):
            name = storable(self._objects.type_at(its_type).name)
        return DeadObject(freed, name, next((by for each, by in self._held(most_objects) if each == freed), None))

    def _held(self, most_objects: int) -> Iterator[tuple[int, str]]:
        """Objects, the nearest first, each with the name of what holds it."""
        queue = deque([*((each, "") for each in self._at_hand), *self._in_frames()])
        entered: set[int] = set()
        while queue and len(entered) < most_objects:
            address, holder = queue.popleft()
            if holder:
                yield address, holder
            if address not in entered and len(queue) < most_objects and self._is_alive(address):
                with suppress(*DAMAGE):
                    kinds = self._instances.kinds(address)
                    queue += ((each, storable(kinds[0])) for each in self._parts(address, kinds) if each)
            entered.add(address)

    def _in_frames(self) -> Iterator[tuple[int, str]]:
        objects, layout = self._objects, self._layout
        for state in self._runtime.thread_states():
            for activation in calls_of(Links(objects), state)[:_MOST_FRAMES]:
                for index, call in enumerate(activation.calls[:_MOST_FRAMES]):
                    if not isinstance(call, Call):
                        continue
                    with suppress(*DAMAGE):
                        # 3.11 releases a returning frame's variables before it unlinks the frame.
                        has_stopped = objects.signed(call.address + layout.frame_stack_top) >= 0
                        holder = "" if layout.minor == 11 and not index and has_stopped else "frame"
                        variables = objects.words(call.address + layout.frame_locals, len(call.code.variables))
                        yield from ((each, holder) for each in variables if each and not each % WORD)
                        yield objects.word(call.address + layout.frame_globals), ""

    def _parts(self, address: int, kinds: tuple[str, ...]) -> Iterator[int]:
        objects, layout = self._objects, self._layout
        yield objects.word(address + layout.object_type)
        if kinds[0] in ("list", "tuple"):
            yield from objects.items(address, _MOST_ITEMS)
        elif kinds[0] == "dict":
            yield from (each for entry in objects.entries(address, _MOST_ITEMS) for each in entry)
        elif kinds[0] in ("set", "frozenset"):
            yield from objects.members(address, _MOST_ITEMS)
        elif kinds[0] == "cell":
            yield objects.word(address + layout.cell_value)
        elif {"type", "module", "function"}.isdisjoint(kinds):  # through those, everything is near
            yield from self._instances.attributes(address).values()

    def _name(self, address: int) -> str:
        kinds = self._instances.kinds(address)
        own = self._instances.lineage(address) if "type" in kinds else ()
        return storable(f"type[{own[0]}]" if own else kinds[0])

    def _is_static_class(self, address: int) -> bool:
        with suppress(*DAMAGE):
            return "type" in self._instances.kinds(address) and self._objects.type_at(address).builtin is not None
        return False

    def _is_alive(self, address: int) -> bool:
        return bool(self._instances.kinds(address)) and 0 < self._count(address) < _IMMORTAL

    def _looks_freed(self, address: int) -> bool:
        """Python's allocator leaves the type alone, and may put a link to another block in the count's place."""
        count = self._count(address)
        return _LOWEST_COUNT < count <= 0 or count >> _POOL_BITS == address >> _POOL_BITS

    def _count(self, address: int) -> int:
        with suppress(*DAMAGE):
            return self._objects.signed(address, WORD)
        return _IMMORTAL

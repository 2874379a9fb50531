"""`_PyRuntime` and what hangs from it: interpreters, their GILs and their thread states."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.objects import DAMAGE, Objects

_MAX_LIST = 100_000


class Gil(NamedTuple):
    extent: range
    enabled: bool
    holder: int | None
    """The thread state that holds it."""


class ThreadState(NamedTuple):
    address: int
    thread_id: int
    native_id: int | None


class Runtime:
    def __init__(self, objects: Objects, address: int) -> None:
        self._objects = objects
        self._layout = objects.layout
        self._address = address
        first = objects.word(address + self._layout.runtime_interpreters)
        self.interpreters = objects.linked(first, self._layout.interp_next, _MAX_LIST)
        """Newest first, so the main one is last. There are none before start-up and after shutdown."""
        self.is_damaged = bool(first) and not self.interpreters

    def is_finalizing(self) -> bool:
        return self._objects.word(self._address + self._layout.runtime_finalizing) != 0

    def is_exiting(self) -> bool | None:
        """Whether shutdown has begun, which is well before finalizing. Only 3.12 and later keep track."""
        if self._layout.interp_exiting == ABSENT or not self.interpreters:
            return None
        return self._any_set([self.interpreters[-1] + self._layout.interp_exiting])

    def is_collecting(self) -> bool | None:
        return self._any_set([collector + self._layout.gc_collecting for collector in self.collectors()])

    def collectors(self) -> list[int]:
        """The state of each garbage collector."""
        if self._layout.interp_gc == ABSENT:
            return [self._address + self._layout.runtime_gc]
        return [each + self._layout.interp_gc for each in self.interpreters]

    def gils(self) -> list[Gil]:
        layout = self._layout
        if layout.runtime_gil != ABSENT:
            return [self._gil(self._address + layout.runtime_gil)]
        found = {}
        for interpreter in self.interpreters:
            with contextlib.suppress(*DAMAGE):
                address = self._objects.word(interpreter + layout.interp_gil)
                found[address] = self._gil(address)
        return list(found.values())

    def thread_states(self) -> Iterator[ThreadState]:
        layout, word = self._layout, self._objects.word
        for interpreter in self.interpreters:
            with contextlib.suppress(*DAMAGE):
                first = word(interpreter + layout.interp_threads)
                for address in self._objects.linked(first, layout.thread_next, _MAX_LIST):
                    if word(address + layout.thread_interp) != interpreter:
                        break
                    native_id = word(address + layout.thread_native_id) if layout.thread_native_id != ABSENT else 0
                    # A state has no id until its thread has started.
                    if thread_id := word(address + layout.thread_id):
                        yield ThreadState(address, thread_id, native_id or None)

    def _gil(self, address: int) -> Gil:
        layout, objects = self._layout, self._objects
        enabled = layout.gil_enabled == ABSENT or objects.signed(address + layout.gil_enabled) != 0
        is_held = enabled and objects.signed(address + layout.gil_locked) == 1
        holder = objects.word(address + layout.gil_holder) if is_held else None
        return Gil(range(address, address + layout.gil_size), enabled, holder)

    def _any_set(self, addresses: list[int]) -> bool | None:
        """None unless each of these flags can be read and is 0 or 1."""
        try:
            flags = {self._objects.signed(address) for address in addresses}
        except DAMAGE:
            return None
        return 1 in flags if flags and flags <= {0, 1} else None

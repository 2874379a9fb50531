"""Unwinds through the trampolines that `python -X perf` generates, which have no unwind information."""

import re
from typing import Any, Dict, List, NamedTuple, Set, Tuple

import gdb
from gdb import unwinder

from . import threads

# Before version 10, gdb dies if an unwinder reads a register in the caller of an inlined function.
_IS_TOO_OLD = re.search(r"(^|\s)[89]\.\d", gdb.VERSION) is not None
followed: Set[int] = set()
"""The program counters of the trampolines that were unwound."""


class _FrameId(NamedTuple):
    sp: Any
    pc: Any


class _Trampolines(NamedTuple):
    spans: List[Tuple[int, int]]
    shapes: Dict[str, List[str]]
    """The code after each one's call, in hex, and the registers that it pops."""
    kept: List[str]
    pc: str
    sp: str


class _Unwinder(unwinder.Unwinder):  # type: ignore[misc]
    def __init__(self, known: _Trampolines) -> None:
        super().__init__("segdbg trampolines")
        self._known = known

    def __call__(self, frame: Any) -> Any:
        pc = threads.register(frame, self._known.pc)
        if any(start <= pc < end for start, end in self._known.spans):
            for code, popped in self._known.shapes.items():
                try:
                    if bytes(gdb.selected_inferior().read_memory(pc, len(code) // 2)).hex() == code:
                        caller = self._caller(frame, popped)
                        followed.add(pc)
                        return caller
                except gdb.error:
                    continue
        return None

    def _caller(self, frame: Any, popped: List[str]) -> Any:
        """Do as the rest of the trampoline would."""
        known = self._known
        sp = frame.read_register(known.sp)
        slots = sp.cast(sp.type.pointer())
        values = {name: frame.read_register(name) for name in known.kept}
        values.update((name, slots[index]) for index, name in enumerate(popped) if name)
        values[known.sp] = (slots + len(popped)).cast(sp.type)
        caller = frame.create_unwind_info(_FrameId(values[known.sp], frame.read_register(known.pc)))
        for name, value in values.items():
            value.fetch_lazy()
            caller.add_saved_register(name, value)
        return caller


def follow(**known: Any) -> None:
    if not _IS_TOO_OLD:
        unwinder.register_unwinder(None, _Unwinder(_Trampolines(**known)), replace=True)
        gdb.invalidate_cached_frames()

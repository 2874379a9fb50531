"""Unwinds through the trampolines that `python -X perf` generates, which have no unwind information."""

from typing import Any, Dict, List, NamedTuple, Tuple

import gdb
from gdb import unwinder

from . import threads


class _FrameId(NamedTuple):
    sp: Any
    pc: Any


class _Unwinder(unwinder.Unwinder):  # type: ignore[misc]
    def __init__(self, spans: List[Tuple[int, int]], shapes: Dict[str, List[str]], registers: List[str]) -> None:
        super().__init__("segdbg trampolines")
        self._spans, self._shapes, self._registers = spans, shapes, registers

    def __call__(self, frame: Any) -> Any:
        pc = threads.register(frame, "pc")
        if any(start <= pc < end for start, end in self._spans):
            for code, popped in self._shapes.items():
                try:
                    if bytes(gdb.selected_inferior().read_memory(pc, len(code) // 2)).hex() == code:
                        return self._caller(frame, popped)
                except gdb.error:
                    continue
        return None

    def _caller(self, frame: Any, popped: List[str]) -> Any:
        """Do as the rest of the trampoline would."""
        sp = frame.read_register("sp")
        slots = sp.cast(gdb.lookup_type("unsigned long long").pointer())
        values = {name: frame.read_register(name) for name in self._registers}
        values.update((name, slots[index]) for index, name in enumerate(popped) if name)
        values["sp"] = (slots + len(popped)).cast(sp.type)
        caller = frame.create_unwind_info(_FrameId(values["sp"], frame.read_register("pc")))
        for name, value in values.items():
            caller.add_saved_register(name, value)
        return caller


def follow(spans: List[Tuple[int, int]], shapes: Dict[str, List[str]], registers: List[str]) -> None:
    """`shapes` has the code after each one's call, in hex, and what it pops. `registers` are those that it keeps."""
    unwinder.register_unwinder(None, _Unwinder(spans, shapes, registers), replace=True)
    gdb.invalidate_cached_frames()

"""Is this signal fatal, and which fault came first? One policy for both launchers.

A JVM takes SIGSEGV thousands of times and lives, while faulthandler catches it, prints and dies. So a handled
fault is only remembered. It becomes the crash if its handler is still running when the process dies, exits or
has had `HANDLER_PATIENCE`.
"""

import struct
import time
from collections import deque
from collections.abc import Mapping
from signal import SIGABRT

from segdbg.linux import proc
from segdbg.model.stop import SI_TKILL, Context, Fault
from segdbg.native.memory import Memory, read_available

HANDLER_PATIENCE = 3.0
"""Seconds after which a handler that has not returned counts as hung."""

_FAULTS_KEPT = 16
_HANDLER_STACK = 1 << 20


def effect_of(fault: Fault, status: dict[str, str]) -> str:
    """`fatal`, `handled` or `ignored`, from the thread's /proc status."""
    if proc.has_signal(status, fault.number, "SigCgt"):
        return "handled"
    # A container's first process ignores what is sent to it, though abort() goes on to kill it by a fault.
    is_abort = fault.number == SIGABRT and fault.code == SI_TKILL and fault.sender == 1
    is_immune = proc.own_id(status, "tgid") == 1 and fault.was_sent and not is_abort
    return "ignored" if is_immune or proc.has_signal(status, fault.number, "SigIgn") else "fatal"


class History:
    """Each thread's last few handled faults. A handler may itself fault and recover, so one is not enough."""

    def __init__(self) -> None:
        self._faults: dict[int, deque[Fault]] = {}
        self._deadlines: dict[int, float] = {}
        self.reported: tuple[Fault, ...] = ()
        """Faults whose handlers hung. The process may yet die of one, or of something new."""

    def __contains__(self, tid: int) -> bool:
        return tid in self._faults

    def record(self, fault: Fault) -> None:
        kept = self._faults.setdefault(fault.tid, deque(maxlen=_FAULTS_KEPT))
        # One entry per position, so that a handler that probes memory in a loop cannot push its own fault out.
        for earlier in [earlier for earlier in kept if earlier.context.position == fault.context.position]:
            kept.remove(earlier)
        kept.append(fault)
        self._deadlines[fault.tid] = time.monotonic() + HANDLER_PATIENCE

    def forget(self, tid: int) -> None:
        self._faults.pop(tid, None)
        self._deadlines.pop(tid, None)
        if self.reported:
            self.reported = tuple(fault for fault in self.reported if fault.tid != tid)

    def take_overdue(self) -> list[int]:
        """The threads whose handlers have had their time. Each is given once."""
        now = time.monotonic()
        overdue = [tid for tid, deadline in self._deadlines.items() if deadline <= now]
        for tid in overdue:
            del self._deadlines[tid]
        return overdue

    @property
    def is_timing(self) -> bool:
        return bool(self._deadlines)

    def unfinished(self, tid: int, sp: int, memory: Memory) -> tuple[Fault, ...]:
        """The faults, not yet reported, whose handlers may be running."""
        return tuple(fault for fault in self._on_stack(tid, sp, memory) if fault not in self.reported)

    def _on_stack(self, tid: int, sp: int, memory: Memory) -> tuple[Fault, ...]:
        """The faults whose signal frames lie above `sp`. A returned handler leaves its frame too: unwind to be sure."""
        faults = self._faults.get(tid, ())
        stack = read_available(memory, sp, _HANDLER_STACK) if faults else b""
        found = [fault for fault in faults if struct.pack("<QQ", *fault.context.position) in stack]
        # A fault inside a handler may be handled on another stack; the first signal frame is then above that fault.
        stack += b"".join(read_available(memory, fault.context.sp, _HANDLER_STACK) for fault in found[-1:])
        return tuple(fault for fault in faults if struct.pack("<QQ", *fault.context.position) in stack)

    def suspects(self, fatal: Fault, contexts: Mapping[int, Context], memory: Memory) -> tuple[Fault, ...]:
        """The handled faults that may have led to `fatal`."""
        found = self._open_faults(fatal.tid, fatal.context, memory)
        if not found and fatal.was_sent:
            # A handler's kill(getpid(), ...) is taken by any thread that does not block it.
            others = (self._open_faults(tid, context, memory) for tid, context in contexts.items() if tid != fatal.tid)
            found = [fault for faults in others for fault in faults if fault.number == fatal.number]
        return tuple(found)

    def _open_faults(self, tid: int, context: Context, memory: Memory) -> list[Fault]:
        unfinished = self._on_stack(tid, context.sp, memory)
        faults = self._faults.get(tid, ())
        return [fault for fault in faults if fault in unfinished or fault.context.position == context.position]

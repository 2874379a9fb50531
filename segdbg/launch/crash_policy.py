"""Which faults are crashes. Every launcher tells this policy what it sees, and does what it answers.

A JVM takes SIGSEGV thousands of times and lives, while faulthandler catches it, prints and dies. So a handled
fault is only remembered. It becomes the crash if its handler is still running when the process dies, when it exits,
or after `HANDLER_PATIENCE`.
"""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from enum import Enum, auto
from signal import SIGABRT

from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import SI_TKILL, Context, Fault, Reason, Stop
from segdbg.native.arch import cpus
from segdbg.native.memory import read_available

HANDLER_PATIENCE = 3.0
"""Seconds after which a handler that has not returned counts as stuck."""
_ECHO_WITHIN = 10.0
"""Seconds after a child's death in which the same signal, raised by its parent, is taken to be passed on."""
_FAULTS_KEPT = 16
"""For each thread. A handler may itself fault and recover, so the last fault alone is not enough."""
_HANDLER_STACK = 1 << 20
"""How far above the stack pointer a handler's signal frame is looked for."""


class Effect(Enum):
    """What a signal does to the process that takes it."""

    FATAL = auto()
    HANDLED = auto()
    IGNORED = auto()


def is_deadly(fault: Fault, status: dict[str, str]) -> bool:
    """Whether delivering it is sure to end the process. A container's first process survives some signals."""
    return proc.own_id(status, "tgid") != 1 and not proc.has_signal(status, fault.number, "SigCgt", "SigIgn")


class CrashPolicy:
    def __init__(self) -> None:
        self._faults: dict[int, deque[Fault]] = {}
        self._deadlines: dict[int, float] = {}
        self._memory: ProcessMemory | None = None
        self._children_died_of: dict[int, dict[int, float]] = {}
        """By parent and signal: when a child last died of it."""
        self.dying: set[int] = set()
        """Processes whose end has been captured. Their later faults are part of the same crash."""
        self.reported: tuple[Fault, ...] = ()
        """Faults whose handlers were reported as stuck. The process may yet die of one, or of something new."""

    def judge(self, fault: Fault, status: dict[str, str]) -> Effect:
        """`status` is the thread's, from /proc. A handled fault is remembered."""
        if proc.has_signal(status, fault.number, "SigCgt"):
            self.remember(fault)
            self.time_handler(fault.tid)
            return Effect.HANDLED
        # A container's first process ignores what is sent to it, though abort() goes on to kill it by a fault.
        is_abort = fault.number == SIGABRT and fault.code == SI_TKILL and fault.sender == 1
        is_immune = proc.own_id(status, "tgid") == 1 and fault.was_sent and not is_abort
        return Effect.IGNORED if is_immune or proc.has_signal(status, fault.number, "SigIgn") else Effect.FATAL

    def remember(self, fault: Fault) -> None:
        """The fault has gone to a handler."""
        kept = self._faults.setdefault(fault.tid, deque(maxlen=_FAULTS_KEPT))
        # One entry per position, so that a handler that probes memory in a loop cannot push its own fault out.
        for earlier in [earlier for earlier in kept if earlier.context.position == fault.context.position]:
            kept.remove(earlier)
        kept.append(fault)

    def has_handled_fault(self, tid: int) -> bool:
        return tid in self._faults

    def time_handler(self, tid: int) -> None:
        self._deadlines[tid] = time.monotonic() + HANDLER_PATIENCE

    def is_timing(self, tid: int) -> bool:
        return tid in self._deadlines

    @property
    def is_timing_handlers(self) -> bool:
        return bool(self._deadlines)

    def take_overdue(self) -> list[int]:
        """The threads that may be stuck in a handler, and must be stopped to find out. Each is given once."""
        now, overdue = time.monotonic(), []
        for tid in [tid for tid, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[tid]
            with suppress(OSError):
                if self.may_be_in_handler(tid):
                    overdue.append(tid)
        return overdue

    def may_be_in_handler(self, tid: int) -> bool:
        """Stopping a thread can make its epoll_wait fail, so one that is blocked is first read from outside."""
        blocked = proc.blocked_at(tid)
        return blocked is None or bool(self.unfinished(tid, blocked.sp))

    @contextmanager
    def reading(self, memory: ProcessMemory) -> Iterator[None]:
        """Read stacks through `memory`, for a process that segdbg may not open by itself."""
        self._memory = memory
        try:
            yield
        finally:
            self._memory = None

    def unfinished(self, tid: int, sp: int) -> tuple[Fault, ...]:
        """The thread's faults that have no report yet, and whose handlers may be running."""
        return tuple(fault for fault in self._on_stack(tid, sp) if fault not in self.reported)

    def open_faults(self, tid: int, context: Context) -> list[Fault]:
        """The thread's faults whose handlers may be running, or have returned to the place of the fault."""
        on_stack, faults = self._on_stack(tid, context.sp), self._faults.get(tid, ())
        return [fault for fault in faults if fault in on_stack or fault.context.position == context.position]

    def fatal_stop(self, pid: int, when: float, contexts: Mapping[int, Context], fatal: Fault) -> Stop:
        """Its suspects are the handled faults that may have led to `fatal`."""
        found = self.open_faults(fatal.tid, fatal.context)
        if not found and fatal.was_sent:
            # A handler's kill(getpid(), ...) is taken by any thread that does not block it.
            others = (self.open_faults(tid, context) for tid, context in contexts.items() if tid != fatal.tid)
            found = [fault for faults in others for fault in faults if fault.number == fatal.number]
        is_echo = False
        child_died_at = self._children_died_of.get(pid, {}).get(fatal.number)
        if child_died_at is not None and time.monotonic() - child_died_at < _ECHO_WITHIN:
            with suppress(OSError):
                is_echo = fatal.sender == proc.own_id(proc.status(fatal.tid), "tgid")
        if is_echo and fatal.number != SIGABRT:  # a handler such as faulthandler may have caught the echo first
            found = [fault for fault in found if (fault.number, fault.sender) != (fatal.number, fatal.sender)]
        contexts = {**contexts, fatal.tid: fatal.context}
        return Stop(pid, Reason.FATAL, when, contexts, fatal, tuple(found), self.reported, is_echo)

    def note_child_died(self, parent: int, number: int) -> None:
        self._children_died_of.setdefault(parent, {})[number] = time.monotonic()

    def note_captured(self, stop: Stop, *, was_crash: bool) -> None:
        if stop.fatal or (was_crash and stop.reason is Reason.HANDLER_EXITED):
            self.dying.add(stop.pid)
        elif was_crash:
            self.reported += stop.suspects

    def forget(self, tid: int) -> None:
        """The thread has ended, and its id may be used again."""
        self._faults.pop(tid, None)
        self._deadlines.pop(tid, None)
        self._children_died_of.pop(tid, None)
        self.dying.discard(tid)
        if self.reported:
            self.reported = tuple(fault for fault in self.reported if fault.tid != tid)

    def _on_stack(self, tid: int, sp: int) -> list[Fault]:
        """The faults whose signal frames lie above `sp`.

        A handler that has returned can leave its frame behind, so capture confirms these by unwinding.
        """
        faults = self._faults.get(tid)
        if not faults:
            return []
        cpu = cpus.of_registers(faults[0].context.registers)
        saved = {fault.context.position: cpu.position_in_signal_frame(fault.context) for fault in faults}
        with nullcontext(self._memory) if self._memory else closing(ProcessMemory(tid)) as memory:
            stack = read_available(memory, sp, _HANDLER_STACK)
            # A fault inside a handler may be handled on another stack. The first signal frame is then above that fault.
            for fault in [fault for fault in faults if saved[fault.context.position] in stack][-1:]:
                stack += read_available(memory, fault.context.sp, _HANDLER_STACK)
        return [fault for fault in faults if saved[fault.context.position] in stack]

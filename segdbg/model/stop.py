"""A stopped process as a launcher hands it to capture. Plain tuples: the wait loop must start fast and stay small."""

from enum import IntEnum
from typing import NamedTuple


class FatalSignal(IntEnum):
    """The signals that are crashes, by Linux's numbers. On Windows and macOS, `signal` has other ones."""

    SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS = 4, 5, 6, 7, 8, 11, 31


FATAL_SIGNALS = frozenset(FatalSignal)
# Values of si_code.
SI_KERNEL, SI_TKILL = 0x80, -6
SEGV_MAPERR, SEGV_ACCERR, BUS_ADRERR, FPE_INTDIV, ILL_ILLOPN = 1, 2, 2, 1, 2


class Context(NamedTuple):
    """A thread's registers, by the CPU's own names."""

    pc: int
    sp: int
    registers: dict[str, int]

    @property
    def position(self) -> tuple[int, int]:
        return self.sp, self.pc


class Fault(NamedTuple):
    """One delivery of a signal that kills unless it is handled."""

    tid: int
    context: Context
    number: int
    code: int | None
    address: int | None = None
    sender: int | None = None
    """As the receiver's PID namespace numbers it."""

    @property
    def was_sent(self) -> bool:
        """Whether a process sent it, as abort() does, rather than the CPU raising it."""
        return self.code is not None and self.code <= 0


class Stop(NamedTuple):
    pid: int
    reason: str
    """`fatal`; `exited` or `hung`, if a handler may have been running then; `hang` or `snapshot`, if asked for."""
    time: float
    contexts: dict[int, Context]
    """By thread id."""
    fatal: Fault | None = None
    suspects: tuple[Fault, ...] = ()
    """Earlier, handled faults that may be the real crash, oldest first."""
    reported: tuple[Fault, ...] = ()
    """Those of them that have a report already, because their handlers hung."""

    @property
    def fault(self) -> Fault | None:
        """The best guess at the crash before any unwinding."""
        return self.fatal or next(iter(self.suspects), None)

    @property
    def live_tid(self) -> int:
        """A thread whose /proc entry describes the process even if the main thread has gone."""
        return self.fault.tid if self.fault else next(iter(self.contexts), self.pid)


class Death(NamedTuple):
    """A process that a signal ended without its ever being stopped."""

    pid: int
    number: int
    argv: list[str]
    is_child: bool
    oom_killed: bool | None
    was_started_by_segdbg: bool = True


def fault_from_fields(tid: int, context: Context, number: int, code: int, *, address: int, sender: int) -> Fault:
    """In a `siginfo_t` the address and the sender share their bytes. The code says which is meant, if either."""
    if code <= 0:
        return Fault(tid, context, number, code, sender=sender)
    return Fault(tid, context, number, code, None if code == SI_KERNEL else address)


def fault_from_siginfo(tid: int, context: Context, siginfo: bytes) -> Fault:
    """Decode a 64-bit Linux `siginfo_t`."""
    number = int.from_bytes(siginfo[:4], "little")
    code = int.from_bytes(siginfo[8:12], "little", signed=True)
    address, sender = int.from_bytes(siginfo[16:24], "little"), int.from_bytes(siginfo[16:20], "little")
    return fault_from_fields(tid, context, number, code, address=address, sender=sender)


class Tail(NamedTuple):
    """The last lines that the job wrote before a stop."""

    lines: list[str]
    recent: list[str]
    """The part in which this process's dying words could be."""
    is_indirect: bool = False
    """It writes to another pipe, whose reader may or may not pass that on."""

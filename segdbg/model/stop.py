"""A stopped process, as a launcher hands it to capture.

These are plain tuples because importing msgspec would slow the start of every job.
"""

import struct
from collections.abc import Sequence
from enum import Enum, IntEnum

from segdbg.model.light_typing import NamedTuple


class FatalSignal(IntEnum):
    """The signals that are crashes, by Linux's numbers. On Windows and macOS, `signal` has other ones."""

    SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS = 4, 5, 6, 7, 8, 11, 31


FATAL_SIGNALS = frozenset(FatalSignal)
DELIBERATE_SIGNALS = frozenset({FatalSignal.SIGABRT, FatalSignal.SIGTRAP, FatalSignal.SIGILL})
"""Those with which a program ends itself, often after saying why."""
# Values of si_code.
SI_KERNEL, SI_TKILL, SYS_SECCOMP = 0x80, -6, 1
SEGV_MAPERR, SEGV_ACCERR, BUS_ADRALN, BUS_ADRERR, FPE_INTDIV, ILL_ILLOPN = 1, 2, 1, 2, 1, 2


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
    """The id of the process that sent it, in the receiver's PID namespace."""
    floats: bytes = b""
    """The floating-point registers, as ptrace and cores give them. Empty where they are not known."""

    @property
    def was_sent(self) -> bool:
        """Whether a process sent it, as abort() does, rather than the CPU raising it."""
        return self.code is not None and self.code <= 0


class Reason(Enum):
    """Why a process was stopped. A value is the report's word for it: its `kind`, or its `signal.handler`."""

    FATAL = "fatal"
    HANDLER_EXITED = "exited"
    """The process is exiting while a fault's handler may still be running."""
    HANDLER_EXECS = "exec"
    """The same, for a process that is about to become another program."""
    HANDLER_STUCK = "hung"
    """A fault's handler may have been running for too long."""
    SANITIZER_EXITED = "sanitizer"
    """AddressSanitizer is exiting after an error. There is no signal, and the stop's `fatal` is a stand-in abort."""
    TIMED_OUT = "hang"
    SNAPSHOT = "snapshot"
    KILLED = "killed"
    """SIGKILL is ending the process, which has stopped on its way out."""
    SIGNALLED = "signalled"
    """Its parent has sent it a signal with which supervisors end a stuck worker."""
    WAITS_FOR_WORKER = "supervisor"
    """It is that parent, and gets no report."""

    @property
    def is_crash(self) -> bool:
        return self not in (Reason.TIMED_OUT, Reason.SNAPSHOT, Reason.KILLED, Reason.SIGNALLED, Reason.WAITS_FOR_WORKER)


class Stop(NamedTuple):
    pid: int
    reason: Reason
    time: float
    contexts: dict[int, Context]
    """By thread id."""
    fatal: Fault | None = None
    suspects: tuple[Fault, ...] = ()
    """Earlier, handled faults that may be the real crash, oldest first."""
    reported: tuple[Fault, ...] = ()
    """Earlier faults that have a report already, because their handlers were stuck."""
    is_echo: bool = False
    """Whether the process has sent itself the signal that one of its children died of, as `timeout` does."""

    @property
    def fault(self) -> Fault | None:
        """The best guess at the crash before any unwinding."""
        return self.fatal or next(iter(self.suspects), None)

    @property
    def live_tid(self) -> int:
        """A thread whose /proc entry describes the process even if the main thread has gone."""
        return self.fault.tid if self.fault else next(iter(self.contexts), self.pid)


class Death(NamedTuple):
    """A process that a signal ended with no stop at that signal."""

    pid: int
    number: int
    argv: list[str]
    is_child: bool
    oom_killed: bool | None
    was_started_by_segdbg: bool = True
    from_outside: bool | None = None
    resident_bytes: int | None = None


def fault_from_fields(tid: int, context: Context, number: int, code: int, address: int) -> Fault:
    """In a `siginfo_t` the address and the sender share their bytes. The code says which is meant, if either."""
    if code <= 0:
        return Fault(tid, context, number, code, sender=address & 0xFFFFFFFF)
    return Fault(tid, context, number, code, None if code == SI_KERNEL else address)


def fault_from_siginfo(tid: int, context: Context, siginfo: bytes) -> Fault:
    """Decode a 64-bit Linux `siginfo_t`."""
    number, _errno, code, address = struct.unpack_from("<iii4xQ", siginfo)
    return fault_from_fields(tid, context, number, code, address)


class Tail(NamedTuple):
    """The last lines that the job wrote before a stop."""

    lines: list[str]
    recent: list[str]
    """The lines since the job's previous crash. This process's dying words are looked for here first."""
    is_indirect: bool = False
    """Whether the process writes to another pipe than the job's, so that these lines may not be its own."""
    shared: Sequence[str] = ()
    """The lines before those, which the `rivals` may have written as well."""
    rivals: int = 0
    """How many other processes ended themselves just before this one."""

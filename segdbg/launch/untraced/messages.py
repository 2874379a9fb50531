"""What the handler sends. The layouts are those of preload/handler/handler.h."""

import struct

from segdbg.model.light_typing import NamedTuple
from segdbg.model.stop import Context, Fault, Reason, fault_from_siginfo
from segdbg.native.arch import cpus
from segdbg.native.memory import Memory, read_available

_MOMENT = struct.Struct("=IHHQQ24s456sQ")
_HEAD = struct.Struct("=16sIIQ")
MOMENT_SIZE = _MOMENT.size
HANDLED_SIZE = 32 * MOMENT_SIZE
GREETING_SIZE = _HEAD.size + MOMENT_SIZE + HANDLED_SIZE
_OCCASIONS = (Reason.FATAL, Reason.HANDLER_EXITED, Reason.HANDLER_EXECS, Reason.HANDLER_STUCK, Reason.WAITS_FOR_WORKER)


class Moment(NamedTuple):
    """A thread as a signal found it."""

    tid: int
    """As the process knows it, which differs inside a container."""
    is_open: bool
    """Whether the job's handler for that signal may still be running."""
    was_told: bool
    """Whether that handler has tried to exit or exec before, and so has its report."""
    since: float
    """On the monotonic clock."""
    siginfo: bytes
    context: Context
    floats_at: int

    @property
    def number(self) -> int:
        return fault_from_siginfo(self.tid, self.context, self.siginfo).number

    @property
    def receiver(self) -> int | None:
        """For a signal that the process is about to send. It stands where a sender's id would."""
        return fault_from_siginfo(self.tid, self.context, self.siginfo).sender

    def fault(self, tid: int, memory: Memory) -> Fault:
        floats = read_available(memory, self.floats_at, cpus.of_kernel().kernel_floats_size)
        return fault_from_siginfo(tid, self.context, self.siginfo)._replace(floats=floats)


class Greeting(NamedTuple):
    token: bytes
    reason: Reason
    """HANDLER_STUCK only says that a handler of the job's has begun, and the process does not wait for an answer."""
    pid: int
    handled_at: int
    """Where the process keeps `handled`."""
    own: Moment
    handled: list[Moment]


def read_greeting(data: bytes) -> Greeting | None:
    """None if it is something else."""
    if len(data) != GREETING_SIZE:
        return None
    token, occasion, pid, handled_at = _HEAD.unpack_from(data)
    if occasion >= len(_OCCASIONS):
        return None
    own, handled = read_moment(data[_HEAD.size : -HANDLED_SIZE]), read_handled(data[-HANDLED_SIZE:])
    return Greeting(token, _OCCASIONS[occasion], pid, handled_at, own, handled)


def read_handled(data: bytes) -> list[Moment]:
    """The faults that went to the job's handlers, oldest first."""
    moments = (read_moment(data[start : start + MOMENT_SIZE]) for start in range(0, len(data), MOMENT_SIZE))
    return sorted((moment for moment in moments if moment.tid), key=lambda moment: moment.since)


def read_moment(data: bytes) -> Moment:
    tid, is_open, was_told, since, thread_pointer, siginfo, ucontext, floats_at = _MOMENT.unpack(data)
    context = cpus.of_kernel().context_from_handler(ucontext, thread_pointer)
    return Moment(tid, bool(is_open), bool(was_told), since / 1e9, siginfo, context, floats_at)

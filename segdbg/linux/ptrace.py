"""The ptrace requests that segdbg uses. A tracee is written to only to finish a call that tracing cut short."""

import ctypes
import os
import signal
from contextlib import suppress
from typing import NamedTuple

from segdbg.linux.seizing import libc, request
from segdbg.model.stop import Context, Fault, fault_from_siginfo
from segdbg.native.arch import cpus

CONT, DETACH, SYSCALL, LISTEN = 7, 17, 24, 0x4208
_GETREGS, _GETEVENTMSG, _GETSIGINFO, _INTERRUPT = 12, 0x4201, 0x4202, 0x4207
_PEEKDATA, _PEEKUSER, _POKEDATA, _SETREGS, _GETFPREGS = 2, 3, 5, 13, 14
EVENT_FORK, EVENT_VFORK, EVENT_EXIT, EVENT_STOP = 1, 2, 6, 128
INTERRUPTED = EVENT_STOP << 8 | signal.SIGTRAP
"""The stop after `interrupt` or SIGCONT, and a new thread's first."""
SYSCALL_STOP = signal.SIGTRAP | 0x80
ALL_CHILDREN = 0x40000000  # __WALL: threads too
_SIGINFO_SIZE = 128
_CPU = cpus.of_kernel()


class Resume(NamedTuple):
    """How a stopped thread goes on as if it had not been traced."""

    request: int
    signal: int = 0


def resume_for(status: int) -> Resume:
    event, number = divmod(status, 256)
    if event == EVENT_STOP and number != signal.SIGTRAP:
        return Resume(LISTEN)  # a job-control stop: stay stopped until SIGCONT
    return Resume(CONT, 0 if event or number == SYSCALL_STOP else number)


def resume(tid: int, how: Resume) -> None:
    """A thread that SIGKILL has taken meanwhile is no error."""
    libc.ptrace(how.request, tid, None, how.signal)


def interrupt(tid: int) -> None:
    request(_INTERRUPT, tid, 0)


def context(tid: int) -> Context:
    return _CPU.context_from_kernel(_fetch(_GETREGS, tid, _CPU.kernel_registers_size))


def call_number(tid: int) -> int:
    """The system call that a stopped thread is in, or -1. This is much quicker than `context`."""
    return int(libc.ptrace(_PEEKUSER, tid, _CPU.call_number_offset, None))


def set_context(tid: int, new: Context) -> None:
    buffer = ctypes.create_string_buffer(_CPU.context_to_kernel(new))
    request(_SETREGS, tid, ctypes.addressof(buffer))


def write_word(tid: int, address: int, value: int) -> None:
    request(_POKEDATA, tid, value, address)


def fault(tid: int) -> Fault:
    found = fault_from_siginfo(tid, context(tid), _fetch(_GETSIGINFO, tid, _SIGINFO_SIZE))
    return found._replace(floats=_fetch(_GETFPREGS, tid, _CPU.kernel_floats_size))


def event_message(tid: int) -> int:
    return int.from_bytes(_fetch(_GETEVENTMSG, tid, 8), "little")


def signal_thread(pid: int, tid: int, number: int) -> None:
    libc.syscall(_CPU.call_numbers["tgkill"], pid, tid, number)


def peek(tid: int | None = None) -> os.waitid_result | None:
    """The next event, not collected: if segdbg collected a signal's stop and then died, the signal would be lost."""
    flags = os.WEXITED | os.WNOHANG | os.WNOWAIT | ALL_CHILDREN
    try:
        return os.waitid(os.P_ALL, 0, flags) if tid is None else os.waitid(os.P_PID, tid, flags)
    except ChildProcessError:
        return None


def is_zero_at(tid: int, address: int) -> bool:
    """One system call, where opening the tracee's memory would cost too much. False if nothing is mapped there."""
    return bool(libc.ptrace(_PEEKDATA, tid, address, None) == 0)


def exit_status(event: os.waitid_result) -> int:
    """The status that it exited with, or minus the signal that killed it."""
    return event.si_status if event.si_code == os.CLD_EXITED else -event.si_status


def take(tid: int, *, exit_too: bool) -> None:
    """Collect the event that `peek` showed. Without `exit_too`, an exit that has just replaced a stop is left alone."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, tid, (os.WEXITED if exit_too else os.WSTOPPED) | os.WNOHANG | ALL_CHILDREN)


def _fetch(kind: int, tid: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    request(kind, tid, ctypes.addressof(buffer))
    return buffer.raw

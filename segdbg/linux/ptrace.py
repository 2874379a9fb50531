"""The ptrace requests that segdbg uses. A tracee is written to only to undo what tracing has changed."""

import ctypes
import os
import signal
from contextlib import suppress

from segdbg.linux import proc, seizing
from segdbg.linux.seizing import libc, request
from segdbg.model.light_typing import NamedTuple
from segdbg.model.stop import Context, Fault, fault_from_siginfo
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import SystemCall
from segdbg.native.memory import WORD

CONT, DETACH, SYSCALL, LISTEN = seizing.CONT, 17, 24, 0x4208
_GETEVENTMSG, _GETSIGINFO, _GETREGSET, _SETREGSET, _INTERRUPT = 0x4201, 0x4202, 0x4204, 0x4205, 0x4207
_PEEKDATA, _PEEKUSER, _POKEDATA = 2, 3, 5
_GENERAL, _FLOATS = 1, 2  # sets of registers
# x86-64 has requests of its own for these. They give a 32-bit program's registers in the 64-bit layout too.
_OLDER_REQUESTS = {(_GETREGSET, _GENERAL): 12, (_SETREGSET, _GENERAL): 13, (_GETREGSET, _FLOATS): 14}
EVENT_FORK, EVENT_VFORK, EVENT_EXIT, EVENT_STOP = 1, 2, 6, 128
EXITING = EVENT_EXIT << 8 | signal.SIGTRAP
INTERRUPTED = EVENT_STOP << 8 | signal.SIGTRAP
"""The stop after `interrupt` or SIGCONT, and a new thread's first."""
SYSCALL_STOP = signal.SIGTRAP | 0x80
ALL_CHILDREN = 0x40000000  # __WALL: threads too
_SIGINFO_SIZE, _CALL_NUMBER_SIZE = 128, 4
_CPU = cpus.of_kernel()
_USES_SETS = bool(_CPU.extra_registers)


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
    found = _CPU.context_from_kernel(_read_set(tid, _GENERAL, _CPU.kernel_registers_size))
    for number, name in _CPU.extra_registers.items():
        found.registers[name] = int.from_bytes(_read_set(tid, number, WORD), "little")
    return found


def set_context(tid: int, new: Context) -> None:
    _write_set(tid, _GENERAL, _CPU.context_to_kernel(new))


def likely_call_number(tid: int) -> int:
    """If a stopped thread is in a system call, then in this one. This is much quicker than `context`."""
    if _USES_SETS:
        return int.from_bytes(_read_set(tid, _GENERAL, _CPU.call_number_offset + WORD)[-WORD:], "little")
    return int(libc.ptrace(_PEEKUSER, tid, _CPU.call_number_offset, None))


def system_call(tid: int, stopped_at: Context) -> SystemCall | None:
    """Its first argument may be wrong once it has ended: see `with_first_argument`."""
    return _CPU.system_call(stopped_at, _Code(tid))


def with_first_argument(tid: int, call: SystemCall) -> SystemCall:
    """On aarch64 the result replaces it. /proc shows the kernel's copy, but only of a thread that is in a call."""
    if _CPU.call_number_set is None:
        return call
    forgotten = _read_set(tid, _CPU.call_number_set, _CALL_NUMBER_SIZE)
    _write_set(tid, _CPU.call_number_set, _CPU.call_numbers[call.name or ""].to_bytes(_CALL_NUMBER_SIZE, "little"))
    try:
        blocked = proc.blocked_at(tid)
    finally:
        _write_set(tid, _CPU.call_number_set, forgotten)
    if blocked is None:  # it runs, so SIGKILL has woken it
        raise ProcessLookupError
    return call._replace(arguments=blocked.arguments)


def write_word(tid: int, address: int, value: int) -> None:
    request(_POKEDATA, tid, value, address)


def fault(tid: int) -> Fault:
    found = fault_from_siginfo(tid, context(tid), _fetch(_GETSIGINFO, tid, _SIGINFO_SIZE))
    return found._replace(floats=_read_set(tid, _FLOATS, _CPU.kernel_floats_size))


def is_event(found: Fault) -> bool:
    """Whether `fault` has read one of ptrace's own stops, which look like a SIGTRAP."""
    return found.number == signal.SIGTRAP and (found.code or 0) >> 8 > 0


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


def take(tid: int, *, exit_too: bool) -> os.waitid_result | None:
    """Collect the event that `peek` showed. Without `exit_too`, an exit that has just replaced a stop is left alone."""
    with suppress(ChildProcessError):
        return os.waitid(os.P_PID, tid, (os.WEXITED if exit_too else os.WSTOPPED) | os.WNOHANG | ALL_CHILDREN)
    return None


def _fetch(kind: int, tid: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    request(kind, tid, ctypes.addressof(buffer))
    return buffer.raw


def _read_set(tid: int, number: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    _transfer_set(_GETREGSET, tid, number, buffer)
    return buffer.raw


def _write_set(tid: int, number: int, data: bytes) -> None:
    _transfer_set(_SETREGSET, tid, number, ctypes.create_string_buffer(data, len(data)))


def _transfer_set(kind: int, tid: int, number: int, buffer: "ctypes.Array[ctypes.c_char]") -> None:
    if _USES_SETS:
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
        request(kind, tid, ctypes.addressof(vector), number)
    else:
        request(_OLDER_REQUESTS[kind, number], tid, ctypes.addressof(buffer))


class _Code(NamedTuple):
    """A few bytes of a tracee's memory, where opening it would cost too much."""

    tid: int

    def read(self, address: int, size: int) -> bytes:
        skip = address % WORD
        words = (libc.ptrace(_PEEKDATA, self.tid, at, None) for at in range(address - skip, address + size, WORD))
        return b"".join(word.to_bytes(WORD, "little", signed=True) for word in words)[skip : skip + size]

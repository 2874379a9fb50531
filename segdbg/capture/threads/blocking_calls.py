"""What a blocked thread is waiting for, from its system call and libc's lock words."""

import struct

from segdbg.capture.target import Target
from segdbg.capture.threads import musl_locks
from segdbg.capture.threads.python_frames import Python
from segdbg.linux import proc
from segdbg.model.facts import Wait
from segdbg.model.stop import Context
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import SystemCall
from segdbg.native.memory import read_available

_FUTEX_WAITS = (0, 9)  # FUTEX_WAIT, FUTEX_WAIT_BITSET
_FUTEX_LOCKS_PI = (6, 13)  # FUTEX_LOCK_PI, FUTEX_LOCK_PI2
_FUTEX_COMMAND = 0x7F  # the operation without its flags
_FUTEX_PRIVATE = 0x80
_LARGEST_ID = 1 << 22  # PID_MAX_LIMIT
_CONTENDED = 2  # a plain mutex's lock word while threads wait for it
_OWNER_BITS = 0x3FFFFFFF  # FUTEX_TID_MASK
_FUTEX_WORD = 0xFFFFFFFF
_MUTEX = struct.Struct("<IIiIi")  # lock, count, owner, users, kind
_WAITS_FOR = {
    **dict.fromkeys(("nanosleep", "clock_nanosleep"), "sleep"),
    **dict.fromkeys(("wait4", "waitid"), "child"),
    **dict.fromkeys(("pause", "rt_sigsuspend", "rt_sigtimedwait"), "signal"),
    # The kernel resumes a timed wait that was interrupted before under this name, whatever it was.
    **dict.fromkeys(("restart_syscall", "semop", "semtimedop"), "other"),
    "futex": "futex",
}
# Which argument of a call is its time limit.
_MILLISECONDS_AT = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_TIMESPEC_AT = {"futex": 3, "ppoll": 2, "select": 4, "pselect6": 4, "epoll_pwait2": 3, "rt_sigtimedwait": 2}
_NEGATIVE = 1 << 31


def wait_of(context: Context, target: Target, python: Python) -> Wait | None:
    call = target.cpu.system_call(context, target.memory)
    if call is None:
        return None
    first = call.arguments[0]
    gils = python.state.gil_addresses if python.state else []
    # A wait for the GIL times out every 5 ms and starts again, so it need not be blocked at this instant.
    is_waiting = call.name in ("futex", "restart_syscall") and call.arguments[1] & _FUTEX_COMMAND in _FUTEX_WAITS
    if is_waiting and any(_is_part_of(gil, first, target) for gil in gils):
        return Wait(on="gil", call=call.name, address=hex(first), owner=python.gil_holder)
    if not call.was_blocked:
        return None
    if call.name == "futex":
        return _futex_wait(call, target)
    return _plain_wait(call)


def wait_seen_from_outside(tid: int) -> Wait | None:
    """What /proc tells of a thread that cannot be stopped."""
    if (blocked := proc.blocked_at(tid)) is None or blocked.call < 0 or not proc.status(tid)["State"].startswith("S"):
        return None
    name = next((name for name, number in cpus.of_kernel().call_numbers.items() if number == blocked.call), None)
    return _plain_wait(SystemCall(name, blocked.arguments, 0))


def _plain_wait(call: SystemCall) -> Wait:
    name, arguments = call.name or "", call.arguments
    if name == "restart_syscall" and _is_endless_poll(*arguments[:3]):
        return Wait(on="io", call="poll")
    if name in ("select", "pselect6") and arguments[0] == 0:
        return Wait(on="sleep", call=name, timed=True)  # time.sleep before 3.11
    on = _WAITS_FOR.get(name, "io") if name else "other"
    has_milliseconds = name in _MILLISECONDS_AT and not arguments[_MILLISECONDS_AT[name]] & _NEGATIVE
    has_limit = has_milliseconds or bool(name in _TIMESPEC_AT and arguments[_TIMESPEC_AT[name]])
    return Wait(on=on, call=call.name, timed=has_limit or on == "sleep" or name == "restart_syscall")


def _is_endless_poll(descriptors: int, count: int, milliseconds: int) -> bool:
    """The one call without a time limit that is resumed like those with one. Its arguments are still in place."""
    is_futex = count & _FUTEX_COMMAND in _FUTEX_WAITS
    return descriptors > _LARGEST_ID and count < _FUTEX_PRIVATE and not is_futex and bool(milliseconds & _NEGATIVE)


def _is_part_of(gil: range, futex: int, target: Target) -> bool:
    return futex in gil or (target.has_musl and musl_locks.waits_on_condition_in(gil, futex, target))


def _futex_wait(call: SystemCall, target: Target) -> Wait:
    address, operation, expected, timeout = call.arguments[:4]
    on, owner = _futex_owner(address, operation & _FUTEX_COMMAND, expected & _FUTEX_WORD, target)
    # The owner of a mutex that processes share may be in another process.
    abandoned = on == "mutex" and owner is None and bool(operation & _FUTEX_PRIVATE and target.process.forked)
    on = on if owner else "futex"
    return Wait(on=on, call="futex", address=hex(address), owner=owner, timed=timeout != 0, abandoned=abandoned)


def _futex_owner(address: int, command: int, expected: int, target: Target) -> tuple[str, int | None]:
    tid = target.tid_of(address)  # a join waits on a word in the other thread's descriptor
    if tid and (not target.has_musl or musl_locks.is_in_descriptor(address, tid, target)):
        return "thread", tid
    if target.has_musl:
        own_id = musl_locks.mutex_owner(address, target) or 0
        return ("mutex", target.tid_known_as(own_id)) if 0 < own_id <= _LARGEST_ID else ("futex", None)
    data = read_available(target.memory, address, _MUTEX.size)
    if len(data) < _MUTEX.size:
        return "futex", None
    lock, _count, owner, users, _kind = _MUTEX.unpack(data)
    is_plain = command in _FUTEX_WAITS and expected == lock == _CONTENDED
    # A robust or priority-inheriting mutex has its owner in the lock word too.
    names_owner = lock & _OWNER_BITS == owner and (command in _FUTEX_LOCKS_PI or expected == lock)
    is_mutex = users > 0 and 0 < owner <= _LARGEST_ID and (is_plain or names_owner)
    return ("mutex", target.tid_known_as(owner)) if is_mutex else ("futex", None)

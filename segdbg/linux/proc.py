"""What /proc says of a process. Everything raises OSError once the process has gone."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from segdbg.model.light_typing import NamedTuple
from segdbg.native.memory import Region

# Positions in what `_stat` returns.
_STATE, _PARENT, _FLAGS, _USER_TIME, _SYSTEM_TIME, _START_TIME, _EXIT_CODE = 0, 1, 6, 11, 12, 19, 49
_LAST_CPU = 36
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_DUMPS_CORE = 0x200  # PF_DUMPCORE


def read(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()


def strings(pid: int | str, name: str) -> list[bytes]:
    """`cmdline` or `environ`."""
    data = read(pid, name)
    return data.removesuffix(b"\0").split(b"\0") if data else []


def arguments(pid: int) -> list[str]:
    return [os.fsdecode(argument) for argument in strings(pid, "cmdline")]


def as_variables(entries: list[bytes]) -> dict[str, str]:
    return {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries)}


def status(tid: int | str) -> dict[str, str]:
    lines = read(tid, "status").decode(errors="replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def process_of(tid: int) -> int:
    return int(status(tid)["Tgid"])


def own_id(state: dict[str, str], kind: str) -> int:
    """From a `status`: the `pid` or `tgid` by which it knows itself, which differs inside a container."""
    return int(state.get(f"NS{kind}", state[kind.capitalize()]).split()[-1])


def has_signal(state: dict[str, str], number: int, *sets: str) -> bool:
    """Whether a `status` lists the signal in any of `sets`, such as SigCgt."""
    return any(int(state[name], 16) >> (number - 1) & 1 for name in sets)


def _stat(pid: int) -> list[bytes]:
    """The fields of `stat` from the third on: the second is a name that may hold anything."""
    return read(pid, "stat").rpartition(b")")[2].split()


def is_running(tid: int) -> bool:
    """False for a zombie too."""
    try:
        return _stat(tid)[_STATE] not in (b"Z", b"X")
    except OSError:
        return False


def has_running_thread(pid: int) -> bool:
    """A process lives on as a zombie with threads if only its main thread has exited."""
    try:
        return any(map(is_running, threads(pid)))
    except OSError:
        return False


def zombie_status(pid: int) -> int | None:
    """The wait status of a process that has ended and has not been collected."""
    with suppress(OSError):
        if not has_running_thread(pid):
            return int(_stat(pid)[_EXIT_CODE])
    return None


def parent(pid: int) -> int:
    return int(_stat(pid)[_PARENT])


def lineage(pid: int | None) -> Iterator[int]:
    """It and its ancestors, as far as they can be read."""
    with suppress(OSError):
        while pid:
            yield pid
            pid = parent(pid)


def forked_without_exec(pid: int) -> bool:
    return bool(int(_stat(pid)[_FLAGS]) & _FORKED_WITHOUT_EXEC)


def took_the_fatal_signal(tid: int) -> bool:
    """For a thread that is exiting. The kernel marks the one that would dump core, whatever the limit on cores."""
    return bool(int(_stat(tid)[_FLAGS]) & _DUMPS_CORE)


def cpu_ticks(pid: int) -> int:
    return sum(map(int, _stat(pid)[_USER_TIME : _SYSTEM_TIME + 1]))


def uptime(pid: int) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(_stat(pid)[_START_TIME]) / os.sysconf("SC_CLK_TCK")


def resident_bytes(tid: int) -> int:
    return int(read(tid, "statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def threads(pid: int) -> list[int]:
    return sorted(map(int, os.listdir(f"/proc/{pid}/task")))


def threads_by_own_id(pid: int) -> dict[int, int]:
    """Each thread's id, by the one that it has inside its container."""
    found = {}
    for tid in threads(pid):
        with suppress(OSError):
            found[own_id(status(f"{pid}/task/{tid}"), "pid")] = tid
    return found


class Blocked(NamedTuple):
    call: int
    """The system call's number, or -1."""
    arguments: tuple[int, ...]
    sp: int
    pc: int


def blocked_at(tid: int) -> Blocked | None:
    """Where a thread that is not running waits, read without disturbing it."""
    number, *words = read(tid, "syscall").split()
    if not words:
        return None
    *arguments, sp, pc = (int(word, 16) for word in words)
    return Blocked(int(number), tuple(arguments), sp, pc)


def times_asleep(tid: int) -> int:
    """How often the thread has given up its CPU to wait."""
    return int(status(tid)["voluntary_ctxt_switches"])


def seconds_asleep(tid: int) -> float:
    """How long ago a sleeping thread last ran. Each CPU has its own clock for that, so it is read from there."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {int(_stat(tid)[_LAST_CPU])})
    try:
        os.sched_yield()  # brings this thread's own time up to date
        return (_last_ran("thread-self") - _last_ran(tid)) / 1000
    finally:
        os.sched_setaffinity(0, allowed)


def _last_ran(tid: int | str) -> float:
    return float(read(tid, "sched").rpartition(b"se.exec_start")[2].split()[1])


def _all_statuses() -> Iterator[tuple[int, dict[str, str]]]:
    for name in os.listdir("/proc"):
        if name.isdigit():
            with suppress(OSError):
                yield int(name), status(name)


def traced_by(tracer: int) -> list[int]:
    return [pid for pid, state in _all_statuses() if state["TracerPid"] == str(tracer)]


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for child, state in _all_statuses():
        children.setdefault(int(state["PPid"]), []).append(child)
    found = [pid]
    for ancestor in found:
        found += children.pop(ancestor, [])
    return found[1:]


def child_known_as(pid: int, number: int) -> int | None:
    """The child to which `pid` gives that id, which differs inside a container."""
    level = len(status(pid).get("NSpid", "").split()) - 1
    if level <= 0:
        return number
    children = ((child, state) for child, state in _all_statuses() if state["PPid"] == str(pid))
    return next((child for child, state in children if state["NSpid"].split()[level] == str(number)), None)


def regions(tid: int) -> list[Region]:
    found = []
    for line in read(tid, "maps").split(b"\n")[:-1]:
        span, permissions, offset, _device, _inode, *path = line.split(maxsplit=5)
        start, end = span.split(b"-")
        name = os.fsdecode(path[0]).replace("\\012", "\n") if path else ""
        found.append(Region(int(start, 16), int(end, 16), permissions.decode(), int(offset, 16), name))
    return found

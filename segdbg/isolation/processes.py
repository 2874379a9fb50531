"""A sandbox's processes, as its keeper sees them. Orphans become its children, so all are its descendants."""

import glob
import os
import signal
from collections.abc import Iterable
from contextlib import suppress

from segdbg.isolation import outside
from segdbg.linux import proc
from segdbg.linux.signals import send_to_all


def all_own() -> list[int]:
    return proc.descendants(os.getpid())


def is_own(pid: int) -> bool:
    return pid != os.getpid() and os.getpid() in proc.lineage(pid)


def is_own_group(group: int) -> bool:
    """A group lies within one session, and the sandbox's sessions are its own."""
    for pid in all_own():
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                return True
    return False


def own_sockets() -> set[str]:
    return {name[len("socket:[") : -1] for name in open_files(all_own()) if name.startswith("socket:[")}


def has_gpu_open(pids: Iterable[int]) -> bool:
    return any(map(outside.GPU.fullmatch, open_files(pids)))


def open_files(pids: Iterable[int]) -> list[str]:
    names = []
    for link in (link for pid in pids for link in glob.glob(f"/proc/{pid}/fd/*")):
        with suppress(OSError):
            names.append(os.readlink(link))
    return names


def resident_bytes(pids: Iterable[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(OSError):
            total += proc.resident_bytes(pid)
    return total


def end_all() -> None:
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                send_to_all(all_own(), signal.SIGKILL)
                os.waitpid(-1, 0)

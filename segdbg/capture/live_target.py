"""A live process becomes a target."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from segdbg.capture.library_files import Libraries
from segdbg.capture.target import Target, cpu_of, page_size_of
from segdbg.linux import permission, proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.facts import Gap, Process
from segdbg.model.stop import Stop
from segdbg.native.elf.images import DELETED, Image, find_images, relocation_is_undone
from segdbg.native.memory import CachedMemory, Memory

T = TypeVar("T")

_CLOCK_SLACK = 0.05
"""Seconds. A process's start time and a file's modification time are both only as exact as a clock tick."""
_REPLACED_REMEDY = "Do not install or rebuild packages under a running job. Run it again."


def live_target(stop: Stop, memory: ProcessMemory, first_pid: int) -> Target:
    """It raises nothing, since a process may be killed or become unreadable at any point."""
    tid = stop.live_tid
    process = _describe(stop.pid, tid, first_pid)
    started = time.time() - (process.uptime or 0)
    regions = _or(None, lambda: proc.regions(tid)) or []
    states = {
        thread: state
        for thread in _or(None, lambda: proc.threads(stop.pid)) or []
        if (state := _or(None, partial(proc.status, thread)))
    }
    images = find_images(regions, memory, page_size_of(stop, regions))
    target = Target(
        stop=stop,
        process=process,
        memory=CachedMemory(memory, cpu_of(stop).address_mask),
        regions=regions,
        libraries=Libraries(images, memory, _Candidates(tid, process, started, memory), _REPLACED_REMEDY),
        environ=proc.as_variables(_or([], lambda: proc.strings(tid, "environ"))),
        uid=int(states[tid]["Uid"].split()[0]) if tid in states else None,
        root=f"/proc/{tid}/root" if _has_own_root(tid) else "/",
        is_live=True,
        sources_as_of=started + _CLOCK_SLACK,
        thread_names={thread: state["Name"] for thread, state in states.items() if state["State"][0] not in "ZX"},
        own_ids={thread: proc.own_id(state, "pid") for thread, state in states.items()},
    )
    if memory.refusal:
        why = f"it could not be opened: {memory.refusal.strerror}"
        remedy = None
        if isinstance(memory.refusal, PermissionError):
            with suppress(OSError):
                cause, remedy = permission.why_memory_is_closed(tid)
                why += f". {cause}"
        target.gaps.append(Gap(what="the process's memory", why=why, remedy=remedy))
    return target


def _describe(pid: int, tid: int, first_pid: int) -> Process:
    parent = _or(None, lambda: proc.parent(pid))
    forked = _or(None, lambda: proc.forked_without_exec(pid))
    return Process(
        pid=pid,
        parent_pid=parent,
        argv=_or([], lambda: proc.arguments(tid)),
        executable=_or(None, lambda: os.readlink(f"/proc/{tid}/exe").removesuffix(DELETED)),
        cwd=_or(None, lambda: os.readlink(f"/proc/{tid}/cwd")),
        host=os.uname().nodename,
        uptime=_or(None, lambda: round(proc.uptime(pid), 2)),
        resident_bytes=_or(None, lambda: proc.resident_bytes(tid)),
        is_child=pid != first_pid,
        forked=forked,
        parent_threads=_or(None, lambda: len(proc.threads(parent))) if forked and parent else None,
    )


class _Candidates:
    def __init__(self, tid: int, process: Process, started: float, memory: Memory) -> None:
        self._tid, self._executable, self._started, self._memory = tid, process.executable, started, memory

    def __call__(self, image: Image) -> list[str]:
        region = image.first_region
        # These two reach even a deleted file. Only root may open the first.
        paths = [f"/proc/{self._tid}/map_files/{region.start:x}-{region.end:x}"]
        paths += [f"/proc/{self._tid}/exe"] if image.path == self._executable else []
        if image.was_deleted:
            return [image.path, *paths] if image.build_id else paths
        paths = [f"/proc/{self._tid}/root{image.path}", image.path, *paths]
        if not _has_own_root(self._tid):
            del paths[0]  # the plain path is still good when the process has gone
        return [] if self._was_overwritten(image, paths[0]) else paths

    def _was_overwritten(self, image: Image, path: str) -> bool:
        """`cp` onto a loaded library changes its memory too, build id and all."""
        changed = _or(0.0, lambda: os.stat(path).st_ctime) > self._started
        return changed and relocation_is_undone(image, self._memory)


def _has_own_root(tid: int) -> bool:
    """Whether it sees other files than segdbg does, as in a container."""
    links = ("ns/mnt", "root")
    return not all(_or(True, partial(os.path.samefile, f"/proc/{tid}/{link}", f"/proc/self/{link}")) for link in links)


def _or(default: T, read: Callable[[], T]) -> T:
    with suppress(OSError):
        return read()
    return default

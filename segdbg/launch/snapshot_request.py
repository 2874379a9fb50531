"""What `segdbg attach` asks of a segdbg that is following the process already, and how. See `mailbox.py`."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from segdbg.errors import SegdbgError
from segdbg.launch import mailbox
from segdbg.linux import proc
from segdbg.model.options import PythonFrames, ReportOptions
from segdbg.model.report import Report

_POLL = 0.01
_PATIENCE = 30.0
"""Seconds for the running segdbg to take the request up. Under `--launcher gdb` it may be busy with a crash."""


class Request(msgspec.Struct, frozen=True):
    pid: int
    """As the running segdbg knows it."""
    children: bool
    python_frames: PythonFrames
    with_locals: bool
    symbols: str | None
    debuginfod: bool

    def applied_to(self, options: ReportOptions) -> ReportOptions:
        return options._replace(
            python_frames=self.python_frames,
            with_locals=self.with_locals,
            symbols=Path(self.symbols) if self.symbols else None,
            debuginfod=self.debuginfod,
            save_core=False,
        )


def read_request(data: bytes) -> Request | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(data, type=Request)
    return None


def ask_running_segdbg(pid: int, options: ReportOptions, *, children: bool) -> list[Report]:
    """Nothing if no segdbg that this user may ask follows the process."""
    for follower in _followers(pid):
        with suppress(OSError):
            if opened := _open_mailbox(follower):
                symbols = str(options.symbols.absolute()) if options.symbols else None
                known_as = _known_as(pid, follower)
                request = Request(
                    known_as, children, options.python_frames, options.with_locals, symbols, options.debuginfod
                )
                with opened:
                    reports = _exchange(opened, follower, request)
                if not reports and proc.status(pid)["TracerPid"] == str(follower):
                    raise SegdbgError(
                        f"the segdbg that follows this job (process {follower}) could not take the snapshot",
                        "Try again. If it fails again, run the job with $SEGDBG_LOG set to see why.",
                    )
                return reports
    return []


def _followers(pid: int) -> Iterator[int]:
    """Its tracer or, for the launchers that are not its tracer, an ancestor. It may be a segdbg itself, too."""
    with suppress(OSError):
        state = proc.status(pid)
        if tracer := int(state["TracerPid"]):
            yield tracer
        yield from proc.lineage(pid)


def _open_mailbox(pid: int) -> BinaryIO | None:
    def is_mailbox(link: str) -> bool:
        return os.readlink(link) == f"/memfd:{mailbox.NAME} (deleted)"

    for link in (f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")):
        with suppress(FileNotFoundError):
            if is_mailbox(link):
                # Look again at what was opened. The other process could have put any file there for root to write to.
                handle = os.open(link, os.O_PATH)
                try:
                    own_link = f"/proc/self/fd/{handle}"
                    return open(own_link, "r+b", buffering=0) if is_mailbox(own_link) else None
                finally:
                    os.close(handle)
    return None


def _known_as(pid: int, follower: int) -> int:
    """Its id in the follower's PID namespace, which may be a container's."""
    ids, depth = proc.status(pid).get("NStgid", "").split(), len(proc.status(follower).get("NStgid", "").split())
    return int(ids[depth - 1]) if 0 < depth <= len(ids) else pid


def _exchange(file: BinaryIO, follower: int, request: Request) -> list[Report]:
    descriptor = file.fileno()

    def wait_while(state: bytes, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while os.pread(descriptor, 1, 0) == state and proc.is_running(follower):
            if proc.status(follower)["State"].startswith("T") or time.monotonic() > deadline:
                raise SegdbgError(
                    f"the segdbg that follows this job (process {follower}) is stopped, or does not answer",
                    f"Let it go on, with `fg` or `kill -CONT {follower}`, and try again.",
                )
            time.sleep(_POLL)

    fcntl.flock(descriptor, fcntl.LOCK_EX)  # one request at a time
    wait_while(mailbox.AT_WORK, float("inf"))  # for an `attach` that was interrupted
    try:
        file.truncate(0)
        os.pwrite(descriptor, mailbox.ASKED + msgspec.json.encode(request) + b"\n", 0)
        os.kill(follower, signal.SIGCHLD)  # it wakes the wait loop, and is the one signal that the job is not sent
        wait_while(mailbox.ASKED, _PATIENCE)
        wait_while(mailbox.AT_WORK, float("inf"))
        lines = file.read().split(b"\n")[1:-1]
    finally:
        if os.pread(descriptor, 1, 0) != mailbox.AT_WORK:
            file.truncate(0)
    try:
        return [msgspec.json.decode(line, type=Report) for line in lines]
    except msgspec.DecodeError as error:
        cause = f"the answer of the segdbg that follows this job (process {follower}) cannot be read: {error}"
        raise SegdbgError(cause, "Attach with the same version of segdbg as runs the job.") from None

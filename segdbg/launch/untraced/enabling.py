"""`segdbg.enable()`: puts the handler into this running process, with the command that it starts at a crash."""

import ctypes
import os
import sys
import zlib
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import GdbError, SegdbgError
from segdbg.launch.job.preloading import own_library
from segdbg.launch.job.trampoline import c_strings
from segdbg.launch.untraced.inheriting import CallInWorker, pass_on
from segdbg.launch.untraced.last_crash import tell_of_last_crash
from segdbg.launch.untraced.ray_job import collect_as_driver, job_of_worker
from segdbg.linux import permission, proc
from segdbg.storage import destination
from segdbg.storage.folders import choose_out

# The job's path comes last, so that its modules cannot stand in for the standard library's.
_HELPER = "import sys; sys.path += sys.argv[5:]; from segdbg.launch.untraced.helper import main; main(*sys.argv[1:5])"


class _Family(NamedTuple):
    """The process that called enable(), with its forks and workers."""

    first_pid: int
    name: str
    ray_job: str
    """For a worker of Ray: its job's name, which is also what makes all of that job's workers one family."""
    path: list[str]
    """The first one's `sys.path`. A worker has not been given that yet when it is enabled."""


_joined: list[_Family] = []
"""The family of this process, if it is a worker."""


def enable_handler(out: Path | None) -> GdbError | None:
    """Returns why there is no gdb, if there is none."""
    permission.require_own_proc()
    ray = job_of_worker()
    if "ray" in sys.modules and not ray:
        collect_as_driver(choose_out(out).absolute())
    if _is_under_segdbg():
        return None
    path = [os.path.abspath(entry) for entry in sys.path if entry and isinstance(entry, str)]
    family = _Family(os.getpid(), _family_name(), "", path)
    if ray:
        family = family._replace(name=f"{zlib.crc32((ray.name + ray.session).encode()):08x}", ray_job=ray.name)
        if out is None and not os.environ.get(destination.VARIABLE):
            # A worker's own folder may be in a cache that Ray empties, and Ray serves its log folder over HTTP.
            out = Path(ray.session, destination.DEFAULT)
    folder = choose_out(out).absolute()  # the job may change its working folder
    # A worker imports the main module again, and so may repeat its call.
    _install(str(folder), _joined[0]._replace(path=path) if _joined else family)
    if not (_joined or family.ray_job):
        tell_of_last_crash(folder)
    try:
        find_gdb(None)
    except GdbError as error:
        return error
    return None


def enable_in_worker(folder: str, first_pid: int, name: str, ray_job: str, path: list[str]) -> CallInWorker | None:
    _joined[:] = [_Family(first_pid, name, ray_job, path)]
    return None if _is_under_segdbg() else _install(folder, _joined[0])


def _install(folder: str, family: _Family) -> CallInWorker:
    if not _has_own_python():
        raise SegdbgError("sys.executable is no Python that could make reports", "Start the program with `segdbg run`.")
    arguments = [sys.executable, "-I", "-c", _HELPER, folder, str(family.first_pid), family.name, family.ray_job]
    arguments += family.path
    environment = [b"%s=%s" % pair for pair in os.environb.items() if pair[0] != b"LD_PRELOAD"]
    lists = c_strings(list(map(os.fsencode, arguments))), c_strings(environment)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(lists))  # a crash may come after Python has freed every module
    try:
        # PyDLL keeps the GIL, so no Python thread loads a library while the loaded ones are changed.
        ctypes.PyDLL(own_library("handler")).segdbg_enable(*lists)
    except OSError as error:
        raise SegdbgError(f"its library cannot be loaded: {error}", "Install segdbg again, in this system.") from None
    pass_on(call := CallInWorker(family.path, folder, *family))
    return call


@cache
def _family_name() -> str:
    return os.urandom(8).hex()


def _has_own_python() -> bool:
    """In a frozen or an embedding program, sys.executable is that program, which a crash must not start again."""
    path = sys.executable or ""
    return "python" in os.path.basename(path).lower() and not hasattr(sys, "frozen") and os.access(path, os.X_OK)


def _is_under_segdbg() -> bool:
    """As its tracer, the parent of the gdb that is, or through the preloaded handler."""
    with suppress(OSError):
        if tracer := int(proc.status("self")["TracerPid"]):
            commands = (takewhile("--".__ne__, proc.arguments(pid)) for pid in (tracer, proc.parent(tracer)))
            if any(os.path.basename(word) == "segdbg" for command in commands for word in command):
                return True
    return "SEGDBG_HANDLER" in os.environ and hasattr(ctypes.CDLL(None), "segdbg_enable")

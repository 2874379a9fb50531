"""`enable()` in a process of a Ray job. Ray is asked only if the process has imported it, and has connected."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

PATIENCE = 15.0
"""Seconds for one exchange with the cluster."""
# The job's path comes last, so that its modules cannot stand in for the standard library's.
_EXCHANGE = "import sys; sys.path += sys.argv[3:]; import segdbg.launch.untraced.ray_store as s; s.main(*sys.argv[1:3])"


class RayJob(NamedTuple):
    name: str
    """The address of the cluster's store, and the job's id there."""
    is_driver: bool
    logs: str
    """Ray's folder for this node's logs."""


def current_ray_job() -> RayJob | None:
    with suppress(Exception):  # another version of Ray, or its client: the process is then one like any other
        ray = sys.modules["ray"]
        worker = ray._private.worker.global_worker
        if worker.connected:
            name = f"{worker.gcs_client.address}/{worker.current_job_id.hex()}"
            return RayJob(name, worker.mode == ray.SCRIPT_MODE, worker.node.get_logs_dir_path())
    return None


def exchange(task: str, job: str, path: list[str], request: bytes) -> bytes | None:
    """What `ray_store.py` answers, or None.

    It runs in a process of its own, because Ray's client waits for a store that has gone, and then ends its process.
    """
    command = [sys.executable, "-I", "-c", _EXCHANGE, task, job, *path]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, input=request, capture_output=True, timeout=PATIENCE, check=True)
        return done.stdout
    return None


_collecting: list[tuple[int, str, list[str], str]] = []


def collect_at_exit(job: RayJob, path: list[str], folder: str) -> None:
    """For the driver. A notebook does not exit, so a second call collects at once."""
    if _collecting:
        _collect()
    else:
        atexit.register(_collect)
    _collecting[:] = [(os.getpid(), job.name, path, folder)]


def _collect() -> None:
    ((driver, job, path, folder),) = _collecting
    if os.getpid() == driver and (said := exchange("collect", job, path, os.fsencode(folder))):
        with suppress(OSError, ValueError):
            print(said.decode(), end="", file=sys.stderr, flush=True)

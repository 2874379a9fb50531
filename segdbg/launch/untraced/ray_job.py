"""`enable()` in a process of a Ray job. Ray is asked only if the process has imported it.

All that is used of Ray is private to it. With a version that differs, the process is one like any other.
"""

import os
import sys
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple


class RayJob(NamedTuple):
    name: str
    """The address of the cluster's store, and the job's id there."""
    session: str
    """Ray's folder on this node."""


def job_of_worker() -> RayJob | None:
    with suppress(Exception):
        ray = sys.modules["ray"]
        worker = ray._private.worker.global_worker
        if worker.connected and worker.mode != ray.SCRIPT_MODE:
            name = f"{worker.gcs_client.address}/{worker.current_job_id.hex()}"
            return RayJob(name, worker.node.get_session_dir_path())
    return None


_collector: list[tuple[int, Path]] = []
"""The process that called enable(), and its folder for reports."""


def collect_as_driver(out: Path) -> None:
    """Now, since a notebook does not exit, and when Ray disconnects, since it then empties the job's store."""
    with suppress(Exception):
        module = sys.modules["ray"]._private.worker
        if not _collector:
            disconnect = module.disconnect

            @wraps(disconnect)
            def collect_and_disconnect(*arguments: Any, **options: Any) -> Any:
                summary = _collected()
                result = disconnect(*arguments, **options)  # it prints the last of the workers' output
                _say(summary)
                return result

            module.disconnect = collect_and_disconnect
        _collector[:] = [(os.getpid(), out)]
        _say(_collected())


def _collected() -> str:
    summary = ""
    with suppress(Exception):
        ray, ((pid, out),) = sys.modules["ray"], _collector
        worker = ray._private.worker.global_worker
        if worker.connected and worker.mode == ray.SCRIPT_MODE and os.getpid() == pid:
            from segdbg.launch.untraced.ray_store import Store, collect

            for lines in collect(Store(worker.gcs_client, worker.current_job_id.hex()), out):
                summary += lines + "\n"
    return summary


def _say(text: str) -> None:
    if text and sys.stderr:
        with suppress(OSError, ValueError):
            print(text, end="", file=sys.stderr, flush=True)

"""The command that a person would type to run the job again, where the process is only a worker of it."""

import re
from collections.abc import Mapping
from contextlib import suppress

from segdbg.frames.commands import is_kernel, is_worker
from segdbg.linux import proc
from segdbg.model.facts import Process


def typed_command(process: Process, environ: Mapping[str, str]) -> list[str]:
    """Empty if the process's own command is that, or if it cannot be found. The process must be on this machine."""
    notebook = environ.get("JPY_SESSION_NAME", "")
    if is_kernel(process.argv) and re.fullmatch(r"/.*\.ipynb", notebook):
        return ["jupyter", "execute", notebook]
    if not (process.forked or is_worker(process.argv)):
        return []
    with suppress(OSError):
        for pid in proc.lineage(process.parent_pid):
            argv = proc.arguments(pid)
            if not (proc.forked_without_exec(pid) or is_worker(argv)):
                # An orphan's new parent did not start it.
                return argv if re.search(r"python|jupyter|gunicorn|pytest", " ".join(argv[:2])) else []
    return []

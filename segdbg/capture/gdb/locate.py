"""Find a gdb that is fit for the work. It runs before every job, so a good answer is remembered."""

import ctypes
import os
import signal
from contextlib import suppress

from segdbg.errors import GdbError
from segdbg.linux.signals import unblock_all
from segdbg.model.patterns import lazy_pattern

OLDEST = (8, 2)
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
_PROBE_PATIENCE = 20  # seconds
_PYTHON_PROBE = "python import json, sys; print('python-%d' % sys.version_info[0])"
# A distribution's own version comes first, in brackets, and may look like gdb's.
_VERSION = lazy_pattern(r"(?m)^GNU gdb (?:\(.*?\))?\D*((\d+)\.(\d+)\S*)")
# The job's settings for its own Python, loader and allocator break gdb's. debuginfod would go to the network.
_NOT_FOR_GDB = ("PYTHON", "LD_", "MALLOC_", "GLIBC_TUNABLES", "DEBUGINFOD_", "LC_")
_BY_PACKAGE_MANAGER = {
    "apt-get": "apt-get install gdb",
    "dnf": "dnf install gdb",
    "yum": "yum install gdb",
    "zypper": "zypper install gdb",
    "pacman": "pacman -S gdb",
    "apk": "apk add gdb",
}
CONDA_GDB = "conda create -p ~/gdb -c conda-forge gdb && export SEGDBG_GDB=~/gdb/bin/gdb"


def gdb_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_GDB)}
    return kept | {"LC_ALL": "C.UTF-8", "LANGUAGE": "C", "PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def detach_from_job() -> None:
    """Runs in a new gdb before exec, so that it gets no Ctrl-C, dies with segdbg, and has no signal blocked."""
    os.setpgrp()
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    unblock_all()


def cache_path(name: str) -> str:
    """It is relative if the user has no home."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "segdbg", name)


def may_cache_at(path: str) -> bool:
    """Under `sudo -E` the home is another user's, who could neither use nor delete the folders that root made there."""
    if not os.path.isabs(path):
        return False
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.geteuid() != 0 or os.stat(path).st_uid == 0


def find_gdb(asked: str | None) -> str:
    path = gdb_path(asked)
    found = os.stat(path)
    identity = os.fsencode(f"{path} {found.st_ino} {found.st_size} {found.st_ctime_ns}")
    memo = cache_path("checked-gdb")
    with suppress(OSError), open(memo, "rb") as file:
        if file.read() == identity:
            return path
    check_gdb(path)
    with suppress(OSError):
        if may_cache_at(os.path.dirname(memo)):
            os.makedirs(os.path.dirname(memo), exist_ok=True)
            with open(memo, "wb") as written:
                written.write(identity)
    return path


def gdb_or_why_not(asked: str | None) -> str | GdbError:
    """Without gdb there are still Python frames. But a gdb that the user named must work."""
    try:
        return find_gdb(asked)
    except GdbError as error:
        if asked:
            raise
        return error


def gdb_path(asked: str | None) -> str:
    name = asked or os.environ.get("SEGDBG_GDB") or "gdb"
    path = _which(name)
    if path is None:
        raise GdbError(
            "gdb was not found on PATH" if name == "gdb" else f"there is no gdb to run at {name}", gdb_remedy()
        )
    return os.path.abspath(path)


def check_gdb(path: str) -> str:
    """Returns its version."""
    said = _probe(path)
    version = _VERSION.search(said)
    if version is None:
        first_line = said.strip().partition("\n")[0][:200]
        raise GdbError(f"{path} does not answer as gdb does: {first_line or 'it printed nothing'}", gdb_remedy())
    if (int(version[2]), int(version[3])) < OLDEST:
        raise GdbError(f"gdb {version[1]} at {path} is too old: segdbg needs 8.2 or later", gdb_remedy())
    if "python-3" not in said.split():
        raise GdbError(f"gdb at {path} has no working Python 3 in it (gdb-minimal has none)", gdb_remedy())
    return version[1]


def _which(name: str) -> str | None:
    """As `shutil.which`, whose import would slow the start of every job."""
    paths = [name] if os.sep in name else [os.path.join(folder, name) for folder in os.get_exec_path()]
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _probe(path: str) -> str:
    import subprocess

    try:
        return subprocess.run(
            [path, "-nx", "-batch", "-ex", "show version", "-ex", _PYTHON_PROBE],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=gdb_environment(),
            timeout=_PROBE_PATIENCE,
            errors="replace",
        ).stdout
    except OSError as error:
        raise GdbError(f"cannot run gdb at {path}: {error.strerror}", gdb_remedy()) from None
    except subprocess.TimeoutExpired:
        raise GdbError(f"gdb at {path} did not answer within {_PROBE_PATIENCE} s", gdb_remedy()) from None


def gdb_remedy() -> str:
    sudo = "" if os.geteuid() == 0 else "sudo "
    system = next((command for tool, command in _BY_PACKAGE_MANAGER.items() if _which(tool)), None)
    first = f"Install it: {sudo}{system}" if system else "Install your distribution's gdb package."
    return f"{first}\nOr, without root: {CONDA_GDB}\nOr name another one with --gdb PATH."

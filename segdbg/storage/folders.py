"""Where reports go, and where to look for them later. This runs before every job, so it imports little."""

import os
import stat
from pathlib import Path

from segdbg.errors import SegdbgError

DEFAULT = Path("segdbg-reports")
VARIABLE = "SEGDBG_OUT"
REPORT_FILE = "report.json"
TEXT_FILE = "report.txt"
MANIFEST_FILE = "manifest.json"


def choose_out(out: Path | None) -> Path:
    """The folder for this run's reports. It is made only when there is one to save."""
    asked = out or _from_environment()
    if asked is None:
        return DEFAULT if looks_writable(DEFAULT) else private_folder()
    try:
        probe = _nearest_existing(asked) / f".segdbg-{os.urandom(8).hex()}"
        probe.mkdir(0o700)  # permission bits do not tell: root passes them, and NFS or a quota may still refuse
        probe.rmdir()
    except OSError as error:
        option = "--out" if out else VARIABLE
        raise SegdbgError(
            f"cannot save reports in {asked}: {error.strerror}", f"Point {option} at a folder that you can write to."
        ) from None
    return asked


def private_folder() -> Path:
    """A new name in the temporary folder. Nobody can guess it, so nobody can put a folder or a link there first."""
    return _temporary() / f"{_private_prefix()}{os.urandom(8).hex()}"


def private_folders() -> list[Path]:
    """The temporary report folders that this user's earlier runs made."""
    if not hasattr(os, "geteuid"):
        return []
    return sorted(path for path in _temporary().glob(f"{_private_prefix()}*") if _is_private(path))


def default_folders() -> list[Path]:
    """Where a run that started here, with no --out, has put its reports."""
    if asked := _from_environment():
        return [asked]
    return [DEFAULT] if looks_writable(DEFAULT) else [DEFAULT, *private_folders()]


def looks_writable(folder: Path) -> bool:
    """Judged by permissions alone. Nothing is written, because the job may be watching its working folder."""
    try:
        os.getcwd()  # fails if the working folder was deleted
    except OSError:
        return False
    nearest = _nearest_existing(folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def _from_environment() -> Path | None:
    value = os.environ.get(VARIABLE)
    return Path(value) if value else None


def _nearest_existing(path: Path) -> Path:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder)), path)


def _temporary() -> Path:
    choices = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")
    usable = (folder for folder in choices if folder and os.path.isdir(folder) and os.access(folder, os.W_OK))
    return Path(next(usable, "/tmp"))


def _private_prefix() -> str:
    return f"{DEFAULT}-{os.geteuid()}-"


def _is_private(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077

"""Where a run's reports will go. This runs before every job, so it does without pathlib, which is slow to import."""

import os

from segdbg.errors import SegdbgError

DEFAULT = "segdbg-reports"
VARIABLE = "SEGDBG_OUT"
Folder = str | os.PathLike[str]


def usable_out(out: Folder | None) -> str:
    """The folder is made only when there is a report to save."""
    asked = os.environ.get(VARIABLE) if out is None else os.fspath(out) or os.curdir
    if not asked:
        return DEFAULT if looks_writable(DEFAULT) else private_name()
    try:
        probe = os.path.join(_nearest_existing(asked), f".segdbg-{os.urandom(8).hex()}")
        os.mkdir(probe, 0o700)  # permission bits do not tell: root passes them, and NFS or a quota may still refuse
        os.rmdir(probe)
    except OSError as error:
        option = VARIABLE if out is None else "--out"
        raise SegdbgError(
            f"cannot save reports in {asked}: {error.strerror}", f"Point {option} at a folder that you can write to."
        ) from None
    return asked


def looks_writable(folder: Folder) -> bool:
    """Judged by permissions alone. Nothing is written, because the job may be watching its working folder."""
    try:
        os.getcwd()  # fails if the working folder was deleted
    except OSError:
        return False
    nearest = _nearest_existing(os.fspath(folder))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def private_name() -> str:
    """A new name in the temporary folder. Nobody can guess it, so nobody can put a folder or a link there first."""
    return private_prefix() + os.urandom(8).hex()


def private_prefix() -> str:
    choices = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")
    usable = (folder for folder in choices if folder and os.path.isdir(folder) and os.access(folder, os.W_OK))
    return os.path.join(next(usable, "/tmp"), f"{DEFAULT}-{os.geteuid()}-")


def _nearest_existing(path: str) -> str:
    while path and not os.path.lexists(path):
        path = os.path.dirname(path)
    return path or os.curdir

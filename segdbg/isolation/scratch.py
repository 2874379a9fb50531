"""The temporary folder of one command. It goes when the command does, even by SIGKILL."""

import fcntl
import glob
import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.linux import forking

_PREFIX = "segdbg-"
_LOCK, _CLAIMED = "in-use-by-segdbg", "claimed"
_SECONDS_UNNOTED = 1


@contextmanager
def scratch_folder() -> Iterator[tuple[str, int]]:
    """The folder, and a descriptor. A process that works in the folder keeps it there by keeping that open."""
    try:
        _remove_abandoned(tempfile.gettempdir())
        folder = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
        lock = os.open(f"{folder}/new", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        remedy = "Free some space, or point TMPDIR at a folder that you can write to."
        raise SegdbgError(f"cannot make a temporary folder: {error.strerror}", remedy) from None
    with suppress(OSError):  # a file system that has no locks
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(f"{folder}/new", f"{folder}/{_LOCK}")
    users, in_use = os.pipe()

    def remove_when_unused() -> None:
        os.setsid()
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        forking.close_all_but(users, lock)
        os.read(users, 1)
        _remove_with_claimed(folder)

    remover = forking.fork("tidy-up", remove_when_unused)
    os.close(users)
    try:
        yield folder, in_use
    finally:
        os.close(in_use)
        with suppress(ChildProcessError):
            os.waitpid(remover, 0)
        remove(folder)
        os.close(lock)


def remove(path: str) -> None:
    """Folders that a job has made read-only too. No link is followed."""
    with suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        shutil.rmtree(path, ignore_errors=True)
        for folder in (queue := [path]):
            os.chmod(folder, 0o700)
            queue += [entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
        shutil.rmtree(path, ignore_errors=True)


def note_claimed(folder: str, paths: Iterable[str]) -> None:
    """For files outside the folder that must go with it. Do it often: one that changes later is another's."""
    with suppress(OSError):
        Path(folder, _CLAIMED).write_bytes(b"".join(os.fsencode(path) + b"\0" for path in paths))


def _remove_with_claimed(folder: str) -> None:
    for note in Path(folder).glob(f"s/*/{_CLAIMED}"):
        for path in note.read_bytes().split(b"\0")[:-1]:
            with suppress(OSError):
                if os.lstat(path).st_ctime < note.stat().st_mtime + _SECONDS_UNNOTED:
                    remove(os.fsdecode(path))
    remove(folder)


def _remove_abandoned(temporary: str) -> None:
    """For a segdbg that was killed together with its remover."""
    for lock in glob.glob(f"{glob.escape(temporary)}/{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), open(lock, "r+b") as file:
            if os.lstat(os.path.dirname(lock)).st_uid == os.geteuid():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_with_claimed(os.path.dirname(lock))

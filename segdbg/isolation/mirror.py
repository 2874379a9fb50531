"""Rebuilds some folders of the file system under another root."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Set
from contextlib import suppress

from segdbg.linux.job_files import ancestors

_WRITE_BITS = 0o222


class Mirror:
    """The `folders` are made anew and the `files` are copied. `share` is called for all else that is in the folders."""

    def __init__(self, root: str, folders: Set[str], files: Set[str], share: Callable[[str, int], None]) -> None:
        self._root, self._folders, self._files, self._share = root, folders, files, share

    def build(self, hidden: str, seen_at: str, folder: str = "/") -> None:
        """`seen_at` is where the job will find the root, so that absolute links can stay within it."""
        os.makedirs(self._root + folder, exist_ok=True)
        for path in self._paths_in(folder) - {hidden}:
            try:
                mode = os.lstat(path).st_mode
            except OSError:  # it has gone, or is on a mount that the job could not use either
                continue
            with suppress(FileNotFoundError):
                if stat.S_ISLNK(mode):
                    target = os.readlink(path)
                    os.symlink(seen_at + target if os.path.isabs(target) else target, self._root + path)
                elif stat.S_ISDIR(mode) and path in self._folders:
                    self.build(hidden, seen_at, path)
                elif stat.S_ISREG(mode) and path in self._files:
                    copy_file(path, self._root + path)
                else:
                    self._share(path, mode)
        make_alike(folder, self._root + folder)

    def _paths_in(self, folder: str) -> set[str]:
        try:
            return {os.path.join(folder, name) for name in os.listdir(folder)}
        except OSError:  # it may still be passed through, as /home often may
            return {path for path in (*self._folders, *self._files) if os.path.dirname(path) == folder != path}


def copy_file(real: str, copy: str) -> None:
    shutil.copyfile(real, copy)
    make_alike(real, copy)


def make_dead_end(real: str, copy: str) -> None:
    """A socket or a pipe of the same name, which leads nowhere."""
    os.mknod(copy, os.stat(real).st_mode)
    make_alike(real, copy)


def make_alike(real: str, copy: str) -> None:
    """The copy is the user's own, so its mode must keep out the writes that the real one's owner does."""
    found = os.stat(real)
    mode = stat.S_IMODE(found.st_mode)
    if os.geteuid() == 0:
        try:
            os.chown(copy, found.st_uid, found.st_gid)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
    elif not os.access(real, os.W_OK):
        mode &= ~_WRITE_BITS
    else:
        mode |= stat.S_IWUSR
    os.chmod(copy, mode)
    os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))


def put_file(path: str, text: str) -> None:
    """In the place of what is there, though the folder may be read-only. Lone surrogates stand for any other bytes."""
    folder = next(each for each in reversed(["/", *ancestors(path)]) if os.path.isdir(each))
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    if is_closed := not os.access(folder, os.W_OK):
        os.chmod(folder, mode | stat.S_IWUSR)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    permissions = 0o644
    with suppress(FileNotFoundError):
        permissions = stat.S_IMODE(os.stat(path).st_mode)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "x", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        os.fchmod(file.fileno(), permissions)
    if is_closed:
        os.chmod(folder, mode)

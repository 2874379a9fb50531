"""What one sandbox changed, kept for later ones to start from.

It is a folder of plain files and a list of what was removed, so any file system can hold it.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from segdbg.isolation import kernel, scratch
from segdbg.isolation.mirror import copy_file, make_alike

_DETACH = 2


class Base(NamedTuple):
    """What a sandbox starts from, besides the user's files."""

    kept: str = ""
    """A folder that an earlier layer's changes were kept in."""
    watched: tuple[str, ...] = ()
    """The sandbox tells whether any of these files is opened."""


def files_in(kept: str) -> str:
    """Each lies under this at its whole path."""
    return f"{kept}/files"


class Harvest:
    """Compares a sandbox, from within, with the real files. Those, and the paths given, are under `real`."""

    def __init__(self, real: str, kept: str, uppers: Mapping[str, str], rebuilt: Set[str], left_out: Set[str]) -> None:
        """`uppers` has each overlay's upper folder."""
        self._real, self._kept, self._files = real, real + kept, real + files_in(kept)
        self._uppers, self._rebuilt, self._left_out = uppers, rebuilt, left_out
        self._removed: list[str] = []
        self._copies: dict[tuple[int, int], str] = {}

    def keep(self) -> None:
        scratch.remove(self._files)  # of an earlier try
        os.makedirs(self._files)
        self._compare("", None)
        Path(self._kept, "removed").write_bytes(b"".join(os.fsencode(path) + b"\0" for path in self._removed))

    def _compare(self, folder: str, upper: str | None, *, is_new: bool = False) -> None:
        """Under an overlay, only what its `upper` folder names can have changed."""
        now, before = set(_names(f"{folder}/")), set() if is_new else set(_names(f"{self._real}{folder}/"))
        touched = set(_names(upper)) & now if upper else now
        removed = {f"{folder}/{name}" for name in before - now} - self._left_out
        self._removed += removed
        if removed or is_new:
            os.makedirs(self._files + folder, exist_ok=True)
        for name in touched:
            path = f"{folder}/{name}"
            if path in self._left_out:
                continue
            found = os.lstat(path)
            if path in self._uppers:
                self._compare(path, self._uppers[path])
            elif not (upper or stat.S_ISLNK(found.st_mode)) and os.statvfs(path).f_flag & os.ST_RDONLY:
                continue
            elif stat.S_ISDIR(found.st_mode):
                was_folder = name in before and _is_folder(self._real + path)
                self._compare(path, upper and f"{upper}/{name}", is_new=not was_folder)
            elif name not in before or not self._is_unchanged(path, found):
                self._copy(path, found)
        if folder and os.path.isdir(self._files + folder):
            make_alike(folder, self._files + folder)

    def _is_unchanged(self, path: str, found: os.stat_result) -> bool:
        """Size and time would not tell, as some packages give all of their files one time."""
        with suppress(OSError):
            if os.lstat(self._real + path).st_mode == found.st_mode and stat.S_ISLNK(found.st_mode):
                return os.readlink(path) == os.readlink(self._real + path)
            is_as_old = os.lstat(self._real + path).st_mtime_ns == found.st_mtime_ns
            return is_as_old and filecmp.cmp(path, self._real + path, shallow=False)
        return False

    def _copy(self, path: str, found: os.stat_result) -> None:
        copy, inode = self._files + path, (found.st_dev, found.st_ino)
        if not (stat.S_ISLNK(found.st_mode) or stat.S_ISREG(found.st_mode)):
            return
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(path), copy)
        elif found.st_nlink > 1 and inode in self._copies:  # an installer links its files to its cache
            os.link(self._copies[inode], copy)
        else:
            copy_file(path, copy)
            self._copies[inode] = copy


def restore(real: str, kept: str, layered: Set[str]) -> None:
    """Within a sandbox. The trees that are `layered` have the kept files already, and the rest get copies."""
    files = real + files_in(kept)
    for path in map(os.fsdecode, Path(real + kept, "removed").read_bytes().split(b"\0")[:-1]):
        if not os.path.lexists(files + path):  # bytecode may have been added since
            _clear(path)
    for folder in (queue := [""]):
        for name in _names(files + folder):
            path = f"{folder}/{name}"
            if path in layered:
                continue
            if not (_is_folder(files + path) and _is_folder(path)):
                _clear(path)
                if _is_folder(files + path):
                    os.mkdir(path)
                else:
                    shutil.copy2(files + path, path, follow_symlinks=False)
            if _is_folder(path):
                queue.append(path)


def _clear(path: str) -> None:
    with suppress(OSError):  # in a rebuilt folder, an entry is a mount point
        if not os.path.islink(path):
            kernel.call("umount2", path, _DETACH)
    scratch.remove(path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []

"""Which files and folders a sandbox gets copies of. All the rest is read where it is, or lies under an overlay."""

import os
import stat
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from segdbg.linux.job_files import ancestors, is_under

KERNELS_OWN = ("/proc", "/sys", "/dev")
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_RARELY_WRITTEN = {".git", ".hg", "node_modules", "segdbg-reports"}


class Size(NamedTuple):
    """How much of a folder is copied."""

    entries: int
    bytes: int


USUAL = Size(1000, 32 << 20)
"""Each run pays for the copy, so what does not fit is left until the job needs it."""
WIDE = Size(20_000, 512 << 20)


class Layout:
    def __init__(self, hidden: str, size: Size, most_bytes: int) -> None:
        """`hidden` is the sandboxes' own folder, and `most_bytes` what one of them may hold."""
        self.hidden, self.is_wide, self._most_bytes = hidden, size is WIDE, most_bytes
        self._size = size._replace(bytes=min(size.bytes, most_bytes // 4))
        self.folders = {"/"}
        self.files: set[str] = set()
        self.filled: set[str] = set()
        """The folders whose contents are among these."""
        self.foreign: set[str] = set()
        """Those that have another owner or group than the user's, and that the job may need to change."""

    def add_folder(self, folder: str) -> None:
        """So that the job can make and remove names in it. The links on the way there are rebuilt too."""
        for real in map(os.path.realpath, [*ancestors(folder), folder]):
            self._add(self.folders, {real, *ancestors(real)})

    def add_contents(self, folder: str) -> None:
        """Its trees, the smallest first, and then as many of their files as fit, the smallest first."""
        self.add_folder(folder)
        if folder in self.filled:
            return
        self.filled.add(folder)
        entries_left, bytes_left = self._size
        inside = _entries(folder, WIDE.entries)
        files = {entry.path: size for entry in inside if (size := _size_of_file(entry)) is not None}
        for tree in sorted(map(self._tree, islice(filter(self._is_worth_copying, inside), entries_left)), key=len):
            if (entries_left := entries_left - len(tree)) >= 0:
                self._add(self.folders, {path for path, size in tree.items() if size is None})
                files |= {path: size for path, size in tree.items() if size is not None}
        # A script that is only a link would look for the files around it in the real folder.
        for path in sorted(files, key=lambda path: (not path.endswith(".py"), files[path]))[: self._size.entries]:
            if files[path] <= bytes_left:
                bytes_left -= files[path]
                self.add_file(path)

    def add_file(self, path: str) -> None:
        self._add(self.files, {path})

    def allow_writing(self, path: str) -> bool:
        """Make room for a change of the file or folder, which may not exist yet. Returns whether that is news."""
        before = len(self.folders) + len(self.files)
        path = nearest_existing(path)
        if any(is_under(f"{path}/", own) for own in KERNELS_OWN) and not is_under(f"{path}/", "/dev/shm"):
            return False
        found = os.lstat(path)
        if path not in self.folders:  # a job that changes one file often goes on to the next
            self.add_contents(path if stat.S_ISDIR(found.st_mode) else os.path.dirname(path))
        if stat.S_ISREG(found.st_mode) and found.st_size <= self._most_bytes // 2 and os.access(path, os.R_OK):
            self.add_file(path)
        return len(self.folders) + len(self.files) > before

    def _add(self, known: set[str], paths: set[str]) -> None:
        """Owners are told apart here, since inside a user namespace all but the user look the same."""
        for path in paths - known:
            known.add(path)
            with suppress(OSError):
                found = os.lstat(path)
                is_needed = known is self.folders or os.access(path, os.W_OK)
                if is_needed and (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid()):
                    self.foreign.add(path)

    def _tree(self, top: "os.DirEntry[str]") -> dict[str, int | None]:
        """The size of each file, and None for each folder. Empty if it has too many."""
        found: dict[str, int | None] = {}
        for entry in (queue := [top]):
            if (size := _size_of_file(entry)) is not None:
                found[entry.path] = size
            elif self._is_worth_copying(entry):
                found[entry.path] = None
                queue += _entries(entry.path, self._size.entries)
            if len(queue) > self._size.entries:
                return {}
        return found

    def _is_worth_copying(self, folder: "os.DirEntry[str]") -> bool:
        if folder.name in _RARELY_WRITTEN or folder.path in (*KERNELS_OWN, self.hidden):
            return False
        with suppress(OSError):
            if folder.is_dir(follow_symlinks=False) and os.access(folder.path, os.R_OK | os.X_OK):
                return not any(os.path.lexists(f"{folder.path}/{mark}") for mark in _MARKS_OF_AN_ENVIRONMENT)
        return False


def nearest_existing(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _size_of_file(entry: "os.DirEntry[str]") -> int | None:
    with suppress(OSError):
        if entry.is_file(follow_symlinks=False) and os.access(entry.path, os.R_OK):
            return entry.stat(follow_symlinks=False).st_size
    return None


def _entries(folder: str, most: int) -> "list[os.DirEntry[str]]":
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, most))
    except OSError:
        return []

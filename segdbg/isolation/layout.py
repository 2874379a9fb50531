"""Which files and folders a sandbox gets copies of. All the rest is read where it is, or lies under an overlay."""

import os
import stat
from contextlib import suppress
from itertools import islice

from segdbg.linux.job_files import ancestors, is_under

MOST_ENTRIES, MOST_BYTES = 1000, 32 << 20
"""Of a folder that is copied. Each run pays for the copy, so what does not fit is left until the job writes there."""
KERNELS_OWN = ("/proc", "/sys", "/dev")
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_RARELY_WRITTEN = {".git", ".hg", "node_modules", "segdbg-reports"}


class Layout:
    def __init__(self, hidden: str) -> None:
        self.hidden = hidden
        """The sandboxes' own folder."""
        self.folders = {"/"}
        self.files: set[str] = set()
        self.foreign: set[str] = set()
        """Those of both that have another owner or group than the user's, and that the job may need to change."""
        self._filled: set[str] = set()

    def add_folder(self, folder: str) -> None:
        """So that the job can make and remove names in it."""
        self.folders |= {folder, *ancestors(folder)}

    def add_contents(self, folder: str) -> None:
        """The folder's files and then its trees, each whole or not at all, the smallest first."""
        self.add_folder(folder)
        if folder in self._filled:
            return
        self._filled.add(folder)
        entries_left, bytes_left = MOST_ENTRIES, MOST_BYTES
        trees = filter(None, map(self._tree, islice(_entries(folder), MOST_ENTRIES)))
        for tree in sorted(trees, key=lambda tree: (len(tree), sum(each or 0 for each in tree.values()))):
            size = sum(each or 0 for each in tree.values())
            if len(tree) <= entries_left and size <= bytes_left:
                entries_left, bytes_left = entries_left - len(tree), bytes_left - size
                self.folders |= {path for path, each in tree.items() if each is None}
                self.files |= {path for path, each in tree.items() if each is not None}

    def allow_writing(self, path: str, most_bytes: int) -> bool:
        """Make room for a change of the file or folder, which may not exist yet. Returns whether that is news."""
        before = len(self.folders) + len(self.files)
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        if any(path == own or is_under(path, own) for own in KERNELS_OWN) and not is_under(f"{path}/", "/dev/shm"):
            return False
        found = os.lstat(path)
        if stat.S_ISDIR(found.st_mode):
            self.add_folder(path)
        elif stat.S_ISREG(found.st_mode) and found.st_size <= most_bytes and os.access(path, os.R_OK):
            self.add_contents(os.path.dirname(path))  # a job that changes one file often goes on to the next
            self.files.add(path)
        return len(self.folders) + len(self.files) > before

    def note_owners(self) -> None:
        """From outside a user namespace, since inside it all other owners look the same."""
        for path in (self.folders | self.files) - self.foreign:
            with suppress(OSError):
                found = os.lstat(path)
                is_needed = path in self.folders or os.access(path, os.W_OK)
                if is_needed and (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid()):
                    self.foreign.add(path)

    def _tree(self, top: "os.DirEntry[str]") -> dict[str, int | None]:
        """The size of each file, and None for each folder. Empty if it is too large, or is not worth copying."""
        found: dict[str, int | None] = {}
        for entry in (queue := [top]):
            with suppress(OSError):
                if entry.is_file(follow_symlinks=False) and os.access(entry.path, os.R_OK):
                    found[entry.path] = entry.stat(follow_symlinks=False).st_size
                elif entry.is_dir(follow_symlinks=False) and self._is_worth_copying(entry):
                    found[entry.path] = None
                    queue += islice(_entries(entry.path), MOST_ENTRIES)
            if len(queue) > MOST_ENTRIES:
                return {}
        return found

    def _is_worth_copying(self, folder: "os.DirEntry[str]") -> bool:
        is_environment = any(os.path.lexists(f"{folder.path}/{mark}") for mark in _MARKS_OF_AN_ENVIRONMENT)
        return not (is_environment or folder.name in _RARELY_WRITTEN or folder.path in (*KERNELS_OWN, self.hidden))


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, MOST_ENTRIES + 1))
    except OSError:
        return []

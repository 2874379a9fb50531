"""How much a sandbox may write, and what it has written."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from segdbg.linux import cgroup

MOST_BYTES = 8 << 30
_NEARLY_FULL = 1 << 20
_NOT_THE_JOBS = re.compile(r"/(__pycache__|\.segdbg|segdbg/gdb[^/]*)/|^/proc/self/fd/\d+/claimed$")


def limit(folder: str, at_once: int, *, in_memory: bool) -> int:
    """One sandbox gets a quarter of what is free, and all of them together half."""
    free = cgroup.free_memory() if in_memory else shutil.disk_usage(folder).free
    return max(min(MOST_BYTES, free // max(4, 2 * at_once)), 2 * _NEARLY_FULL)


class Space:
    """A tmpfs keeps to its size by itself. On a disk, the keeper has to look."""

    def __init__(self, folder: str, most_bytes: int) -> None:
        # The folder's name leads nowhere once the root has changed.
        self._folder, self._most_bytes = f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}", most_bytes
        self._free_at_first = shutil.disk_usage(folder).free
        self._made_at = os.stat(folder).st_ctime_ns

    @property
    def used(self) -> int:
        """By the whole file system, since the sandbox was made."""
        return self._free_at_first - shutil.disk_usage(self._folder).free

    def is_used_up(self, elsewhere: Iterable[str]) -> bool:
        if self._free_at_first - self.used < _NEARLY_FULL:
            return True
        if self.used <= self._most_bytes:
            return False
        # Other programs may be filling the disk, so the files are counted. Open ones may have no name, though.
        files = (found for top in (f"{self._folder}/", *elsewhere) for _, found in _files_under(top))
        return (
            self.used > self._free_at_first * 3 // 4 or sum(each.st_blocks for each in files) * 512 > self._most_bytes
        )

    def files_written(self) -> int:
        """Copies have the times of their originals, and the sandbox's mount points are empty, so neither counts."""
        return sum(
            found.st_mtime_ns >= self._made_at and found.st_size > 0 and not _NOT_THE_JOBS.search(path)
            for path, found in _files_under(f"{self._folder}/")
        )


def _files_under(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """On its own mount only."""
    with suppress(OSError):
        device = os.lstat(top).st_dev
        for path in (queue := [top]):
            with suppress(OSError):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode):
                    yield path, found
                elif stat.S_ISDIR(found.st_mode) and found.st_dev == device:
                    queue += [os.path.join(path, name) for name in os.listdir(path)]

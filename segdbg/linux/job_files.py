"""The job's files, read by the job's own paths from outside its container or machine."""

import itertools
import os
import posixpath
import stat
from functools import cache

MAX_FILE_BYTES = 64 << 20
MAX_FOLDER_ENTRIES = 20_000  # a library may sit beside a data set
_MAX_LINKS = 40


class JobFiles:
    """Whatever is missing or unreadable is empty."""

    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/")
        self._resolved = {"/": "/"}
        self.names = cache(self._list)

    def resolve(self, path: str, links_left: int = _MAX_LINKS) -> str:
        """`path` without symbolic links. The kernel would follow an absolute link out of the root."""
        if path in self._resolved:
            return self._resolved[path]
        resolved, walked = "/", ""
        for name in filter(None, path.split("/")):
            walked += "/" + name
            resolved = self._resolved[walked] = self._resolved.get(walked) or self._step(resolved, name, links_left)
        self._resolved[path] = resolved
        return resolved

    def _step(self, folder: str, name: str, links_left: int) -> str:
        if name == ".":
            return folder
        if name == "..":
            return posixpath.dirname(folder)
        path = f"{folder.rstrip('/')}/{name}"
        try:
            target = os.readlink(self._root + path)
        except (OSError, ValueError):
            return path
        self._resolved[path] = path  # ends a loop of links
        if links_left:
            self._resolved[path] = self.resolve(posixpath.join(folder, target), links_left - 1)
        return self._resolved[path]

    def local(self, path: str) -> str:
        """The name by which this process opens the job's `path`."""
        return self._root + self.resolve(path) if self._root else path

    def size(self, path: str) -> int | None:
        """None unless it is a regular file."""
        try:
            status = os.stat(self.local(path))
        except (OSError, ValueError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def read(self, path: str, limit: int = MAX_FILE_BYTES, offset: int = 0) -> bytes:
        try:
            # Without O_NONBLOCK a FIFO in a file's place would hold the job for ever.
            descriptor = os.open(self.local(path), os.O_RDONLY | os.O_NONBLOCK)
        except (OSError, ValueError):
            return b""
        try:
            return os.pread(descriptor, max(0, min(limit, os.fstat(descriptor).st_size - offset)), offset)
        except (OSError, OverflowError):
            return b""
        finally:
            os.close(descriptor)

    def text(self, path: str, limit: int = MAX_FILE_BYTES) -> str:
        return self.read(path, limit).decode("utf-8", "replace")

    def _list(self, folder: str) -> frozenset[str]:
        try:
            with os.scandir(self.local(folder)) as entries:
                return frozenset(entry.name for entry in itertools.islice(entries, MAX_FOLDER_ENTRIES))
        except (OSError, ValueError):
            return frozenset()

    def which(self, program: str, search: str) -> str | None:
        """The first `program` in the folders of a PATH, not resolved."""
        candidates = (f"{folder.rstrip('/')}/{program}" for folder in search.split(":") if folder.startswith("/"))
        return next((path for path in candidates if self.size(path) is not None), None)


def read_text(path: str, limit: int = -1) -> str:
    """A file of this machine, also one in /proc or /sys, which states no size. Empty if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as stream:
            return stream.read(limit)
    except OSError:
        return ""


def ancestors(path: str) -> list[str]:
    """The folders above an absolute path, outermost first, without `/`."""
    return list(itertools.accumulate(f"/{name}" for name in path.split("/")[1:-1]))


def is_under(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")

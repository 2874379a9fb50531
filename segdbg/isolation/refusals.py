"""What a job was kept from doing. Its run may then have gone otherwise than it does for the user."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from segdbg.isolation.layout import nearest_existing
from segdbg.isolation.means import Kind, Means
from segdbg.linux.job_files import ancestors, is_under

_PATH_IN_ERROR = re.compile(r"""(?:: |-> )'([^'\0]+)'|(?:: |["'`‘])(/[^\s"'`’:,\0]+)""")
_WRITE_ERRORS = re.compile(
    r"Read-only file system|Value too large for defined data type"
    r"|Device or resource busy: '|attempt to write a readonly database|Cannot call rmtree on a symbolic link"
)
_SPACE_ERRORS = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
_NOT_A_DISK = re.compile(r"inotify|watch|semaphore|shmget", re.IGNORECASE)
_LAST_LINES = 5


class Need(Enum):
    FILE = auto()
    SERVER = auto()
    SPACE = auto()
    OTHER = auto()


class Refusal(NamedTuple):
    need: Need
    words: str
    """They follow "it was refused"."""
    path: str | None = None
    """The file or folder that a copy would have to hold."""

    @property
    def is_by_isolation(self) -> bool:
        """A job may not write everywhere outside a sandbox either."""
        if self.need is Need.FILE and self.path:
            with suppress(OSError):
                path = nearest_existing(self.path)
                places = [path, os.path.dirname(path)] if os.path.isfile(path) else [path]
                is_owned = os.lstat(path).st_uid == os.geteuid() and not os.statvfs(path).f_flag & os.ST_RDONLY
                return is_owned or any(os.access(place, os.W_OK) for place in places)
        return True


OUT_OF_SPACE = Refusal(Need.SPACE, "room for its files")
INTERRUPTED = Refusal(Need.OTHER, "a call, which a signal cut short while segdbg checked it")
SOME_SERVER = Refusal(Need.SERVER, "a connection to a server")


def write_to(path: str) -> Refusal:
    return Refusal(Need.FILE, f"a write to {path}", path)


def told_by_failure(output: Sequence[str], folder: str, means: Means) -> Iterator[Refusal]:
    """What the kernel refused by itself, by the last words of a job that ended with an error in `folder`."""
    for line in [line for line in output if line.strip()][-_LAST_LINES:]:
        paths = [os.path.realpath(os.path.join(folder, "".join(found))) for found in _PATH_IN_ERROR.findall(line)]
        if _SPACE_ERRORS.search(line) and not _NOT_A_DISK.search(line):
            yield OUT_OF_SPACE
        elif means.kind is Kind.NONE:
            continue
        elif _WRITE_ERRORS.search(line) and not (means.has_gate and means.watches_files):
            yield from map(write_to, paths) if paths else [Refusal(Need.FILE, "a write")]
        elif "No such file or directory" in line:
            yield from (Refusal(Need.OTHER, f"access to {path}", path) for path in filter(_is_left_out, paths))
        elif "Connection refused" in line and not means.has_gate:
            yield SOME_SERVER
        elif "Interrupted system call" in line and means.has_gate and means.watches_files:
            yield INTERRUPTED


def _is_left_out(path: str) -> bool:
    """A sandbox lacks most devices, and what is in a folder that can be entered but not listed."""
    is_device = is_under(path, "/dev") and not is_under(path, "/dev/shm")
    return os.path.exists(path) and (is_device or not all(os.access(each, os.R_OK) for each in ancestors(path)))

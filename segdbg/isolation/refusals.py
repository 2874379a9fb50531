"""What a job was kept from doing. Its run may then have gone otherwise than it does for the user."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

_PATH_IN_ERROR = re.compile(r"""(?:: |-> )'([^'\0]+)'|(?:: |["'`‘])(/[^\s"'`’:,\0]+)""")
_WRITE_ERRORS = re.compile(
    r"Read-only file system|Value too large for defined data type|Invalid cross-device link"
    r"|Device or resource busy: '|attempt to write a readonly database|Cannot call rmtree on a symbolic link"
)
_MISSING_DEVICE = re.compile(r"No such file or directory: '(/dev/(?!shm/|fd/)[^'\0]+)'")
_SPACE_ERRORS = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
_LINES_SEARCHED = 30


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
    """The file or folder that it wanted to change."""


OUT_OF_SPACE = Refusal(Need.SPACE, "room for its files")
SOME_SERVER = Refusal(Need.SERVER, "a connection to a server")


def write_to(path: str) -> Refusal:
    return Refusal(Need.FILE, f"a write to {path}", path)


def lacked_space(output: list[str]) -> bool:
    return any(map(_SPACE_ERRORS.search, output[-_LINES_SEARCHED:]))


def told_by_errors(output: list[str], folder: str, *, sees_sockets: bool) -> Iterator[Refusal]:
    """What the kernel refused by itself is known only from the last words of a job that failed in `folder`."""
    for line in output[-_LINES_SEARCHED:]:
        if _WRITE_ERRORS.search(line):
            paths = [os.path.join(folder, "".join(found)) for found in _PATH_IN_ERROR.findall(line)]
            yield from map(write_to, map(os.path.realpath, paths)) if paths else [Refusal(Need.FILE, "a write")]
        elif (device := _MISSING_DEVICE.search(line)) and os.path.exists(device[1]):
            yield Refusal(Need.OTHER, f"the device {device[1]}")
        elif "Connection refused" in line and not sees_sockets:
            yield SOME_SERVER

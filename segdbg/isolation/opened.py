"""Whether a job opens one of some files. inotify tells, so the job is neither changed nor slowed."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from segdbg.isolation import kernel

_OPEN, _ONCE = 0x20, 1 << 31
_EVENT = struct.Struct("iIII")


class Opened:
    """It follows the files that have those paths now, and not others that take their place."""

    def __init__(self, paths: Sequence[str], root: str) -> None:
        self._events: int | None = None
        with suppress(OSError):  # the user may have all the watches that the kernel allows
            if paths:
                events = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
                for path in paths:
                    _watch(events, Path(root + path if os.path.exists(root + path) else path))
                self._events = events

    def any(self) -> bool | None:
        """None if that is not known."""
        if self._events is None:
            return None
        with suppress(BlockingIOError):
            return any(mask & _OPEN for _, mask, _, _ in _EVENT.iter_unpack(os.read(self._events, 1 << 16)))
        return False


def _watch(events: int, path: Path) -> None:
    # Python opens a module's bytecode in its place.
    bytecode = path.parent.glob(f"__pycache__/{path.stem}.*.pyc") if path.suffix == ".py" else ()
    for file in (path, *bytecode):
        with suppress(FileNotFoundError):
            os.open(file, os.O_PATH)  # or an overlay may forget the file, and the watch with it
            kernel.call("inotify_add_watch", events, str(file), _OPEN | _ONCE)

"""A program that fetches one file with elfutils' client: SECONDS TITLE BUILD_ID [SOURCE].

It prints `0 PATH`, or an errno. It is a process of its own, so that libcurl cannot take a capture down
or keep it past its time, and it uses only the standard library.
"""

import ctypes
import errno
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

_PROGRESS_EVERY = 3.0  # seconds
_SPACE_LEFT_FREE = 256 << 20  # for the job, and for the report that is still to be saved
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_long, ctypes.c_long)


class _Watch:
    """Tells how far the download has come, and cancels it when time or disk runs out."""

    def __init__(self, seconds: float, title: str) -> None:
        self._title, self._deadline = title, time.monotonic() + seconds
        self._next_line = 0.0
        self.error = 0

    def __call__(self, _client: int, done: int, total: int) -> bool:
        now = time.monotonic()
        if now > self._deadline:
            self.error = errno.ETIMEDOUT
        elif _free_space() - max(total - done, 0) < _SPACE_LEFT_FREE:
            self.error = errno.ENOSPC
        elif now >= self._next_line:
            self._next_line = now + _PROGRESS_EVERY
            size = f": {done / 1e6:.1f} of {total / 1e6:.1f} MB" if 0 < done < total else ""
            with suppress(OSError):
                os.write(2, os.fsencode(f"segdbg: fetching {self._title}{size}\n"))
        return bool(self.error)


def _free_space() -> int:
    """On the cache's disk. The library does not tell where its cache is, so these are the places in its manual."""
    home = Path(os.environ.get("HOME", "/"))
    places = (
        os.environ.get("DEBUGINFOD_CACHE_PATH"),
        home / ".debuginfod_client_cache",
        Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache", "debuginfod_client"),
    )
    return shutil.disk_usage(next((place for place in places if place and os.path.isdir(place)), "/")).free


def fetch(seconds: str, title: str, build_id: str, source: str = "") -> tuple[int, bytes]:
    try:
        library = ctypes.CDLL("libdebuginfod.so.1")
    except OSError:
        return errno.ENOEXEC, b""
    library.debuginfod_begin.restype = ctypes.c_void_p
    client, path = ctypes.c_void_p(library.debuginfod_begin()), ctypes.c_char_p()
    if not client:  # elfutils can be built with a client that does nothing
        return errno.ENOEXEC, b""
    watch = _Watch(float(seconds), title)
    callback = _Callback(watch)
    library.debuginfod_set_progressfn(client, callback)
    if source:
        result = library.debuginfod_find_source(client, build_id.encode(), 0, os.fsencode(source), ctypes.byref(path))
    else:
        result = library.debuginfod_find_debuginfo(client, build_id.encode(), 0, ctypes.byref(path))
    return (0, path.value or b"") if result >= 0 else (watch.error or -result, b"")


if __name__ == "__main__":
    os.write(1, b"%d %s" % fetch(*sys.argv[1:]))
    os._exit(0)  # libcurl may wait at exit for a name lookup

"""`$SEGDBG_LOG`: what segdbg did and how long it took, for debugging segdbg itself.

The file is opened for each entry. So every fork of segdbg can append to it, and no descriptor is left for the job to
inherit. `logging` keeps its file open, and importing it would slow the start of every job.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segdbg.model.printable import printable

VARIABLE = "SEGDBG_LOG"
_path: str | None = None


def start(version: str) -> None:
    """Turn the log on if the variable is set. A file that cannot be written costs a warning, not the command."""
    global _path
    if asked := os.environ.get(VARIABLE):
        try:
            _path = os.path.abspath(asked)
            _append(_path, f"segdbg {version}, on Python {sys.version.split()[0]}: {' '.join(sys.argv[1:2])}")
        except OSError as error:
            _path = None
            warning = f"segdbg: warning: no debug log: cannot write {printable(asked)}: {error.strerror}"
            print(f"{warning}\n  Point {VARIABLE} at a file that you can write to.", file=sys.stderr)


def note(text: str) -> None:
    if _path:
        with suppress(OSError):
            _append(_path, text)


def note_failure(what: str) -> None:
    """Log the exception that is being handled, with its traceback."""
    if _path:
        import traceback

        note(f"{what} failed:\n{traceback.format_exc().rstrip()}")


@contextmanager
def step(what: str) -> Iterator[None]:
    """Log how long the block took."""
    started = time.monotonic()
    try:
        yield
    finally:
        note(f"{what}: {(time.monotonic() - started) * 1000:.0f} ms")


def _append(path: str, text: str) -> None:
    now = time.time()
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
    body = "\n    ".join(map(printable, text.split("\n")))
    # Without O_NONBLOCK, a pipe that nobody reads would stall segdbg, and with it the job.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)
    with open(os.open(path, flags, 0o600), "wb", buffering=0) as file:
        file.write(f"{stamp} [{os.getpid()}] {body}\n".encode())

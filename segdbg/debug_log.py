"""`$SEGDBG_LOG`: what segdbg did and how long it took, for debugging segdbg itself.

Each entry is one appending write, so segdbg's forks can share the file.
Importing `logging` would slow every job's start.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segdbg.model.printable import printable

VARIABLE = "SEGDBG_LOG"
_descriptor: int | None = None


def start(version: str) -> None:
    """Turn the log on if the variable is set. A file that cannot be written costs a warning, not the command."""
    global _descriptor
    if path := os.environ.get(VARIABLE):
        try:
            # Without O_NONBLOCK, a pipe that nobody reads would stall segdbg, and with it the job.
            opened = [os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0), 0o600)]
            while opened[-1] <= 2:  # it has taken the place of a closed standard stream
                opened.append(os.dup(opened[-1]))
            _descriptor = opened.pop()
            for descriptor in opened:
                os.close(descriptor)
        except OSError as error:
            warning = (
                f"segdbg: warning: cannot write {printable(path)}: {error.strerror}. Point {VARIABLE} elsewhere.\n"
            )
            with suppress(OSError):
                os.write(2, warning.encode())
        note(f"segdbg {version}, on Python {sys.version.split()[0]}: {' '.join(sys.argv[1:2])}")


def descriptors() -> list[int]:
    """What a fork must leave open."""
    return [_descriptor] if _descriptor else []


def note(text: str) -> None:
    if _descriptor:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        body = "\n    ".join(map(printable, text.split("\n")))
        with suppress(OSError):
            os.write(_descriptor, f"{stamp} [{os.getpid()}] {body}\n".encode())


def note_failure(what: str) -> None:
    """Log the exception that is being handled, with its traceback."""
    if _descriptor:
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


@contextmanager
def sparing(what: str) -> Iterator[None]:
    """For work that a report can do without. Its failure is only logged."""
    try:
        yield
    except Exception:
        note_failure(what)

"""A command's errors become a message and an exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.model.printable import printable

FAILED = 1
CANNOT_START = 125
_OUT_OF_MEMORY = SegdbgError(
    "there is not enough memory for this command",
    "Raise the limit (see `ulimit -v`), or use a machine with more. A saved report's report.txt opens in any viewer.",
)


@contextmanager
def explained(status: int = FAILED) -> Iterator[None]:
    """End with the error's cause and remedy, and with `status`."""
    try:
        yield
    except (SegdbgError, MemoryError) as failure:
        if isinstance(failure, MemoryError):
            _free_locals(failure.__traceback__)
        error = failure if isinstance(failure, SegdbgError) else _OUT_OF_MEMORY
        debug_log.note_failure("the command")
        print(f"segdbg: {printable(error.cause)}", file=sys.stderr)
        for line in error.remedy.splitlines():
            print(f"  {printable(line)}", file=sys.stderr)
        sys.exit(error.status or status)


def require_linux(command: str) -> None:
    if sys.platform != "linux":
        raise SegdbgError(
            f"`segdbg {command}` works on Linux only",
            "Use it in a Linux container or WSL 2. Here, `segdbg explain LOG` reads a crash log "
            "(`python -X faulthandler` prints one), and `segdbg show` opens a bundle.",
        )


def _free_locals(trace: TracebackType | None) -> None:
    """As `traceback.clear_frames`, which is slow to import at every start, and may fail to once memory is full."""
    while trace:
        with suppress(RuntimeError):  # the frame is still running
            trace.tb_frame.clear()
        trace = trace.tb_next

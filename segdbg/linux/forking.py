"""Side processes that are forks of segdbg."""

import os
import stat
import warnings
from collections.abc import Callable
from contextlib import suppress

from segdbg import debug_log


def fork(name: str, work: Callable[[], object]) -> int:
    """Run `work` in a child that never returns to the caller's code. With its `name`, `pkill segdbg` spares it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the thread that prints, which holds no lock that a child needs
        pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        with suppress(OSError), open("/proc/self/comm", "w") as comm:
            comm.write(name)
        work()
        status = 0
    except Exception:
        debug_log.note_failure(name)
    finally:
        os._exit(status)


def close_all_but(*kept: int) -> None:
    for number in set(map(int, os.listdir("/proc/self/fd"))).difference(kept):
        os.closerange(number, number + 1)


def close_streams() -> None:
    """Close the standard streams and all pipes. While a copy is open, the other end sees no end of file."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if number <= 2 or stat.S_ISFIFO(os.fstat(number).st_mode):
                os.close(number)

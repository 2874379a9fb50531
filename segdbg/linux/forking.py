"""Side processes that are forks of segdbg."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress


def fork(name: str, work: Callable[[], object]) -> int:
    """Run `work` in a child that never returns to the caller's code. `pkill segdbg` misses it, for its `name`."""
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        with suppress(OSError), open("/proc/self/comm", "w") as comm:
            comm.write(name)
        work()
        status = 0
    finally:
        os._exit(status)


def close_all_but(*kept: int) -> None:
    for number in map(int, os.listdir("/proc/self/fd")):
        if number not in kept:
            os.closerange(number, number + 1)


def close_streams() -> None:
    """Holding a copy of a pipe or of the terminal would keep its other end from seeing the end."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if number <= 2 or stat.S_ISFIFO(os.fstat(number).st_mode):
                os.close(number)

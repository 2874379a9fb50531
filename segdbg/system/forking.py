"""Side processes that are forks of segdbg."""

import os
from collections.abc import Callable


def fork(name: str, work: Callable[[], object]) -> int:
    """Run `work` in a child that never returns to the caller's code. `pkill segdbg` misses it, for its `name`."""
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        with open("/proc/self/comm", "w") as comm:
            comm.write(name)
        work()
        status = 0
    finally:
        os._exit(status)


def close_all_but(*kept: int) -> None:
    for number in map(int, os.listdir("/proc/self/fd")):
        if number not in kept:
            os.closerange(number, number + 1)

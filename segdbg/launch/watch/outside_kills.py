"""Whether a SIGKILL came from outside the job. The kernel keeps no sender, so the job's processes need an alibi."""

import os
import time
from collections.abc import Callable, Iterable

from segdbg.linux import proc

_LEAST_DELAY, _MOST_DELAY = 0.02, 0.25
"""Seconds that may lie between the sending of a SIGKILL and its victim's stop. It must first get a CPU."""
_MOST_THREADS = 1000


def was_job_asleep(victim: int, last_exit: float, processes: Callable[[], Iterable[int]]) -> bool:
    """Whether no other process of the job has run, or ended, since just before the thread `victim` was killed.

    False where that cannot be told. `last_exit` is the time at which a process of the job last ended.
    """
    try:
        pid, parent = proc.process_of(victim), proc.parent(victim)
        ever_delayed = int(proc.read(victim, "schedstat").split()[1]) / 1e9
        delay = min(_LEAST_DELAY + ever_delayed, _MOST_DELAY)
        sent_after = time.monotonic() - proc.seconds_asleep(victim) - delay

        def has_slept(threads: list[int]) -> bool:
            return len(threads) <= _MOST_THREADS and all(
                proc.status(tid)["State"][0] != "R" and time.monotonic() - proc.seconds_asleep(tid) < sent_after
                for tid in threads
            )

        # The parent is the usual sender, and looking at it is quick.
        if last_exit > sent_after or (parent != os.getpid() and not has_slept(proc.threads(parent))):
            return False
        return has_slept([tid for other in processes() if other != pid for tid in proc.threads(other)])
    except (OSError, ValueError, IndexError):
        return False

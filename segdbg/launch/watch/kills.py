"""What can be told of a SIGKILL while its victim is stopped on its way out. The kernel keeps no sender."""

import os
import resource
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from segdbg.linux import cgroup, proc
from segdbg.linux.job_files import read_text

_LEAST_DELAY, _MOST_DELAY = 0.02, 0.25
"""Seconds that may lie between the sending of a SIGKILL and its victim's stop. It must first get a CPU."""
_MOST_THREADS = 1000
_FULL = 0.9
_CAPTURE_NEEDS = 32 << 20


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


def may_be_out_of_cpu_time(pid: int) -> bool:
    """The kernel itself sends SIGKILL at the hard limit of `ulimit -t`. It counts the time less exactly than /proc."""
    with suppress(OSError):
        limit = resource.prlimit(pid, resource.RLIMIT_CPU)[1]
        return limit != resource.RLIM_INFINITY and proc.cpu_ticks(pid) / os.sysconf("SC_CLK_TCK") > limit / 2
    return False


def ran_out_in_own_group(pid: int) -> bool | None:
    """For a process that has left segdbg's cgroup. No earlier count of its kills is known, but it is still full."""
    if proc.read(pid, "cgroup") == proc.read("self", "cgroup"):
        return False
    kills, (used, limit) = cgroup.oom_kill_count(pid), cgroup.memory_usage(pid) or (0, None)
    return False if kills == 0 else True if kills and limit and used > limit * _FULL else None


def has_room_for_capture() -> bool:
    """Without it the capture would wait for the victim's memory, and the whole job would wait with it."""
    used, limit = cgroup.memory_usage(os.getpid()) or (0, None)
    free = next((line.split()[1] for line in read_text("/proc/meminfo").splitlines() if "MemAvailable" in line), None)
    return (limit is None or limit - used > _CAPTURE_NEEDS) and (free is None or int(free) << 10 > _CAPTURE_NEEDS)

"""A process's control groups, version 1 or 2. This runs before every job, so it imports next to nothing."""

import os
import time

from segdbg.linux.job_files import read_text

SAMPLE_INTERVAL = 30.0
"""A large process can take many seconds to die after it is counted."""
_V1_UNLIMITED = 1 << 62


def oom_kill_count(pid: int, proc: str = "/proc") -> int | None:
    """How many processes of its memory cgroup the kernel has killed for want of memory."""
    for folder in _folders(pid, "memory", proc):
        for name in ("memory.events", "memory.oom_control"):
            count = _counters(f"{folder}/{name}").get("oom_kill")
            if count is not None:
                return count
    return None


def memory_usage(pid: int, proc: str = "/proc") -> tuple[int, int | None] | None:
    """Bytes used and allowed. The file cache is left out: it fills any limit, and gives way when asked."""
    levels = []
    for folder in _folders(pid, "memory", proc):
        version_2 = os.path.exists(f"{folder}/memory.current")
        used = _number(f"{folder}/memory.current" if version_2 else f"{folder}/memory.usage_in_bytes")
        limit = _number(f"{folder}/memory.max" if version_2 else f"{folder}/memory.limit_in_bytes")
        if used is not None:
            counters = _counters(f"{folder}/memory.stat")
            prefix = "" if version_2 else "total_"
            cache = counters.get(f"{prefix}active_file", 0) + counters.get(f"{prefix}inactive_file", 0)
            levels.append((max(used - cache, 0), limit))
    return _tightest(levels)


def free_memory() -> int:
    """Bytes that this process and its children could still take."""
    available = int(read_text("/proc/meminfo").partition("MemAvailable:")[2].split()[0]) << 10
    used, limit = memory_usage(os.getpid()) or (0, None)
    return min(available, limit - used) if limit else available


def usable_cores() -> int:
    """A container's quota counts too."""
    cores = [len(os.sched_getaffinity(0))]
    for folder in _folders(os.getpid(), "cpu", "/proc"):
        words = " ".join(read_text(f"{folder}/cpu.{name}") for name in ("max", "cfs_quota_us", "cfs_period_us")).split()
        if len(words) == 2 and words[0].isdecimal():
            cores.append(max(int(words[0]) // int(words[1]), 1))
    return min(cores)


def pids_usage(pid: int, proc: str = "/proc") -> tuple[int, int | None] | None:
    """Threads running and allowed."""
    levels = [(_number(f"{at}/pids.current"), _number(f"{at}/pids.max")) for at in _folders(pid, "pids", proc)]
    return _tightest([(used, limit) for used, limit in levels if used is not None])


def _tightest(levels: list[tuple[int, int | None]]) -> tuple[int, int | None] | None:
    """Every ancestor's limit applies, and Slurm and Kubernetes set theirs above the process's own group."""
    room = {(used, limit): limit - used for used, limit in levels if limit is not None}
    return min(room, key=room.__getitem__) if room else next(iter(levels), None)


def _folders(pid: int, controller: str, proc: str) -> list[str]:
    """The process's group and its ancestors, innermost first, where this process has them mounted."""
    rows = [line.split(":", 2) for line in read_text(f"{proc}/{pid}/cgroup").splitlines()]
    groups = {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}
    version_1 = controller in groups
    group = groups.get(controller if version_1 else "")
    if group is None or "/.." in group:  # outside this cgroup namespace
        return []
    for line in read_text(f"{proc}/self/mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not source or source[0] != ("cgroup" if version_1 else "cgroup2"):
            continue
        # A container mounts its own group as the top of the tree.
        top, mount_point = (field.replace("\\040", " ").replace("\\134", "\\") for field in mount[3:5])
        top = top.rstrip("/")
        if (not version_1 or controller in source[-1].split(",")) and f"{group}/".startswith(f"{top}/"):
            names = [name for name in group[len(top) :].split("/") if name]
            return [os.path.join(mount_point, *names[:depth]) for depth in range(len(names), -1, -1)]
    return []


def _number(path: str) -> int | None:
    text = read_text(path).strip()
    return int(text) if text.isdecimal() and int(text) < _V1_UNLIMITED else None


def _counters(path: str) -> dict[str, int]:
    pairs = (line.partition(" ") for line in read_text(path).splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


class OomCounter:
    """Whether a SIGKILL came from the out-of-memory killer. Only a rise in the cgroup's count of kills proves it."""

    def __init__(self, member: int) -> None:
        self._pid, self._seen = member, oom_kill_count(member)
        self._sample, self._sampled_at = self._seen, time.monotonic()

    def forget_old_kills(self) -> None:
        """Call it at least once an interval: other programs' kills in the cgroup must not explain a later death."""
        if self._seen is not None and time.monotonic() >= self._sampled_at + SAMPLE_INTERVAL:
            self._seen = max(self._seen, self._sample or 0)
            self._sample, self._sampled_at = oom_kill_count(self._pid), time.monotonic()

    def claim(self) -> bool | None:
        """Whether the count has risen; None if it cannot be read. Each rise is used for one death only."""
        now = oom_kill_count(self._pid)
        if now is None or self._seen is None:
            return None
        has_risen = now > self._seen
        self._seen += has_risen
        return has_risen

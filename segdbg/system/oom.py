"""Whether a SIGKILL came from the out-of-memory killer."""

from segdbg.system.cgroup import oom_kill_count


class OomCounter:
    """Exit status 137 alone proves nothing; a rise in the cgroup's count with it does."""

    def __init__(self, member: int) -> None:
        self._pid, self._seen = member, oom_kill_count(member)

    def claim(self) -> bool | None:
        """Each rise explains one death."""
        now = oom_kill_count(self._pid)
        if now is None or self._seen is None:
            return None
        has_risen = now > self._seen
        self._seen += has_risen
        return has_risen

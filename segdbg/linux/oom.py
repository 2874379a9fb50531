"""Whether a SIGKILL came from the out-of-memory killer."""

import time

from segdbg.linux.cgroup import oom_kill_count

SAMPLE_INTERVAL = 30.0
"""A large process can take many seconds to die after it is counted."""


class OomCounter:
    """Exit status 137 alone proves nothing; a rise in the cgroup's count with it does."""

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

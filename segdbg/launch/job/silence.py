"""`--stall`: how long the job has written nothing to stdout or stderr."""

import time
from collections.abc import Callable

_LOOKS_PER_LIMIT = 10
_LONGEST_INTERVAL = 1.0
_LONGEST_DELAY = 1.0
"""A look that comes later than this shows that segdbg was stopped, as by Ctrl-Z, and then so was the job."""


class Silence:
    """`has_written` tells whether there has been output since it was last called."""

    def __init__(self, limit: float, has_written: Callable[[], bool]) -> None:
        self.limit, self._has_written = limit, has_written
        self.interval = min(limit / _LOOKS_PER_LIMIT, _LONGEST_INTERVAL)
        self._looked_at, self._silent_for, self._was_told = time.monotonic(), 0.0, False

    def has_just_stalled(self) -> bool:
        """True once for each stall. Call it at least once an `interval`."""
        now = time.monotonic()
        self._silent_for += min(now - self._looked_at, self.interval + _LONGEST_DELAY)
        self._looked_at = now
        if self._has_written():
            self._silent_for, self._was_told = 0.0, False
        if self._was_told or self._silent_for < self.limit:
            return False
        self._was_told = True
        return True

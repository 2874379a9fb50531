"""How many trials run at once."""

import math
import statistics

from segdbg.experiments.trial import Run
from segdbg.isolation import space
from segdbg.linux import cgroup

_MOST = 32
_SPARE_MEMORY = 1.5
"""A changed job may need more than the unchanged one was seen to."""


class Room:
    """`asked` is `--jobs`."""

    def __init__(self, asked: int | None, cores: int | None = None, memory: int | None = None) -> None:
        self._asked, self._cores, self._memory = asked, cores or cgroup.usable_cores(), memory or cgroup.free_memory()
        self._runs: list[Run] = []
        self.must_be_alone = self.may_be_shared = False
        self.least_cores = 1
        """A race between threads needs two, however little they are used."""

    def note(self, run: Run) -> None:
        """Of the unchanged job."""
        self._runs = [*self._runs[-_MOST:], run._replace(report=None)]
        self.must_be_alone |= run.usage.has_gpu and not self._asked

    @property
    def at_once(self) -> int:
        if self.must_be_alone or not (self.may_be_shared and self._runs):
            return 1
        if self._asked:
            return self._asked
        usages = [run.usage for run in self._runs]
        cores = max(round(max(usage.cores for usage in usages)), self.least_cores)
        written = statistics.median_low(min(usage.space, space.MOST_BYTES) for usage in usages)
        # All sandboxes together get half of what is free.
        memory = _SPARE_MEMORY * max(usage.memory for usage in usages) + 2 * _SPARE_MEMORY * written
        return max(min(self._cores // cores, int(self._memory / max(memory, 1)), _MOST), 1)

    @property
    def slowdown(self) -> int:
        """What more trials than cores do to the time of each."""
        return math.ceil(self.at_once / self._cores)

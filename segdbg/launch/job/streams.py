"""The open files that a job starts with."""

import os
from collections.abc import Mapping
from contextlib import suppress


class Streams:
    """`sources` gives, for each descriptor of the job's, one of segdbg's. Those must stay open until `let_go`."""

    def __init__(self, sources: Mapping[int, int]) -> None:
        self.sources = sources
        self.holders = {number: os.dup(source) for number, source in sources.items()}
        """Copies that the job gets in their place, and that can be redirected."""

    @classmethod
    def inherited(cls) -> "Streams":
        """All that segdbg's caller gave it. Call this before anything is opened."""
        numbers = _inheritable_descriptors()
        for closed in sorted({0, 1, 2}.difference(numbers)):
            _point_at_nothing(closed)  # or the next file that segdbg opens would take its number
        return cls({number: number for number in numbers})

    def redirect(self, number: int, descriptor: int) -> None:
        os.dup2(descriptor, self.holders[number], inheritable=False)

    def let_go(self, keep: set[int]) -> None:
        """Close segdbg's copies, so that a reader sees it when the job closes its own. segdbg still needs `keep`."""
        for number, holder in self.holders.items():
            os.close(holder)
            if number not in keep:
                _point_at_nothing(self.sources[number])


def _inheritable_descriptors() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(number):
                found.append(number)
    return found


def _point_at_nothing(number: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing != number:
        os.dup2(nothing, number, inheritable=False)
        os.close(nothing)

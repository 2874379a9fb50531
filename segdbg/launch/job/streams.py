"""The open files that a job starts with."""

import os
import resource
from collections.abc import Mapping
from contextlib import suppress

_OWN_DESCRIPTORS = 1000
"""A capture opens each of the job's libraries."""


class Streams:
    """`sources` gives, for each descriptor of the job's, one of segdbg's. Those must stay open until `let_go`."""

    def __init__(self, sources: Mapping[int, int]) -> None:
        self.sources = sources
        self.open_files_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        """The job's. segdbg raises its own if the job's descriptors leave it too few."""
        soft, hard = self.open_files_limit
        if len(sources) + _OWN_DESCRIPTORS > soft:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(len(sources) + _OWN_DESCRIPTORS, hard), hard))
        self.holders = {
            number: source if source == number > 2 else os.dup(source) for number, source in sources.items()
        }
        """What the job gets. The standard streams are copies, which can be redirected and which gdb leaves alone.

        The others stay where they are: one above the limit on open files could not be put back there.
        """

    @classmethod
    def inherited(cls) -> "Streams":
        """All that segdbg's caller gave it. Call this before anything is opened."""
        numbers = inheritable_descriptors()
        for closed in sorted({0, 1, 2}.difference(numbers)):
            _point_at_nothing(closed)  # or the next file that segdbg opens would take its number
        for number in set(numbers) - {0, 1, 2}:
            os.set_inheritable(number, False)  # they are for the job, not for segdbg's other children
        return cls({number: number for number in numbers})

    def redirect(self, number: int, descriptor: int) -> None:
        os.dup2(descriptor, self.holders[number], inheritable=False)

    def let_go(self, keep: set[int]) -> None:
        """Close segdbg's copies, so that a reader sees it when the job closes its own. segdbg still needs `keep`."""
        for number, holder in self.holders.items():
            os.close(holder)
            if number not in keep and holder != self.sources[number]:
                _point_at_nothing(self.sources[number])


def inheritable_descriptors() -> list[int]:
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

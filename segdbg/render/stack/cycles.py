"""Find where a stack repeats itself."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

# A cycle is `period` frames that come `turns` times in a row. It is folded only if that saves a few lines.
_LONGEST_PERIOD = 200
_PERIODS_TRIED = 12
_FEWEST_TURNS = 3
_FEWEST_SAVED = 3


class Cycle(NamedTuple):
    start: int
    period: int
    turns: int

    @property
    def saved(self) -> int:
        return self.period * (self.turns - 1)

    @property
    def end(self) -> int:
        return self.start + self.period * self.turns


def cycles(keys: Sequence[Hashable]) -> Iterator[Cycle]:
    """From the innermost outwards, without overlap."""
    start = 0
    while start < len(keys):
        candidates = (Cycle(start, period, _turns(keys, start, period)) for period in _periods(keys, start))
        worthwhile = (cycle for cycle in candidates if cycle.turns >= _FEWEST_TURNS and cycle.saved >= _FEWEST_SAVED)
        best = max(worthwhile, key=lambda cycle: cycle.saved, default=None)
        if best:
            yield best
        start = best.end if best else start + 1


def _periods(keys: Sequence[Hashable], start: int) -> Iterator[int]:
    """A frame may come more than once in a turn, so its nearest repeat is not the only candidate."""
    following = keys[start + 1 : start + 1 + _LONGEST_PERIOD]
    return islice((period for period, key in enumerate(following, 1) if key == keys[start]), _PERIODS_TRIED)


def _turns(keys: Sequence[Hashable], start: int, period: int) -> int:
    position = start + period
    while position < len(keys) and keys[position] == keys[position - period]:
        position += 1
    return (position - start) // period

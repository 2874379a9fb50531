"""When runs amount to evidence. A job here is any function that returns how a run ended, so tests can simulate one."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import TypeVar

T = TypeVar("T")

LUCK = 1 / 10_000
"""A cure's confirming runs must be rarer than this by luck. It is a tenth of what is promised, as many are tried."""
_MISS = 0.1
"""How often a screening may let a change through that is no help."""
RARE_MISS = 0.02
"""The same, where a miss would spoil the rest of a search."""
CRASHES_TO_MEASURE = 4
MOST_RUNS_TO_MEASURE = 60
_MOST_TURNS = 5000
_RUNS_FOR_A_RANDOM_CRASH = 40
"""A change may only make a race rarer. These many runs show that, unless it leaves under about one crash in 15."""


class Ending(Enum):
    """A value is a field of `Outcomes`."""

    CRASHED = "crashed"
    WELL = "ended_well"
    FAILED = "failed"
    TIMED_OUT = "timed_out"


Job = Callable[[], Ending]


class Tally(Counter[Ending]):
    """A job that counts its runs."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def __call__(self) -> Ending:
        ending = self._job()
        self[ending] += 1
        return ending

    @property
    def always_crashes(self) -> bool:
        return self[Ending.CRASHED] == self.total()

    @property
    def rate(self) -> float:
        return self[Ending.CRASHED] / max(self.total(), 1)

    def runs_to_see_a_crash(self, miss: float = _MISS) -> int:
        """So many runs of a job like this one hold a crash, but for a chance of `miss`."""
        if self.always_crashes:
            return 1
        rate = max(self[Ending.CRASHED], 1) / (self.total() + 1)
        return math.ceil(math.log(miss) / math.log(1 - rate))


def measure(unchanged: Tally, has_time: Callable[[], bool]) -> None:
    """Run until the rate of crashes is roughly known."""
    while unchanged[Ending.CRASHED] < CRASHES_TO_MEASURE and unchanged.total() < MOST_RUNS_TO_MEASURE and has_time():
        unchanged()


def screen(changed: Job, runs: int) -> Ending:
    """The first ending that is not well, if there is one in so many runs."""
    return next((ending for _ in range(runs) if (ending := changed()) is not Ending.WELL), Ending.WELL)


def confirm(changed: Job, unchanged: Tally, *, is_race: bool = False) -> bool | None:
    """Whether the change cures, by fresh runs in turns with the unchanged job. None if that has stopped crashing.

    Taking turns keeps a crash that depends on the machine's load, or on what a server holds, from
    making a cure of whatever is tried next.
    """
    crashes = 0
    patience = max(30, 3 * unchanged.runs_to_see_a_crash(LUCK))  # the rate is only roughly known
    calm = 0
    for turns in range(1, _MOST_TURNS):
        if changed() is not Ending.WELL:
            return False
        calm = 0 if unchanged() is Ending.CRASHED else calm + 1
        crashes += not calm
        if chance_of_luck(turns, crashes) < LUCK:
            is_random = is_race or not unchanged.always_crashes
            return screen(changed, _RUNS_FOR_A_RANDOM_CRASH - turns if is_random else 0) is Ending.WELL
        if calm > patience:
            break
    return None


def chance_of_luck(turns: int, crashes: int) -> float:
    """That all crashes fall to the unchanged job's turns, if the change makes no difference."""
    return chance_of_lead(crashes, turns, 0, turns)


def chance_of_lead(its: int, runs: int, others: int, other_runs: int) -> float:
    """That so many of two jobs' crashes, or more, fall to the first one's runs by luck (Fisher's exact test)."""
    crashes = its + others
    ways = (math.comb(runs, each) * math.comb(other_runs, crashes - each) for each in range(its, crashes + 1))
    return sum(ways) / math.comb(runs + other_runs, crashes)


def helpful_groups(changes: Sequence[T], try_together: Callable[[Sequence[T]], Ending]) -> Iterator[Sequence[T]]:
    """The smallest groups with which the job ends well, by halving. One run rules out a whole group that is no help."""
    ending = try_together(changes) if changes else Ending.CRASHED
    if ending is Ending.CRASHED:
        return
    has_smaller = False
    for half in (changes[: len(changes) // 2], changes[len(changes) // 2 :]) if len(changes) > 1 else ():
        for group in helpful_groups(half, try_together):
            has_smaller = True
            yield group
    if ending is Ending.WELL and not has_smaller:
        yield fewest(changes, lambda part: bool(part) and try_together(part) is Ending.WELL) if changes[1:] else changes


def fewest(items: Sequence[T], suffices: Callable[[list[T]], bool]) -> list[T]:
    """Some of the items, in their order, that suffice and of which none can go. All of them together must suffice."""
    kept, size = list(items), len(items)
    while size:
        start = 0
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if suffices(rest):
                kept = rest
            else:
                start += size
        size = min((size + 1) // 2, (len(kept) + 1) // 2) if size > 1 else 0
    return kept


def first_good(count: int, judge: Callable[[int], Ending]) -> int | None:
    """Of `count` releases that lead away from a bad one, the nearest that ends well.

    Steps double until one is good, and are then halved. Bad releases form a window, so the far end alone tells little.
    """
    left = list(range(count))
    good, step = None, 1
    while left:
        index = left.pop(min(step, len(left)) - 1 if good is None else len(left) // 2)
        ending = judge(index)
        if ending is Ending.CRASHED:
            left, step = [each for each in left if each > index], step * 2
        elif ending is Ending.WELL:
            good, left = index, [each for each in left if each < index]
        else:
            step = max(step // 2, 1)
    return good

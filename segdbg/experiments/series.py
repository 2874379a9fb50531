"""The runs of one trial."""

import re
from collections import Counter
from collections.abc import Callable

from segdbg.experiments.decisions import Ending, Tally
from segdbg.experiments.trial import Run, Trial
from segdbg.isolation.refusals import Refusal
from segdbg.model.investigation import Outcomes

_UNCAUGHT = re.compile(r"Exception in (thread|Tkinter callback)|Exception ignored (in|on|while)|Error in atexit")


class Series(Tally):
    """A provoked race often ends in an exception. `is_bad` tells which failures count as the crash for that reason."""

    def __init__(
        self,
        trial: Trial,
        run: Callable[[Trial], Run],
        judge: Callable[[Run], Ending],
        is_bad: Callable[[Run], bool] = lambda _: False,
    ) -> None:
        super().__init__(self._once)
        self.trial, self._run, self._judge, self._is_bad = trial, run, judge, is_bad
        self.last = Run(None)
        self.refusals: dict[Refusal, None] = {}
        self.bad_failures: Counter[str] = Counter()
        """By their kinds."""
        self.outputs: set[int] = set()
        """Of the runs that ended well, as hashes. The order of the lines is left out."""
        self.with_uncaught = 0
        """How many of those runs printed an exception that, unlike the main thread's, leaves the status at 0."""

    @property
    def has_the_crash(self) -> bool:
        return self[Ending.CRASHED] > self.bad_failures.total()

    @property
    def outcomes(self) -> Outcomes:
        counts, failures = Counter({ending.value: count for ending, count in self.items()}), self.bad_failures.total()
        counts.update({Ending.CRASHED.value: -failures, Ending.FAILED.value: failures})
        return Outcomes(**counts)

    def _once(self) -> Ending:
        self.last = run = self._run(self.trial)
        self.refusals |= dict.fromkeys(run.refusals)
        ending = self._judge(run)
        if ending is Ending.WELL:
            self.outputs.add(hash(tuple(sorted(run.output))))
            self.with_uncaught += any(map(_UNCAUGHT.match, run.output))
        elif ending is Ending.FAILED and not run.lacked_space and self._is_bad(run):
            self.bad_failures[kind_of_failure(run)] += 1
            return Ending.CRASHED
        return ending


def kind_of_failure(run: Run) -> str:
    """An exception's class, or the function of another crash."""
    return re.sub(r"\d+", "", run.failure.partition(":")[0])

"""The drafts that were seen to crash, and the checks that may take some of them back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from segdbg.experiments import likeness
from segdbg.experiments.budget import Stopped
from segdbg.experiments.lab import Lab
from segdbg.experiments.shrinking.draft import Draft
from segdbg.experiments.shrinking.stand_in import StandIn, reason
from segdbg.experiments.shrinking.starting import Start
from segdbg.model.report import Report

_LAST_CHECKS, _PLAIN_RUNS = 3, 20


class _Late(Exception):
    pass


class Steps:
    def __init__(self, lab: Lab, crash: Report, stand_in: StandIn, start: Start) -> None:
        self._lab, self._crash, self._stand_in, self._start = lab, crash, stand_in, start
        self._deadline = lab.budget.seconds
        self.drafts: list[Draft] = []

    @property
    def best(self) -> Draft:
        return self.drafts[-1]

    def keeps(self, draft: Draft, later: Iterable[Draft] = ()) -> bool:
        self.tick()
        if is_kept := self._stand_in.crashes(draft, later):
            self.drafts.append(draft)
        return is_kept

    def tick(self) -> None:
        self._lab.budget.tick()
        if self._lab.budget.elapsed > self._deadline:
            raise _Late

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        """Ends the block at that share of the budget, if values are still to be made up."""
        self._deadline = self._lab.budget.seconds * (share if self._stand_in.is_cut_off else 1)
        with suppress(_Late):
            yield
        self._deadline = self._lab.budget.seconds

    def checked(self, stage: Callable[[], None], *, changes_data: bool = True) -> None:
        """Runs a stage with quick runs. If its result has another native stack or was luck, it is redone with gdb."""
        stand_in, start, whole = self._stand_in, len(self.drafts), self._start.whole_reason
        stage()
        if len(self.drafts) == start or stand_in.is_careful:
            return
        quick = stand_in.with_gdb, stand_in.reasons[None]
        self._take_care()
        # With less data, the same call may come to the same instruction by another way, such as without its threads.
        if changes_data and likeness.is_in_own_library(self._crash):
            stand_in.reasons[None] = {key: value for key, value in whole.items() if key != "stack"}
        runs = 1 if stand_in.tries == 1 else _LAST_CHECKS * stand_in.tries
        if stand_in.crashes(self.best, most_runs=runs) and stand_in.last_crash:
            whole.update((key, value) for key, value in reason(stand_in.last_crash).items() if key in whole)
            stand_in.is_careful, (stand_in.with_gdb, stand_in.reasons[None]) = False, quick
        else:
            self._take_care()
            del self.drafts[start:]
            stage()

    def _take_care(self) -> None:
        stand_in = self._stand_in
        stand_in.is_careful, stand_in.with_gdb, stand_in.reasons[None] = True, True, self._start.whole_reason

    def last_check(self) -> str:
        """With the whole native stack. Steps are taken back until it is seen to crash."""
        lab, stand_in = self._lab, self._stand_in
        lab.display.begin("checking the result")
        self._take_care()
        stand_in.is_careful, runs = False, _LAST_CHECKS * stand_in.tries
        while True:
            with lab.pool.expecting([stand_in.trial(self.best)] * runs):
                crashes = sum(stand_in.crashes(self.best, most_runs=1) for _ in range(runs))
            if crashes or len(self.drafts) == 1:
                return self._how_often(crashes, runs)
            del self.drafts[-max(len(self.drafts) // 8, 1) :]

    def _how_often(self, crashes: int, runs: int) -> str:
        """Whoever runs it has no provocation, so the rate without one comes first."""
        lab, provoked = self._lab, ""
        if provocation := lab.provocation:
            provoked = f", and in {crashes} of {runs} when {provocation.words}"
            lab.adopt(lab.plain)
            crashes = runs = 0
            with suppress(Stopped), lab.pool.expecting([self._stand_in.trial(self.best)] * _PLAIN_RUNS):
                while runs < _PLAIN_RUNS:
                    crashes, runs = crashes + self._stand_in.crashes(self.best, most_runs=1), runs + 1
        verb = "hung" if self._crash.kind == "hang" else "crashed"
        where = " in an empty folder" if self.best.is_alone else ""
        return f"It {verb} in the same way in {crashes} of {runs} more runs{where}{provoked}."

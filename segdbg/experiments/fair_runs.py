"""Runs a trial again for as long as its isolation, and not the job, may be why it went wrong."""

import re
from collections.abc import Callable

from segdbg.experiments.pool import Pool
from segdbg.experiments.room import Room
from segdbg.experiments.trial import Run, Runner, Trial
from segdbg.isolation.means import Care, Kind
from segdbg.isolation.refusals import INTERRUPTED, Need, Refusal


class FairRuns:
    def __init__(self, runner: Runner, pool: Pool, room: Room, count_run: Callable[[], None]) -> None:
        self._runner, self._pool, self._room, self._count_run = runner, pool, room, count_run
        self.care = Care.USUAL
        """The least that any trial gets."""
        self.refusals: dict[Refusal, None] = {}
        """Those about which nothing could be done, and that may have changed a result."""
        self._checked_failures: set[str] = set()
        self._lessons = 0

    def run(self, trial: Trial) -> Run:
        run = self._run_until_allowed(trial)
        if INTERRUPTED in run.refusals and trial.care is Care.CLOSE:
            run = self._run_until_allowed(trial := trial._replace(care=Care.USUAL))
        may_be_ours = self._runner.means.kind is not Kind.NONE and self.care < Care.FULL and not trial.is_for_a_crash
        failure = re.sub(r"\d+", "", run.failure)
        if may_be_ours and _has_failed(run) and failure not in self._checked_failures:
            self._checked_failures.add(failure)
            run = self._with_second_opinion(trial, run)
        self.refusals |= {each: None for each in run.refusals if each.need is Need.SPACE or not trial.is_for_a_crash}
        return run

    def take_care(self, care: Care) -> None:
        self.care = care
        self._pool.clear()

    def _run_until_allowed(self, trial: Trial) -> Run:
        while True:
            run = self._pool.run(trial)
            self._count_run()
            if not self._makes_way(trial, run):
                return run
            self._lessons += 1
            self._pool.clear()

    def _makes_way(self, trial: Trial, run: Run) -> bool:
        """Whether something could be done about what the run was refused."""
        fresh = [each for each in run.refusals if each not in self.refusals and not trial.is_for_a_crash]
        if self._runner.learn(fresh):
            return True
        # It may have met another trial: at a port, at a name in /tmp, or over the scratch space.
        is_contested = bool(fresh) and (run.lacked_space or not self._runner.means.own_network)
        may_have_met_one = self._room.at_once > 1 and (run.usage.has_fixed_name or is_contested)
        self._room.must_be_alone |= run.usage.has_fixed_name or may_have_met_one
        return may_have_met_one

    def _with_second_opinion(self, trial: Trial, failed: Run) -> Run:
        """Each way must give the same result twice, or luck would take a race's bad run off the record."""
        careful, lessons = trial._replace(care=Care.FULL), self._lessons
        second = self._run_until_allowed(careful)
        if second.status and not second.has_crashed:
            return second if {*second.refusals} - {INTERRUPTED} else failed
        if not _has_failed(again := self._run_until_allowed(trial)):
            if self._lessons > lessons:
                return again
        elif not _has_failed(self._run_until_allowed(careful)):
            self.take_care(Care.FULL)
            return second
        return next((run for run in (second, again) if run.has_crashed), failed)


def _has_failed(run: Run) -> bool:
    """With an error of its own, for which no server was to blame."""
    return bool(run.status) and not run.has_crashed and not any(each.need is Need.SERVER for each in run.refusals)

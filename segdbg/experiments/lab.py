"""The engine of investigate, bisect and shrink: the unchanged job and its crash, and other trials judged by that."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice

from segdbg import debug_log
from segdbg.experiments import decisions, likeness, provocations
from segdbg.experiments.budget import Budget, Stopped
from segdbg.experiments.decisions import Ending
from segdbg.experiments.fair_runs import FairRuns
from segdbg.experiments.pool import Pool
from segdbg.experiments.progress import Display
from segdbg.experiments.room import Room
from segdbg.experiments.series import Series, kind_of_failure
from segdbg.experiments.standstill import Place
from segdbg.experiments.time_limits import TimeLimits
from segdbg.experiments.trial import Limits, Provocation, Run, Runner, Trial
from segdbg.isolation.means import Care, Kind
from segdbg.isolation.refusals import Need, Refusal
from segdbg.model.causes import Cause
from segdbg.model.report import Report

_MOST_RUNS_FOR_A_CRASH = 50
_MOST_FAILURES = 10
_LAST_TRIES = 3
_LEAST_RUNS_IN_COMPANY = 10
_TURNS_EXPECTED = 500
_PROVOKED_FOR_EACH_PLAIN_RUN = 2
_MOST_REPORTS = 20


class Lab:
    def __init__(
        self, job: Trial, runner: Runner, budget: Budget, room: Room, display: Display, timeout: float | None = None
    ) -> None:
        self.job, self.runner, self.budget, self.display = job, runner, budget, display
        self._room, self._time_limits = room, TimeLimits(timeout)
        room.must_be_alone |= runner.means.reaches_out
        self.pool = Pool(runner, self._limits_of, budget.tick)
        self._fair = FairRuns(runner, self.pool, room, self._count_run)
        self.crash: Report | None = None
        """The unchanged job's first."""
        self.crashes: list[Report] = []
        """Its first few."""
        self.plain = self.unchanged = Series(job, self._run_unchanged, self.ending)
        """`unchanged` is what changes are compared with. It is under the provocation, once there is one."""
        self.provoked: dict[Provocation, Series] = {}
        self._was_in_company = False
        self._known_hang: frozenset[Place] = frozenset()
        self.last_seen: Report | None = None
        """Where it was, if the search was stopped in a long run of it."""
        self.files_written = 0
        """The most by one run that ended well or crashed."""
        self.reasons: list[dict[str, object]] = []
        """Of each later crash of the unchanged job that was like its first."""
        self._places: set[object] = set()
        """The signals and lines of all its crashes."""
        self.crashes_only_in_a_copy = False

    @property
    def is_race(self) -> bool:
        """Whether a change could make the crash rare, though the unchanged job crashes every time."""
        has_rival = self.crash is not None and likeness.has_finding(self.crash, Cause.CONCURRENT_ENTRY)
        return len(self._places) > 1 or has_rival or self.provocation is not None

    @property
    def provocation(self) -> Provocation | None:
        return self.job.provocation

    @property
    def at_once(self) -> int:
        return self._room.at_once

    @property
    def refusals(self) -> list[Refusal]:
        return list(self._fair.refusals)

    def find_crash(self, most_runs: int = _MOST_RUNS_FOR_A_CRASH) -> Report | None:
        """Some crashes need the cores to themselves, and some need busy ones. So it runs alone first."""
        self.display.begin("the job as it is")
        self._seek_crash(max(most_runs // 2, 1), self.budget.seconds / 4)
        self._room.may_be_shared = True
        blind = [each for each in provocations.BLIND if provocations.is_available(each, self.job.command)]
        self._seek_crash(most_runs, self.budget.seconds / 2, blind)
        is_harmless = most_runs > 1 or not self.runner.means.reaches_out
        if not self.crash and self.runner.means.kind is not Kind.NONE and is_harmless:
            self._seek_crash_in_other_sandboxes(min(most_runs, _LAST_TRIES))
        return self.crash

    def under(self, provocation: Provocation) -> Series:
        """The unchanged job's runs."""
        trial = provocations.provoked(self.plain.trial, provocation)
        return self.provoked.setdefault(provocation, Series(trial, self._run_unchanged, self.ending, lambda _: True))

    def adopt(self, provoked: Series) -> None:
        self.job, self.unchanged = provoked.trial, provoked

    def measure(self, must_go_on: Callable[[], bool] = lambda: False) -> None:
        """The rate of crashes, under the load that every later trial will meet."""

        def has_time() -> bool:
            return must_go_on() or self.budget.elapsed < self.budget.seconds / 5

        self.check_company(has_time)
        with self.pool.expecting([self.job] * decisions.MOST_RUNS_TO_MEASURE):
            decisions.measure(self.unchanged, has_time)

    def check_company(self, has_time: Callable[[], bool]) -> None:
        """The runs take turns if the job stops crashing beside another run."""
        unchanged, before = self.unchanged, Counter(self.unchanged)
        if self.at_once == 1 or self._was_in_company:
            return
        self._was_in_company, runs = True, max(3 * before.total(), _LEAST_RUNS_IN_COMPANY)
        with self.pool.expecting([self.job] * runs):
            for _ in range(runs):
                if not has_time() or unchanged() is Ending.CRASHED:
                    return
        self.display.say("the job has not crashed beside another run, so the runs take turns")
        self._room.must_be_alone = True
        unchanged.clear()
        unchanged.update(before)

    def allow_longer_runs(self) -> bool:
        self.pool.clear()
        return self._time_limits.allow_longer(self.budget.seconds - self.budget.elapsed)

    def series(self, trial: Trial) -> Series:
        return Series(trial, self.run, self.ending, lambda run: kind_of_failure(run) in self.unchanged.bad_failures)

    def screen(self, series: Series, runs: int) -> Ending:
        with self.pool.expecting([series.trial] * runs):
            return decisions.screen(series, runs)

    def confirm(self, series: Series) -> bool | None:
        with self.pool.expecting([series.trial, self.unchanged.trial] * _TURNS_EXPECTED):
            return decisions.confirm(series, self.unchanged, is_race=self.is_race)

    def first_of(self, trial: Trial, runs: int, is_wanted: Callable[[Run], object]) -> Run | None:
        """Run it until a run is wanted, but no more than `runs` times."""
        with self.pool.expecting([trial] * runs):
            return next(filter(is_wanted, (self.run(trial) for _ in range(runs))), None)

    def run(self, trial: Trial) -> Run:
        is_steady = self.unchanged.always_crashes and not self.is_race
        self.pool.filler = None if is_steady else self.unchanged.trial
        with debug_log.step("a run"):
            run = self._fair.run(trial)
        self._time_limits.note(trial, run)
        if not (trial.is_for_a_crash or trial.files) and (run.has_crashed or run.status == 0):
            self.files_written = max(self.files_written, run.usage.files_written)
        return run

    def ending(self, run: Run) -> Ending:
        if run.lacked_space:
            return Ending.FAILED
        if run.has_crashed:
            is_other = self.crash and run.report and not likeness.is_alike(self.crash, run.report)
            return Ending.FAILED if is_other else Ending.CRASHED
        return Ending.TIMED_OUT if run.status is None else Ending.FAILED if run.status else Ending.WELL

    def is_the_crash(self, run: Run) -> bool:
        return self.ending(run) is Ending.CRASHED

    def refused_only_to(self, series: Series) -> list[Refusal]:
        """What the unchanged job either did not ask for, or had no need of to get as far as its crash."""
        return [each for each in series.refusals if each.need is Need.SPACE or each not in self.unchanged.refusals]

    def _count_run(self) -> None:
        self.budget.runs += 1

    def _limits_of(self, trial: Trial) -> Limits:
        seconds = self._time_limits.of(trial) * self._room.slowdown
        timeout = self._time_limits.timeout_of(trial)
        timeout = timeout and timeout * self._room.slowdown
        return Limits(
            seconds, self._time_limits.after_a_crash, self.at_once, self._fair.care, timeout, self._known_hang
        )

    def _seek_crash(self, most_runs: int, until: float, blind: Sequence[Provocation] = ()) -> None:
        """A job that only ever fails in another way is given up on sooner."""
        plain, others = self.plain, cycle(blind if self.plain[Ending.WELL] else ())
        rounds = range(most_runs - plain.total())
        turns = [*chain(*([plain, *map(self.under, islice(others, _PROVOKED_FOR_EACH_PLAIN_RUN))] for _ in rounds))]
        with self.pool.expecting([series.trial._replace(with_gdb=True) for series in turns]):
            for series in turns:
                only_fails = plain[Ending.FAILED] == plain.total() >= (2 if self.refusals else _MOST_FAILURES)
                if self.crash or only_fails or self.budget.elapsed >= until:
                    break
                series()
                if self.crash:
                    self.adopt(series)
                    self._was_in_company = self.at_once > 1

    def _seek_crash_in_other_sandboxes(self, runs: int) -> None:
        usual = self._fair.care
        self._fair.take_care(Care.FULL)
        if self._crashes_now(runs):
            return
        self._fair.take_care(usual)
        # A layer is not quite a folder: a file that is mapped comes apart from its name at the first write.
        uses_files = self.files_written or any(each.need in (Need.FILE, Need.SPACE) for each in self.refusals)
        if uses_files and self.runner.switch_isolation():
            self.display.begin("the job in a copy of its folder")
            try:
                self.crashes_only_in_a_copy = self._crashes_now(runs)
            finally:
                if not self.crash:
                    self.runner.switch_isolation()

    def _crashes_now(self, runs: int) -> bool:
        """If so, the earlier runs no longer count."""
        before = self.unchanged, self._fair.refusals
        self.plain = self.unchanged = Series(self.job, self._run_unchanged, self.ending)
        self._fair.refusals = {}
        self._room.may_be_shared = False
        try:
            self._seek_crash(runs, self.budget.seconds)
        finally:
            self._room.may_be_shared = True
            if not self.crash:
                self.unchanged, self._fair.refusals = before
                self.plain = self.unchanged
        return self.crash is not None

    def _run_unchanged(self, trial: Trial) -> Run:
        # A refusal that goes unseen might be the cause of the crash, or hide it.
        care = Care.USUAL if self.plain.total() else Care.CLOSE
        try:
            run = self.run(trial if self.crash else trial._replace(with_gdb=True, care=care))
        except Stopped as stop:
            self.last_seen = stop.run.last_seen if stop.run else None
            if not self.crash and stop.run and stop.run.report and not stop.run.lacked_space:
                self.adopt(self.under(trial.provocation) if trial.provocation else self.plain)
                self.crash, self.unchanged[Ending.CRASHED] = stop.run.report, 1
            raise
        self._time_limits.note_unchanged(trial, run)
        self._room.note(run)
        if (report := run.report) and not run.lacked_space:
            self.reasons += [likeness.reason(report)] if self.crash and self.is_the_crash(run) else []
            self.crash, self.crashes = self.crash or report, [*self.crashes, report][:_MOST_REPORTS]
            self._known_hang = self._known_hang or run.waits_at
            self._places.add((report.signal and report.signal.name, likeness.line_of(report)))
            if likeness.involves_threads(report):
                self._room.least_cores = 2
        return run

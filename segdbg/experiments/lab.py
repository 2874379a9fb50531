"""The engine of investigate, bisect and shrink: the unchanged job and its crash, and other trials judged by that."""

import re
from collections import Counter
from collections.abc import Callable

from segdbg import debug_log
from segdbg.experiments import decisions, likeness
from segdbg.experiments.budget import Budget, Stopped
from segdbg.experiments.decisions import Ending, Tally
from segdbg.experiments.pool import Pool
from segdbg.experiments.progress import Display
from segdbg.experiments.room import Room
from segdbg.experiments.time_limits import TimeLimits
from segdbg.experiments.trial import Limits, Run, Runner, Trial
from segdbg.isolation.means import Care, Kind
from segdbg.isolation.refusals import INTERRUPTED, Need, Refusal
from segdbg.model.causes import Cause
from segdbg.model.report import Report

_MOST_RUNS_FOR_A_CRASH = 50
_MOST_FAILURES = 10
_LAST_TRIES = 3
_TURNS_EXPECTED = 500


class Series(Tally):
    """The runs of one trial."""

    def __init__(self, trial: Trial, run: Callable[[Trial], Run], judge: Callable[[Run], Ending]) -> None:
        super().__init__(self._once)
        self.trial, self._run, self._judge = trial, run, judge
        self.last = Run(None)
        self.refusals: dict[Refusal, None] = {}

    def _once(self) -> Ending:
        self.last = self._run(self.trial)
        self.refusals |= dict.fromkeys(self.last.refusals)
        return self._judge(self.last)


class Lab:
    def __init__(self, job: Trial, runner: Runner, budget: Budget, room: Room, display: Display) -> None:
        self.job, self.runner, self.budget, self.display = job, runner, budget, display
        self._room, self._time_limits = room, TimeLimits()
        room.must_be_alone |= runner.means.reaches_out
        self.pool = Pool(runner, self._limits_of, budget.tick)
        self.crash: Report | None = None
        """The unchanged job's first."""
        self.unchanged = Series(job, self._run_unchanged, self.ending)
        self.refusals: dict[Refusal, None] = {}
        """All that may have changed a result."""
        self.files_written = 0
        """The most by one run that ended well or crashed."""
        self.reasons: list[dict[str, object]] = []
        """Of each later crash of the unchanged job that was like its first."""
        self._places: set[object] = set()
        """The signals and lines of all its crashes."""
        self._may_share = False
        self._care, self._lessons = Care.USUAL, 0
        self._failures: set[str] = set()
        """Those that more care did not end."""
        self.crashes_only_in_a_copy = False

    @property
    def is_race(self) -> bool:
        """Whether a change could make the crash rare, though the unchanged job crashes every time."""
        crash = self.crash
        return len(self._places) > 1 or (crash is not None and likeness.has_finding(crash, Cause.CONCURRENT_ENTRY))

    @property
    def at_once(self) -> int:
        return self._room.at_once if self._may_share else 1

    def find_crash(self, most_runs: int = _MOST_RUNS_FOR_A_CRASH) -> Report | None:
        """Some crashes need the cores to themselves, and some need busy ones. So it runs alone first."""
        self.display.begin("the job as it is")
        self._seek_crash(max(most_runs // 2, 1), self.budget.seconds / 4)
        self._may_share = True
        self._seek_crash(most_runs, self.budget.seconds / 2)
        if not self.crash and self.runner.means.kind is not Kind.NONE:
            self._seek_crash_in_other_sandboxes(min(most_runs, _LAST_TRIES))
        return self.crash

    def measure(self, must_go_on: Callable[[], bool] = lambda: False) -> None:
        """The rate of crashes, under the load that every later trial will meet."""
        budget, unchanged, before = self.budget, self.unchanged, Counter(self.unchanged)
        with self.pool.expecting([unchanged.trial] * decisions.MOST_RUNS_TO_MEASURE):
            decisions.measure(unchanged, lambda: must_go_on() or budget.elapsed < budget.seconds / 5)
        has_stopped = unchanged[Ending.CRASHED] == before[Ending.CRASHED] and unchanged.total() > 3 * before.total()
        if self.at_once > 1 and has_stopped:
            self.display.say("the job does not crash beside another run, so the runs take turns")
            self._room.must_be_alone = True
            unchanged.clear()
            unchanged.update(before)
            self.measure(must_go_on)

    def allow_longer_runs(self) -> bool:
        self.pool.clear()
        return self._time_limits.allow_longer(self.budget.seconds - self.budget.elapsed)

    def series(self, trial: Trial) -> Series:
        return Series(trial, self.run, self.ending)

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
        """A failure that isolation may have caused is checked with more care."""
        run = self._run_until_allowed(trial)
        if INTERRUPTED in run.refusals and trial.care is Care.CLOSE:
            run = self._run_until_allowed(trial := trial._replace(care=Care.USUAL))
        may_be_ours = self.runner.means.kind is not Kind.NONE and not trial.is_for_a_crash and self._care < Care.FULL
        if may_be_ours and _has_failed(run) and (failure := re.sub(r"\d+", "", run.failure)) not in self._failures:
            self._failures.add(failure)
            run = self._with_second_opinion(trial, run)
        self._time_limits.note(trial, run)
        self.refusals |= {each: None for each in run.refusals if each.need is Need.SPACE or not trial.is_for_a_crash}
        if not trial.is_for_a_crash and (run.has_crashed or run.status == 0):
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

    def _run_until_allowed(self, trial: Trial) -> Run:
        while True:
            is_steady = self.unchanged.always_crashes and not self.is_race
            self.pool.filler = None if is_steady else self.unchanged.trial
            with debug_log.step("a run"):
                run = self.pool.run(trial)
            self.budget.runs += 1
            if not self._makes_way(trial, run):
                return run
            self._lessons += 1
            self.pool.clear()

    def _makes_way(self, trial: Trial, run: Run) -> bool:
        """Whether something could be done about what the run was refused."""
        fresh = [each for each in run.refusals if each not in self.refusals and not trial.is_for_a_crash]
        if self.runner.learn(fresh):
            return True
        # It may have met another trial: at a port, at a name in /tmp, or over the scratch space.
        has_met_one = run.usage.has_fixed_name or (
            bool(fresh) and (run.lacked_space or not self.runner.means.own_network)
        )
        had_company = self.at_once > 1
        self._room.must_be_alone |= run.usage.has_fixed_name or (has_met_one and had_company)
        return has_met_one and had_company

    def _with_second_opinion(self, trial: Trial, failed: Run) -> Run:
        """Each way must give the same result twice, or luck would take a race's bad run off the record."""
        careful, lessons = trial._replace(care=Care.FULL), self._lessons
        second = self._run_until_allowed(careful)
        if second.status and not second.has_crashed:
            return second if {*second.refusals} - {INTERRUPTED} else failed
        if not _has_failed(again := self._run_until_allowed(trial)):
            return again if self._lessons > lessons else failed
        if _has_failed(self._run_until_allowed(careful)):
            return failed
        self._take_full_care()
        return second

    def _take_full_care(self) -> None:
        self._care = Care.FULL
        self.pool.clear()

    def _limits_of(self, trial: Trial) -> Limits:
        seconds = self._time_limits.of(trial) * self._room.slowdown
        return Limits(seconds, self._time_limits.after_a_crash, self.at_once, self._care)

    def _seek_crash(self, most_runs: int, until: float) -> None:
        """A job that only ever fails in another way is given up on sooner."""
        unchanged = self.unchanged
        with self.pool.expecting([self.job._replace(with_gdb=True)] * (most_runs - unchanged.total())):
            while not self.crash and unchanged.total() < most_runs and self.budget.elapsed < until:
                if unchanged[Ending.FAILED] == unchanged.total() >= (2 if self.refusals else _MOST_FAILURES):
                    break
                unchanged()

    def _seek_crash_in_other_sandboxes(self, runs: int) -> None:
        """A layer is not quite a folder: a file that is mapped comes apart from its name at the first write."""
        usual = self._care
        self._take_full_care()
        if self._crashes_now(runs):
            return
        self._care = usual
        if (
            self.files_written or any(each.need in (Need.FILE, Need.SPACE) for each in self.refusals)
        ) and self.runner.switch_isolation():
            self.display.begin("the job in a copy of its folder")
            try:
                self.crashes_only_in_a_copy = self._crashes_now(runs)
            finally:
                if not self.crash:
                    self.runner.switch_isolation()

    def _crashes_now(self, runs: int) -> bool:
        """If so, the earlier runs no longer count."""
        self.pool.clear()
        before = self.unchanged, self.refusals
        self.unchanged, self.refusals, self._may_share = Series(self.job, self._run_unchanged, self.ending), {}, False
        try:
            self._seek_crash(runs, self.budget.seconds)
        finally:
            self._may_share = True
            if not self.crash:
                self.unchanged, self.refusals = before
        return self.crash is not None

    def _run_unchanged(self, trial: Trial) -> Run:
        # A refusal that goes unseen might be the cause of the crash, or hide it.
        care = Care.USUAL if self.unchanged.total() else Care.CLOSE
        try:
            run = self.run(trial if self.crash else trial._replace(with_gdb=True, care=care))
        except Stopped as stop:
            if not self.crash and stop.run and stop.run.report and not stop.run.lacked_space:
                self.crash, self.unchanged[Ending.CRASHED] = stop.run.report, 1
            raise
        self._time_limits.note_unchanged(run)
        self._room.note(run)
        if (report := run.report) and not run.lacked_space:
            self.reasons += [likeness.reason(report)] if self.crash and self.is_the_crash(run) else []
            self.crash = self.crash or report
            self._places.add((report.signal and report.signal.name, likeness.line_of(report)))
            if likeness.involves_threads(report):
                self._room.least_cores = 2
        return run


def _has_failed(run: Run) -> bool:
    """With an error of its own, for which no server was to blame."""
    return bool(run.status) and not run.has_crashed and not any(each.need is Need.SERVER for each in run.refusals)

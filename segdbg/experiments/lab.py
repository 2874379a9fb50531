"""The engine of investigate, bisect and shrink: it runs a job with a change, within a budget, and judges the run."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import SegdbgError
from segdbg.experiments import decisions, trial
from segdbg.experiments.changes import UNCHANGED, Change, is_rewritten, shell_line
from segdbg.experiments.decisions import Ending, Tally
from segdbg.experiments.likeness import has_finding, is_alike
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.progress import Display
from segdbg.experiments.trial import Run, Trial
from segdbg.launch.guarding import guarded
from segdbg.launch.job.needs_glibc import refuse_guard_on_musl
from segdbg.linux import permission, proc
from segdbg.linux.signals import ENDING_SIGNALS
from segdbg.model.causes import Cause
from segdbg.model.options import Guard
from segdbg.model.report import Report
from segdbg.render.lines import counted

_MOST_RUNS_FOR_A_CRASH = 50
_MOST_FAILURES = 10
_LIMIT_FACTOR, _LIMIT_MARGIN = 5, 15.0
_KNOWN_FACTOR, _KNOWN_MARGIN = 4, 5.0
_COMPILING = 10.0
"""Seconds that the first import of another release may add."""
_SLOWDOWN = 4
"""What the guard or the probe may add to that."""
_TO_END_AFTER_A_CRASH = 5.0
_RUNS_TO_CONFIRM = 12
"""A cure's runs for a job that always crashes, with some room for the unchanged job's."""


class Stopped(BaseException):
    """The budget is spent, or the user has asked to stop. Its text says which."""


class Lab:
    def __init__(self, command: list[str], budget: float, scratch: Path, display: Display) -> None:
        self.command, self.budget, self.scratch, self.display = command, budget, scratch, display
        self.gdb = find_gdb(None)
        # Not os.environ: Python's locale coercion adds LC_CTYPE to it.
        self.variables = proc.as_variables(proc.strings("self", "environ"))
        self.variables.pop("PYTEST_CURRENT_TEST", None)  # a test that started segdbg is not the job's
        self.runs = 0
        self.always_unwinds = False
        """Whether each crash gets its whole native stack, and not only the first."""
        self.wants_crashes = False
        """Whether a run matters only if it crashes. Deleting lines makes many an endless loop."""
        self._seconds: list[float] = []
        """Of the unchanged job's runs."""
        self._slowest_good = 0.0
        self._longer_limit = 0.0
        self._outlives_crash = False
        self.crash: Report | None = None
        """The unchanged job's first."""
        self.last: Run
        self.unchanged = Tally(self._run_unchanged)
        self._places: set[object] = set()
        """The signals and lines of the unchanged job's crashes."""
        self._started = time.monotonic()
        trial.import_capture(scratch)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_race(self) -> bool:
        """Whether a change could make the crash rare, though the unchanged job crashes every time."""
        return len(self._places) > 1 or (self.crash is not None and has_finding(self.crash, Cause.CONCURRENT_ENTRY))

    @property
    def time_limit(self) -> float:
        """A cured job runs on past its crash, so the limit is generous until it is known how long that takes."""
        slowest = max(self._seconds[1:] or self._seconds, default=float("inf"))  # the first run is slowed by gdb
        if self.wants_crashes or self._slowest_good:
            return _KNOWN_FACTOR * max(slowest, 0 if self.wants_crashes else self._slowest_good) + _KNOWN_MARGIN
        return max(_LIMIT_FACTOR * slowest + _LIMIT_MARGIN, self._longer_limit)

    def allow_longer_runs(self) -> bool:
        """As long as the budget could confirm, for a job that crashes early. Returns whether that is any longer."""
        before = self.time_limit
        self._longer_limit = self._longer_limit or (self.budget - self.elapsed) / _RUNS_TO_CONFIRM
        return self.time_limit > before

    def tick(self) -> None:
        self.display.update(self.elapsed, self.runs)
        if self.elapsed >= self.budget:
            raise Stopped(f"The budget of {self.budget:g} s ran out. Raise it with --budget.")

    def find_crash(self, most_runs: int = _MOST_RUNS_FOR_A_CRASH) -> Report | None:
        """Run the unchanged job until it crashes. One that only ever fails in another way is given up on sooner."""
        self.display.begin("the job as it is")
        while not self.crash and self.unchanged.total() < most_runs and self.elapsed < self.budget / 2:
            self.unchanged()
            if self.unchanged[Ending.FAILED] == self.unchanged.total() == _MOST_FAILURES:
                break
        return self.crash

    def measure(self) -> None:
        """The rate of crashes."""
        decisions.measure(self.unchanged, self.may_measure)

    def may_measure(self) -> bool:
        return self.elapsed < self.budget / 5

    def why_no_crash(self) -> str:
        runs = self.unchanged.total()
        if not runs:
            return "The job's first run did not end."
        failure = f" It failed: {self.failure(self.last)}" if self.unchanged[Ending.WELL] == 0 else ""
        piped = " It was given no input, as a pipe cannot be read again: use `< FILE`." * Path("/dev/stdin").is_fifo()
        return f"The job did not crash in {counted(runs, 'run')}.{failure}{piped}"

    def run(
        self,
        change: Change = UNCHANGED,
        *,
        command: list[str] | None = None,
        guard: Guard | None = None,
        probe: Probe | None = None,
        with_gdb: bool = False,
    ) -> Run:
        """Without gdb, a crash's report has its Python frames and its innermost native one."""
        self.tick()
        if guard:
            refuse_guard_on_musl((command or self.command)[0])
        command, variables = command or self.command, dict(self.variables)
        if probe:
            change = _beside_probe(change, command, probe, variables)
        if folders := [*filter(None, (probe.folder if probe else None, change.overlay))]:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, variables.get("PYTHONPATH")]))
        if change.variables or change.first or change.stack_kilobytes:
            command = ["/bin/sh", "-c", shell_line(change, command)]  # the very line that is offered as the cure
        environment = trial.as_entries(variables)
        limit = self.time_limit * (_SLOWDOWN if guard or probe else 1) + (_COMPILING if change.overlay else 0)
        asked = Trial(
            command,
            guarded(environment, guard) if guard else environment,
            self.gdb if with_gdb or self.always_unwinds else trial.NO_GDB,
            guard is not None,
            limit,
            0 if self._outlives_crash else _TO_END_AFTER_A_CRASH,
        )
        with debug_log.step(f"a run with {change.words}"):
            self.last = run = trial.run_once(asked, self.scratch, self.tick)
        self.runs += 1
        if run.status == 0 and not (run.has_crashed or guard or probe):
            self._slowest_good = max(self._slowest_good, run.seconds)
        if run.report:
            process = replace(run.report.process, job_argv=self.command)
            self.last = run._replace(report=replace(run.report, process=process))
        return self.last

    def ending(self, run: Run) -> Ending:
        if run.has_crashed:
            is_other = self.crash and run.report and not is_alike(self.crash, run.report)
            return Ending.FAILED if is_other else Ending.CRASHED
        return Ending.TIMED_OUT if run.status is None else Ending.FAILED if run.status else Ending.WELL

    def tally(self, change: Change) -> Tally:
        def run() -> Ending:
            if change.prepare and tally.total() == 1:
                change.prepare()
            return self.ending(self.run(change))

        tally = Tally(run)
        return tally

    def failure(self, run: Run) -> str:
        """Why a run was neither the crash nor a good one."""
        if run.has_crashed:
            where = run.report and run.report.python_location
            return f"another crash, in {where.function} at line {where.line}" if where else "another crash"
        if run.status is None:
            return f"still running after {run.seconds:.0f} s"
        errors = [line for line in run.output if "Error" in line.partition(":")[0]]
        said = next((line.strip() for line in reversed(errors or run.output) if line.strip()), "")
        return f"status {run.status}" + (f", {said}" if said else "")

    def call(self, command: Sequence[str], variables: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
        """Run a tool such as pip, within the budget."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=variables, cwd=self.scratch, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        ) as tool:
            try:
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        out, err = (data.decode(errors="replace") for data in tool.communicate(timeout=0.2))
                        return subprocess.CompletedProcess(command, tool.returncode, out, err)
                    self.tick()
            finally:
                tool.kill()

    def _run_unchanged(self) -> Ending:
        try:
            run = self.run(with_gdb=self.crash is None)
        except Stopped:
            if not self.crash and (report := trial.last_report(self.scratch)):
                self.crash, self.unchanged[Ending.CRASHED] = report, 1
            raise
        if run.status is not None or run.has_crashed:
            self._seconds.append(run.seconds)
        self._outlives_crash |= run.status is None and run.has_crashed
        if run.report and not self.crash:
            self.crash = run.report
            trial.warm_up(run.report)
        if run.report and run.report.signal:
            self._places.add((run.report.signal.name, run.report.python_location and run.report.python_location.line))
        return self.ending(run)


def _beside_probe(change: Change, command: list[str], probe: Probe, variables: dict[str, str]) -> Change:
    """The probe is a sitecustomize on PYTHONPATH. What would displace it moves from the change into `variables`."""
    is_inherited = not is_rewritten(change, command)
    variables |= probe.variables(variables, change.first if is_inherited else "")
    if "PYTHONPATH" in change.variables:
        variables["PYTHONPATH"] = change.variables["PYTHONPATH"] or ""
    others = {name: value for name, value in change.variables.items() if name != "PYTHONPATH"}
    return change._replace(first="" if is_inherited else change.first, variables=others)


@contextmanager
def open_lab(command: list[str], budget: float, warning: str) -> Iterator[Lab]:
    """Until it is closed, Ctrl-C and SIGTERM raise `Stopped`."""

    def stop(number: int, _frame: object) -> None:
        for each in before:
            signal.signal(each, signal.SIG_IGN)  # a second one must not cut the tidying up short
        raise Stopped("It was interrupted.")

    permission.require_own_proc()
    before = {each: handler for each in ENDING_SIGNALS if (handler := signal.getsignal(each)) != signal.SIG_IGN}
    with tempfile.TemporaryDirectory(prefix="segdbg-") as scratch, closing(Display(budget)) as display:
        lab = Lab(command, budget, Path(scratch), display)
        display.say(warning)
        try:
            for number in before:
                signal.signal(number, stop)
            yield lab
        except Stopped:  # it came as the result was being put together
            raise SegdbgError("it was interrupted", "Run it again.") from None
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

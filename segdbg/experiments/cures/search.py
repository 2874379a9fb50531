"""An investigation from start to end: the crash, its rate, the guard, and then each kind of change in turn."""

import dataclasses

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.experiments import hindrances
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import UNCHANGED, Change
from segdbg.experiments.cures import conclusions
from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.judging import Judge, Record
from segdbg.experiments.cures.steps import steps_for
from segdbg.experiments.cures.suspects import suspects
from segdbg.experiments.decisions import Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.likeness import has_finding, has_lost_reference, may_have_used_dead_object, suggests_misuse
from segdbg.experiments.provoking import make_frequent
from segdbg.experiments.references.hunt import WORDS, Hunt
from segdbg.experiments.series import Series
from segdbg.experiments.tools import Tools
from segdbg.experiments.trial import Run
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.locks import Good
from segdbg.isolation.means import Kind
from segdbg.model.causes import Cause
from segdbg.model.facts import Private
from segdbg.model.investigation import Cure, Investigation
from segdbg.model.options import Guard
from segdbg.model.report import Finding, Report
from segdbg.model.strings import strings_in
from segdbg.render.investigation_lines import crash_in_a_line
from segdbg.share.redact.private_values import secrets_in

_MOST_GUARDED_RUNS, _SHARE_FOR_A_GUARD = 20, 0.05
_RANK = ("test-order", "stack-size", "start-method", "code", "version", "python", "import-order", "variable")


class Search:
    def __init__(self, lab: Lab, tools: Tools, *, offline: bool, only_plans: bool, good: Good | None = None) -> None:
        self._good = good
        self._lab, self._tools, self._offline, self._only_plans = lab, tools, offline, only_plans
        self._records: list[Record] = []
        self._notes: list[str] = []
        self._findings: list[Finding] = []
        self._misuse: Report | None = None

    def run(self) -> tuple[Report | None, Investigation]:
        """The report is of the misuse of memory if there is one, and None if there was no crash either."""
        lab = self._lab
        try:
            crash = lab.find_crash(1) if self._only_plans else lab.find_crash()
            if crash:
                self._try_everything(crash)
            else:
                self._notes.append(hindrances.why_no_crash(lab))
                if not self._only_plans and lab.unchanged[Ending.WELL]:
                    if not self._look_for_misuse(Guard.NATIVE):
                        self._look_for_misuse(Guard.ALL)
                    self._find_lost_reference()
        except Stopped as stop:
            self._notes += [str(stop)] if lab.crash or self._notes else [hindrances.why_no_crash(lab), str(stop)]
        except SegdbgError as error:
            if not lab.crash:
                raise
            self._notes.append(f"The search ended early: {error.cause}. {error.remedy}")
        provoked = [
            Record(Change("provoke", each.words), series, "provokes" if series is lab.unchanged else None)
            for each, series in lab.provoked.items()
            if series.total()
        ]
        records = [Record(UNCHANGED, lab.plain), *provoked, *self._records]
        investigation = Investigation(
            runs=lab.budget.runs,
            crash=crash_in_a_line(lab.crash) if lab.crash else None,
            experiments=[record.experiment for record in records if record.verdict != "unconfirmed" or record.tally],
            cures=self._cures(),
            notes=list(dict.fromkeys(self._notes + hindrances.doubts(lab))),
            isolation=lab.runner.means.kind.value,
            refused=hindrances.refused(lab),
            files_written=None if lab.runner.means.kind is Kind.NONE else lab.files_written,
        )
        report = self._misuse or lab.crash
        if report:
            report = conclusions.with_findings(report, investigation, self._findings)
        return report and _with_investigation(report, investigation, dict(lab.job.variables)), investigation

    def _try_everything(self, crash: Report) -> None:
        lab = self._lab
        self._crash = crash
        self.judge = Judge(lab, crash, self._records, only_plans=self._only_plans)
        if not self._only_plans:
            make_frequent(lab)
        installed = Installed(self._tools, crash)
        case = Case(
            lab=lab,
            tools=self._tools,
            judge=self.judge,
            crash=crash,
            reports=lab.crashes or [crash],
            installed=installed,
            suspects=suspects(crash, installed),
            notes=self._notes,
            only_plans=self._only_plans,
            offline=self._offline,
            findings=self._findings,
            good=self._good,
        )
        steps = steps_for(case)
        early = [change.applied_to(lab.job) for step in steps for change in step.first_changes]
        guards = [] if crash.kind == "hang" else _guards_for(crash, is_random_race=lab.is_race)
        with lab.pool.expecting([*map(lab.job.guarded, guards), *early]):
            if not self._only_plans:
                lab.measure()
            if crash.kind != "hang":
                self._try_guards()
                self._find_lost_reference()
            if self._misuse and (self.judge.guard or has_lost_reference(self._misuse)):
                named = list(dict.fromkeys([*suspects(self._misuse, installed), *case.suspects]))
                steps = steps_for(dataclasses.replace(case, reports=[self._misuse, *lab.crashes], suspects=named))
            for step in steps:
                self.judge.stop_if_enough()
                step.attempt()
        self.judge.retry_slow_ones()

    def _try_guards(self) -> None:
        crash = self._crash
        is_damaged = suggests_misuse(crash)
        has_threads = any(each.threads[1:] for each in self._lab.crashes)
        is_random_race = has_threads and self._lab.is_race and not self._lab.plain.always_crashes
        found = None
        for guard in _guards_for(crash, is_random_race=is_random_race):
            found = (misuse, guard) if (misuse := self._look_for_misuse(guard)) else found
            # What the interpreter misuses may belong to an object that died too soon, which only --guard-all sees.
            if misuse and not may_have_used_dead_object(misuse):
                break
        if not found:
            return
        misuse, guard = found
        self._misuse = misuse
        # The guard also finds harmless misuses, in code that has nothing to do with the crash.
        involved = {frame.module for frame in crash.all_frames}
        if is_damaged or has_lost_reference(misuse) or (misuse.culprit and misuse.culprit.module in involved):
            self.judge.guard = guard
        else:
            self._notes.append("The misuse of memory is in other code than the crash, and may not be its cause.")

    def _find_lost_reference(self) -> None:
        """The guard alone misses an object that died so long before its use that the memory has been used again."""
        report = self._misuse or self._lab.crash
        has_tried_all = any(record.change.words == Guard.ALL.value for record in self._records)
        is_unexplained = report and has_tried_all and not self._only_plans and may_have_used_dead_object(report)
        if not (report and (is_unexplained or has_finding(report, Cause.REFERENCE_COUNT))):
            return
        if report.interpreter and report.interpreter.free_threaded:
            self._notes.append("Lost references cannot be traced on a free-threaded Python. Try one with a GIL.")
            return
        hunt = Hunt(self._lab)
        record = Record(Change("guard", WORDS), hunt.tally, "planned" if self._only_plans else "unconfirmed")
        self._records.append(record)
        if self._only_plans:
            return
        try:
            found = hunt.find_call(report)
        except SegdbgError as error:
            found, hunt.why_not = None, error.cause
        if found:
            self._misuse, record.verdict = found, "misuse"
            return
        self._records.remove(record)
        if has_lost_reference(report):
            self._notes.append(f"The call that lost the reference was not found: {hunt.why_not}.")

    def _look_for_misuse(self, guard: Guard) -> Report | None:
        lab = self._lab

        def judge(run: Run) -> Ending:
            self._misuse = run.report if run.report and run.report.caught_misuse else None
            return Ending.CRASHED if self._misuse else lab.ending(run)

        series = Series(lab.job.guarded(guard), lab.run, judge)
        record = Record(Change("guard", guard.value), series, "planned" if self._only_plans else "unconfirmed")
        self._records.append(record)
        if not self._only_plans:
            lab.display.begin(f"the job under {guard.value}")
            runs = min(lab.unchanged.runs_to_see_a_crash(), _MOST_GUARDED_RUNS) if lab.crash else 1
            until = lab.budget.elapsed + _SHARE_FOR_A_GUARD * lab.budget.seconds
            try:
                with lab.pool.expecting([series.trial] * runs):
                    for _ in range(runs):
                        if series.total() and lab.budget.elapsed > until:
                            break
                        ending = series()
                        if ending is not Ending.WELL and not (ending is Ending.FAILED and lab.unchanged[ending]):
                            break
            except SegdbgError as error:
                self._records.remove(record)
                self._notes.append(f"The guard was not tried: {error.cause}.")
                return None
            record.verdict = "misuse" if self._misuse else "no-misuse"
            if not (series[Ending.CRASHED] or series[Ending.WELL] or series.last.has_crashed):
                record.verdict, record.note = "fails", series.last.failure
        return self._misuse

    def _cures(self) -> list[Cure]:
        cures = [self.judge.cure(record) for record in self._records if record.verdict == "cures"]
        cures.sort(key=lambda cure: (bool(cure.note), _RANK.index(cure.kind)))
        return conclusions.with_blame(cures, self._crash) if cures else []


def _guards_for(crash: Report, *, is_random_race: bool) -> list[Guard]:
    if has_lost_reference(crash):
        # A constant such as None is never freed, so the guard has nothing to add.
        return [Guard.ALL] if crash.memory_error and crash.memory_error.held_by else []
    needs_all = (suggests_misuse(crash) or may_have_used_dead_object(crash)) and not is_random_race
    return [Guard.NATIVE, Guard.ALL] if needs_all else [Guard.NATIVE]


def _with_investigation(report: Report, investigation: Investigation, variables: dict[str, str]) -> Report:
    """Its notes quote the output of other runs, so they may hold secrets that the crash's own report did not."""
    private = report.private or Private()
    secrets = sorted({*private.secrets, *secrets_in("\n".join(strings_in(investigation)), variables)})
    return replace(report, investigation=investigation, private=replace(private, secrets=secrets))

"""From a change to its verdict, with a record of every run behind it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from segdbg.experiments import decisions, hindrances
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import Change, is_rewritten, shell_line, together
from segdbg.experiments.decisions import Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.likeness import has_finding
from segdbg.experiments.reach import STILL_CRASHES, Reach
from segdbg.experiments.running import input_file
from segdbg.experiments.series import Series
from segdbg.model.causes import Cause
from segdbg.model.investigation import APPLY_PATCH, Cure, Experiment
from segdbg.model.options import Guard
from segdbg.model.report import Report

_SECONDS_FOR_MORE, _SHARE_FOR_MORE = 60, 0.1
_RUNS_UNPROVOKED = 10
_RUNS_FOR_A_USUAL_OUTPUT = 3
_CHECKS = {"PYTHONMALLOC", "PYTHONDEVMODE", "MALLOC_CHECK_", "MALLOC_PERTURB_", "KMP_DUPLICATE_LIB_OK"}
"""These decide whether damage is noticed, and not whether it is done."""


@dataclass(eq=False)
class Record:
    change: Change
    tally: Series
    verdict: str | None = None
    note: str | None = None
    is_sure: bool = False
    """For a cure: nothing suggests that it only hides the crash, or that the job does less."""
    patch: str | None = None
    """One that was seen to do the same as the cure."""
    may_be_offered: bool = True

    @property
    def experiment(self) -> Experiment:
        return Experiment(
            kind=self.change.kind,
            change=self.change.words,
            runs=self.tally.total(),
            outcomes=self.tally.outcomes,
            verdict=self.verdict,
            note=self.note,
        )


class Judge:
    def __init__(self, lab: Lab, crash: Report, records: list[Record], *, only_plans: bool) -> None:
        self._lab, self._crash, self._records, self._only_plans = lab, crash, records, only_plans
        self.reach = Reach(lab, crash)
        self.cured: list[Record] = []
        self._seen_to_crash: set[str] = set()
        self.guard: Guard | None = None
        """The one that finds the misuse behind the crash. A change with which it still does only hides the crash."""

    @property
    def has_answer(self) -> bool:
        """A cure beyond doubt, or the misuse behind the crash."""
        return bool(self.guard) or self.is_cured

    @property
    def is_cured(self) -> bool:
        return any(record.is_sure for record in self.cured)

    def stop_if_enough(self) -> None:
        """A second cure is welcome, but not worth a long wait."""
        seconds = max(_SECONDS_FOR_MORE, _SHARE_FOR_MORE * self._lab.budget.seconds)
        if self.is_cured and self._lab.budget.elapsed > seconds:
            raise Stopped(f"Other cures were sought for {seconds:g} s only. `segdbg bisect` tries other versions.")

    def note(self, change: Change, verdict: str, note: str | None = None) -> Record:
        self._records.append(record := Record(change, series_of(change, self._lab), verdict, note))
        return record

    def try_in_turn(self, changes: Iterable[Change]) -> bool:
        """Until one of them cures beyond doubt."""
        for change in changes:
            self.stop_if_enough()
            record, ending = self._screen(change)
            if (
                ending is Ending.WELL
                and change.first
                and is_rewritten(change, self._lab.job.command)
                and self._rewriting_hides
            ):
                self._records.remove(record)
                record, ending = self._screen(change._replace(in_every_process=True))
            if ending is Ending.WELL and self._confirm(record) and not record.note:
                return True
        return False

    def try_as_patch(self, cure: Record, patches: Iterable[Change]) -> None:
        for change in patches:
            record, ending = self._screen(change._replace(kind=cure.change.kind))
            if ending is Ending.WELL and self._confirm(record):
                self.cured.remove(record)
                self._records.remove(record)
                cure.patch = change.patch if record.note in (None, cure.note) else None
                return

    def try_as_evidence(self, changes: Iterable[Change], why: str) -> None:
        """For what ends the crash at too high a price."""
        for change in changes if not self.is_cured else ():
            record, ending = self._screen(change)
            record.may_be_offered = False
            if ending is Ending.WELL and (is_hidden := self._lab.confirm(record.tally)):
                record.verdict, record.note = "hides", why
            elif ending is Ending.WELL and is_hidden is False:
                self._reject(record)

    def retry_slow_ones(self) -> None:
        """A job that crashes at its start may have long to run once it is cured."""
        slow = [each for each in self._records if each.verdict == "unconfirmed" and each.tally[Ending.TIMED_OUT]]
        slow = [each for each in slow if each.may_be_offered]
        if slow and not self.is_cured and self._lab.allow_longer_runs():
            for record in slow:
                self._records.remove(record)
                if self.try_in_turn([record.change]):
                    return

    def try_together(self, changes: Sequence[Change]) -> None:
        self.stop_if_enough()
        cured = {record.change.name for record in self.cured}
        changes = [change for change in changes if change.name not in cured]
        screened: dict[str, tuple[Record, Ending]] = {}

        def screen(group: Sequence[Change]) -> Ending:
            change = together(group)
            if change.words not in screened:
                screened[change.words] = self._screen(change)
            return screened[change.words][1]

        for group in decisions.helpful_groups(changes, screen):
            self._confirm(screened.pop(together(group).words)[0])
        for record, ending in screened.values():
            if ending is not Ending.CRASHED and len(record.change.variables) > 1:
                record.verdict, record.note = None, "then tried in halves"

    def cure(self, record: Record) -> Cure:
        change = record.change
        doubt = self._why_it_may_hide(change) or (record.note and record.note[0].upper() + record.note[1:])
        lasting = " && ".join(filter(None, [change.patch and APPLY_PATCH, change.command]))
        command = lasting or shell_line(change, self._lab.job.command, input_file())
        return Cure(
            kind=change.kind,
            name=change.name,
            value=change.value,
            change=change.words,
            runs=record.tally.total(),
            command=command,
            patch=change.patch or record.patch,
            pins=dict(change.pins),
            note=doubt,
        )

    def _why_it_may_hide(self, change: Change) -> str | None:
        if has_finding(self._crash, Cause.HEAP_CORRUPTION) and not self.guard:
            return "The heap was damaged, so this may only hide the crash"
        if not _CHECKS.isdisjoint(change.variables):
            return "It switches a check off, so this may only hide the crash"
        return None

    @cached_property
    def _rewriting_hides(self) -> bool:
        """Whether the job ends well merely by being started through `python -c`, with nothing put first."""
        control = series_of(Change("control", "python -c", first="pass"), self._lab)
        return self._lab.screen(control, self._lab.unchanged.runs_to_see_a_crash()) is Ending.WELL

    def _screen(self, change: Change) -> tuple[Record, Ending]:
        lab = self._lab
        if self._only_plans:
            return self.note(change, "planned"), Ending.CRASHED
        lab.display.begin(change.words)
        record = self.note(change, "unconfirmed")
        ending = lab.screen(record.tally, lab.unchanged.runs_to_see_a_crash())
        if ending is not Ending.WELL:
            self._reject(record)
        return record, ending

    def _confirm(self, record: Record) -> bool:
        lab, change = self._lab, record.change
        if change.words in self._seen_to_crash:
            record.verdict = "no-help"
            return False
        lab.display.begin(f"confirming {change.words}")
        if change.prepare:
            change.prepare()
        with lab.pool.expecting([record.tally.trial, lab.unchanged.trial] * lab.at_once):
            misuse = self.guard and lab.run(record.tally.trial.guarded(self.guard)).report
            if misuse and misuse.memory_error:
                record.verdict, record.note = "hides", "the guard still finds the misuse of memory"
                return False
            doubt = self.reach.doubt(change)
            if doubt is STILL_CRASHES:
                record.verdict = "no-help"
                return False
            if doubt and doubt.rules_out:
                record.verdict, record.note = "fails", doubt.words
                self._blame_refusals(record)
                return False
        is_cure = lab.confirm(record.tally)
        unprovoked = record.tally
        if is_cure and lab.provocation:
            unprovoked = lab.series(change.applied_to(lab.plain.trial))
            if lab.screen(unprovoked, _RUNS_UNPROVOKED) is not Ending.WELL:
                record.tally, is_cure = unprovoked, False
        if is_cure:
            record.verdict = "cures"
            record.note = doubt.words if doubt else self._other_output(change, record.tally, unprovoked)
            if refused := not record.note and lab.refused_only_to(record.tally):
                record.note = f"it was refused {hindrances.in_words(refused)}, so some of its work was not seen"
            # Nothing comes after another release that could be surer.
            record.is_sure = not record.note and (bool(change.pins) or not self._why_it_may_hide(change))
            self.cured.append(record)
            if change.kind == "code" or not change.files:
                lab.display.say(f"found a cure: {change.words}")
        elif is_cure is None:
            record.note = "the unchanged job stopped crashing too"
        else:
            self._reject(record)
        return bool(is_cure)

    def _other_output(self, change: Change, cured: Series, unprovoked: Series) -> str | None:
        """A patch must not change what a job prints, if that is the same whenever it ends well."""
        if change.kind != "code":
            return None
        plain = self._lab.plain
        has_enough = plain[Ending.WELL] >= _RUNS_FOR_A_USUAL_OUTPUT
        is_usual_to_raise = has_enough and plain.with_uncaught == plain[Ending.WELL]
        if (cured.with_uncaught or unprovoked.with_uncaught) and not is_usual_to_raise:
            return "a thread or a callback was seen to die of an exception with it, so work may be lost"
        if has_enough and len(plain.outputs) == 1 and unprovoked.outputs.isdisjoint(plain.outputs):
            return "its output differs from that of the unchanged job's good runs, so check it"
        return None

    def _reject(self, record: Record) -> None:
        """For the last run."""
        tally, last = record.tally, record.tally.last
        # A race may also end in an exception, with or without the change.
        if tally[Ending.CRASHED] or (tally[Ending.FAILED] and self._lab.unchanged[Ending.FAILED]):
            record.verdict = "no-help"
            if tally.has_the_crash and record.change.variables:
                self._seen_to_crash.update(record.change.words.split(", "))
        elif last.status is None and not (last.has_crashed or last.lacked_space):
            record.note = f"no crash, but {last.failure}. Shorten the job, or raise --budget"
        else:
            record.verdict, record.note = "fails", last.failure
        if not tally[Ending.CRASHED]:
            self._blame_refusals(record)

    def _blame_refusals(self, record: Record) -> None:
        """A change is not found wanting for what its isolation did."""
        if refused := self._lab.refused_only_to(record.tally):
            record.verdict, record.note = "unconfirmed", f"it was refused {hindrances.in_words(refused)}"


def series_of(change: Change, lab: Lab) -> Series:
    return lab.series(change.applied_to(lab.job))

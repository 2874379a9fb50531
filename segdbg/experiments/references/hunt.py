"""Runs the job under the guard's audits, each time closer to where the victim's count fell behind."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import astuple, replace

from segdbg.analysis.balances import AuditedMisuse, Window
from segdbg.analysis.conclude import analyse
from segdbg.experiments.decisions import Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.likeness import has_lost_reference
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.series import Series
from segdbg.experiments.trial import Run, Trial
from segdbg.model.facts import REFERENCE_COUNT, MemoryMisuse, Private
from segdbg.model.options import Guard
from segdbg.model.report import Report

WORDS = "audits of reference counts"
_MOST_RUNS_THAT_CRASH = 10
_MOST_MISSES = 20
_SHARE_OF_TIME = 0.6
_SLOWDOWN_ALLOWED = 16
"""A trial may last this many times its `usual_seconds`."""
_OTHER_ALLOCATORS = ("PYTHONMALLOC", "PYTHONDEVMODE")


class Hunt:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._seconds = (lab.budget.seconds - lab.budget.elapsed) * _SHARE_OF_TIME
        self._until = lab.budget.elapsed + self._seconds
        self.tally = Series(lab.job, lambda _: lab.run(self._trial()), self._ending)
        self._windows: Sequence[Window] = ()
        self._seed = self._birth = 0
        self.why_not = "the time for it ran out. Raise it with --budget"

    def find_call(self, crash: Report) -> Report | None:
        """The crash with the call, once that has been seen."""
        lab, tally = self._lab, self.tally
        most_misses = min(lab.unchanged.runs_to_see_a_crash() + 1, _MOST_MISSES) if has_lost_reference(crash) else 1
        while lab.budget.elapsed < self._until:
            lab.display.begin(f"{WORDS}, run {tally.total() + 1}")
            ending, report = tally(), tally.last.report
            if report and isinstance(error := report.memory_error, AuditedMisuse):
                if error.dropped or error.doubt:
                    return self._conclude(crash, report, error)
                self._windows, self._birth = error.windows, error.birth
                if not error.windows or tally[Ending.CRASHED] >= _MOST_RUNS_THAT_CRASH:
                    self.why_not = _NOT_SEEN if not error.windows else _NOT_STEADY
                    break
            elif ending is Ending.TIMED_OUT:
                break
            elif tally.total() - tally[Ending.CRASHED] >= most_misses + tally[Ending.CRASHED]:
                self.why_not = _why_no_victim(tally.last)
                break
            elif not self._windows:
                self._seed += 1
        return None

    def _conclude(self, crash: Report, report: Report, error: AuditedMisuse) -> Report | None:
        """A call that was too long to be followed gets one more run, with more steps."""
        if error.long_call and self._lab.budget.elapsed < self._until:
            self._windows = [*self._windows, error.long_call]
            self.tally()
            again = self.tally.last.report
            if again and isinstance(closer := again.memory_error, AuditedMisuse) and (closer.dropped or closer.doubt):
                report, error = again, closer
        self.why_not = error.doubt or _NOT_SEEN
        return _with_loss(crash, report, error) if error.dropped else None

    def _ending(self, run: Run) -> Ending:
        if run.report and isinstance(run.report.memory_error, AuditedMisuse):
            return Ending.CRASHED
        return Ending.FAILED if run.has_crashed else self._lab.ending(run)

    def _trial(self) -> Trial:
        """A window is placed by counting instructions, so each run must take the same path."""
        job, code = self._lab.job, Path(__file__).with_name("auditor.py").read_text(encoding="utf-8")
        variables = {name: value for name, value in job.variables.items() if name not in _OTHER_ALLOCATORS}
        windows = "".join(" " + ",".join(map(str, astuple(each))) for each in self._windows)
        start = f"{code}\nstart()"
        return job._replace(
            variables={"PYTHONHASHSEED": str(self._seed), **variables, "SEGDBG_GUARD_AUDIT": f"{self._birth}{windows}"},
            guard=Guard.ALL,
            probe=Probe(first=f"exec({start!r}, {{}})"),
            with_gdb=any(each.step == 1 for each in self._windows),
            usual_seconds=self._seconds / _SLOWDOWN_ALLOWED,
        )


_NOT_SEEN = "no one call of an extension was seen to leave the object's count behind the references to it"
_NOT_STEADY = "the job took another path in each run. Fix its random seeds, and give it one thread"


def _why_no_victim(run: Run) -> str:
    if not run.notes.of("started"):
        return "the audits start through PYTHONPATH, which tox and Python's -I, -E and -S keep from the job"
    if run.report and run.report.guard == "native":
        return "the audits need the guard in the place of Python's allocator, which -X dev puts back"
    ending = run.failure if run.status or run.has_crashed else "the job ended well"
    return f"under the audits no object was seen to die too soon ({ending})"


def _with_loss(crash: Report, audited: Report, error: AuditedMisuse) -> Report:
    """The audited run may have been stopped before its crash, and has no stacks of where memory was made or freed."""
    seen = crash.memory_error
    known = {name: getattr(error, name) for name in MemoryMisuse.__struct_fields__}
    found = replace(MemoryMisuse(**known), kind=REFERENCE_COUNT, allocated=None, freed=None)
    found = replace(found, object_type=error.object_type or (seen and seen.object_type))
    involved = {frame.module for frame in audited.all_frames}
    modules = {each.path: each for each in [*crash.modules, *(e for e in audited.modules if e.path in involved)]}
    secrets = {secret for each in (crash.private, audited.private) if each for secret in each.secrets}
    private = replace(crash.private or Private(), secrets=sorted(secrets))
    return analyse(replace(crash, memory_error=found, modules=list(modules.values()), private=private))

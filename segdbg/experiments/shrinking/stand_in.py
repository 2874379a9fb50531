"""Runs a draft in the place of the user's job, and tells whether it crashes for the same reason."""

import ast
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from segdbg.errors import SegdbgError
from segdbg.experiments import likeness
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import EMPTY_FOLDER, Probe
from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.draft import Draft
from segdbg.experiments.shrinking.replay import frames_of
from segdbg.experiments.trial import Run, Trial
from segdbg.model.options import Guard
from segdbg.model.report import Report

Reason = dict[str, object]
ALONE = f"{EMPTY_FOLDER}/small.py"
EVERYONES_VARIABLES = ("PATH", "HOME", "TMPDIR", "USER", "LOGNAME")
_FILES = "files"


class StandIn:
    def __init__(self, lab: Lab, python: PythonCommand, *, with_gdb: bool) -> None:
        self._lab, self.with_gdb = lab, with_gdb
        program = python.interpreter[0]
        self.interpreter = [os.path.abspath(shutil.which(program) or program), *python.interpreter[1:]]
        self.home = os.path.realpath(python.target if python.how == "script" else "small.py")
        """Where a draft lies that still needs the user's folder."""
        self.is_cut_off = not lab.runner.means.reaches_out
        """Whether drafts are kept from real files and servers. Until they are, other data could do harm."""
        self.others: set[tuple[str, int]] = set()
        """The lines of the user's other files that ran in the original. No other may."""
        self.destroyed: frozenset[str] = frozenset()
        """What the original deleted or overwrote. A draft may destroy nothing else, and nothing once it is alone."""
        self.hidden: Sequence[str] = ()
        """The user's files that are empty for a draft that is said to do without them."""
        self.places: dict[str, str] = {}
        """Where each of the user's files lies beside a draft that is alone."""
        self.reasons: dict[Guard | None, Reason] = {}
        """With the guard's too, if that finds a misuse."""
        self.tries = 1
        self.is_careful = False
        """Whether a draft must also crash with the user's variables, which move everything on the stack."""
        self.seconds: float | None = None
        """How long a draft takes to crash, if the job is no measure of that."""
        self.last_crash: Report | None = None
        """It lacks the packages that only deleted lines loaded."""

    def trial(self, draft: Draft, probe: Probe | None = None, text: str | None = None) -> Trial:
        """`text` is the draft's code, spread over other lines."""
        return self._trial(draft, probe, text)[0]

    def is_same(self, run: Run, guard: Guard | None = None) -> bool:
        report = None if run.lacked_space else run.report
        return report is not None and self.reasons[guard].items() <= reason(report).items()

    def stack_lines(self, report: Report) -> list[int]:
        """The draft's, innermost first."""
        return [
            frame.line or 0 for frame in frames_of(report) if frame.file in (self.home, ALONE, os.path.basename(ALONE))
        ]

    def crashes(self, draft: Draft, if_not: Iterable[Draft] = (), *, most_runs: int | None = None) -> bool:
        """For the same reason, and in the same statement, wherever that is by now. `if_not` would be asked next."""
        lab, (trial, added_lines) = self._lab, self._trial(draft)
        lines = {line + added_lines for line in lines_with(draft.tree, trees.CRASHES)}

        def is_the_crash(guard: Guard | None, run: Run) -> bool:
            if not (run.report and self.is_same(run, guard)):
                return False
            if not guard and lines and lines.isdisjoint(self.stack_lines(run.report)[:1]):
                return False
            self.last_crash = self.last_crash if guard else run.report
            return True

        tries = most_runs or self.tries
        trials = [(trial.guarded(guard) if guard else trial, guard) for guard in self.reasons]
        trials += [(self.trial(draft._replace(variables=None)), None)] if self.is_careful and tries == 1 else []
        later = [each for each, _ in trials[1:] if not each.guard and self.is_careful]
        with lab.pool.expecting([*map(self.trial, islice(if_not, lab.at_once - 1))] or later):
            return all(lab.first_of(each, tries, partial(is_the_crash, guard)) for each, guard in trials)

    def cut_off(self, draft: Draft) -> bool:
        """From now on, if the draft still crashes then and the machine can do it."""
        self.is_cut_off, does_crash = True, False
        try:
            with suppress(SegdbgError):
                does_crash = self.crashes(draft)
        finally:
            self.is_cut_off = does_crash
        return does_crash

    def _trial(self, draft: Draft, probe: Probe | None = None, text: str | None = None) -> tuple[Trial, int]:
        job, path = self._lab.job, ALONE if draft.is_alone else self.home
        beside = f"{EMPTY_FOLDER}/{_FILES}" if draft.is_alone else job.folder
        written = draft.written(repr(_FILES) if draft.is_alone else None, text)
        files = {
            **job.files,
            **dict.fromkeys(self.hidden if draft.is_alone and self.is_cut_off else (), ""),
            path: written.text,
        }
        files |= {f"{beside}/{name}": data.decode("utf-8", "surrogateescape") for name, data in written.files.items()}
        variables = job.variables
        if draft.variables is not None:
            variables = {name: variables[name] for name in EVERYONES_VARIABLES if name in variables} | {
                **draft.variables
            }
        if not probe and (self.others or trees.has_note(draft.tree, trees.NEVER_RAN)):
            # It ends the job before a line that did not run in the original.
            barred = {line + written.added_lines for line in lines_with(draft.tree, trees.NEVER_RAN)}
            own = {(path, line) for line in range(written.text.count("\n") + 2) if line not in barred}
            probe = Probe(only_lines=self.others | own)
        if draft.may_change_files:
            probe = (probe or Probe())._replace(may_destroy=frozenset() if draft.is_alone else self.destroyed)
        trial = job._replace(
            command=[*self.interpreter, os.path.basename(path) if draft.is_alone else path, *draft.arguments],
            folder=EMPTY_FOLDER if draft.is_alone else job.folder,
            variables=variables,
            files=files,
            probe=probe,
            is_cut_off=self.is_cut_off,
            with_gdb=self.with_gdb,
            is_for_a_crash=True,
            usual_seconds=self.seconds,
        )
        return trial, written.added_lines

    def moved_with(self, places: dict[str, str], hidden: Sequence[str]) -> None:
        """These files of the user's now lie beside the draft."""
        self.places, self.hidden = places, hidden
        self.others |= {
            (f"{EMPTY_FOLDER}/{_FILES}/{places[file]}", line) for file, line in self.others if file in places
        }


def reason(report: Report) -> Reason:
    """Deleting a line makes many a wait endless, so a hang must keep its causes too."""
    causes = [each.id for each in report.findings] if report.kind == "hang" else None
    return comparable(likeness.reason(report)) | {"hang": causes}


def comparable(found: Reason) -> Reason:
    """A library of the user's is the same in another folder."""
    stack = [(os.path.basename(module or ""), offset) for module, offset in found["stack"]]  # type: ignore[attr-defined]
    return found | {"library": os.path.basename(str(found["library"])), "stack": stack}


def steady(reasons: Sequence[Reason]) -> Reason:
    """What differs between a job's own crashes, as in a race, is no part of it."""
    return {key: value for key, value in reasons[0].items() if all(each.get(key, value) == value for each in reasons)}


def lines_with(tree: ast.Module, note: str) -> set[int]:
    """In the text of the tree: the first lines of the statements that have the note."""
    pairs = zip(trees.statements(tree), trees.statements(trees.parsed(trees.text_of(tree))), strict=True)
    return {
        written.lineno
        for (_, statement), (_, written) in pairs
        if any(hasattr(node, note) for node in trees.own_nodes(statement))
    }

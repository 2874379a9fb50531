"""Runs other text in the place of the user's script, and tells whether it crashes for the same reason."""

import ast
import os
from collections.abc import Iterable
from functools import partial
from itertools import islice

from segdbg.experiments import likeness
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.shrinking import trees
from segdbg.experiments.trial import Run, Trial
from segdbg.model.options import Guard
from segdbg.model.report import Report


class StandIn:
    def __init__(self, lab: Lab, python: PythonCommand, *, with_gdb: bool) -> None:
        self._lab, self._python, self.with_gdb = lab, python, with_gdb
        self.arguments = python.arguments
        self.path = os.path.realpath(python.target)
        self.others: set[tuple[str, int]] = set()
        """The lines of the user's other files that ran in the original. No other may."""
        self.reasons: dict[Guard | None, dict[str, object]] = {}
        """With the guard's too, if that finds a misuse."""
        self.last_crash: Report | None = None
        """It lacks the packages that only deleted lines loaded."""

    def trial(self, text: str, probe: Probe | None) -> Trial:
        command = [*self._python.interpreter, self.path, *self.arguments]
        job = self._lab.job._replace(command=command, files={self.path: text})
        return job._replace(probe=probe, with_gdb=self.with_gdb, is_for_a_crash=True)

    def trial_of(self, tree: ast.Module) -> Trial:
        return self.trial(trees.text_of(tree) + "\n", self.probe_for(tree))

    def probe_for(self, tree: ast.Module) -> Probe | None:
        """One that ends the job before a line that did not run in the original, if it has any within reach."""
        if not (self.others or trees.has_note(tree, trees.NEVER_RAN)):
            return None
        barred = lines_with(tree, trees.NEVER_RAN)
        own = {(self.path, line) for line in range(trees.text_of(tree).count("\n") + 2) if line not in barred}
        return Probe(only_lines=self.others | own)

    def is_same(self, run: Run, guard: Guard | None = None) -> bool:
        report = None if run.lacked_space else run.report
        return report is not None and self.reasons[guard].items() <= likeness.reason(report).items()

    def stack_lines(self, report: Report) -> list[int]:
        """The script's, innermost first, in the thread whose line a report gives."""
        place = report.python_location
        frames = [frame for thread in report.threads if place and thread.tid == place.tid for frame in thread.frames]
        return [frame.line for frame in frames if frame.file == self.path and frame.line]

    def crashes(self, tree: ast.Module, if_not: Iterable[ast.Module] = (), *, most_runs: int | None = None) -> bool:
        """For the same reason, and in the same statement, wherever that is by now. `if_not` would be asked next."""
        lab, trial, lines = self._lab, self.trial_of(tree), lines_with(tree, trees.CRASHES)

        def is_the_crash(guard: Guard | None, run: Run) -> bool:
            if not (run.report and self.is_same(run, guard)):
                return False
            if not guard and lines and lines.isdisjoint(self.stack_lines(run.report)[:1]):
                return False
            self.last_crash = self.last_crash if guard else run.report
            return True

        tries = most_runs or lab.unchanged.runs_to_see_a_crash()
        with lab.pool.expecting([*map(self.trial_of, islice(if_not, lab.at_once - 1))]):
            return all(
                lab.first_of(trial.guarded(guard) if guard else trial, tries, partial(is_the_crash, guard))
                for guard in self.reasons
            )


def lines_with(tree: ast.Module, note: str) -> set[int]:
    """In the text of the tree: the first lines of the statements that have the note."""
    pairs = zip(trees.statements(tree), trees.statements(trees.parsed(trees.text_of(tree))), strict=True)
    return {
        written.lineno
        for (_, statement), (_, written) in pairs
        if any(hasattr(node, note) for node in trees.own_nodes(statement))
    }

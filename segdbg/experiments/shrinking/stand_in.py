"""Runs other text in the place of the user's script, and tells whether it crashes for the same reason."""

import ast
import os
from contextlib import suppress
from pathlib import Path

from segdbg.experiments import likeness
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.shrinking import trees
from segdbg.model.options import Guard
from segdbg.model.report import Report


class StandIn:
    """The text goes into a mirror of the script's folders, made of links, so that it finds the files around it."""

    def __init__(self, lab: Lab, python: PythonCommand) -> None:
        self._lab, self._python = lab, python
        self.arguments = python.arguments
        self.root = os.path.realpath(lab.scratch / "mirror")
        real = Path(os.path.realpath(python.target))
        self.path = f"{self.root}{real}"
        os.makedirs(os.path.dirname(self.path))
        for level in (real, *real.parents[:-1]):
            with suppress(OSError):
                for name in set(os.listdir(level.parent)) - {level.name, "__pycache__"}:
                    os.symlink(level.parent / name, f"{self.root}{level.parent / name}")
        self.others: set[tuple[str, int]] = set()
        """The lines of the user's other files that ran in the original. No other may."""
        self.reasons: dict[Guard | None, dict[str, object]] = {}
        """With the guard's too, if that finds a misuse."""
        self.last_crash: Report | None = None
        """It lacks the packages that only deleted lines loaded."""

    def run(self, text: str, probe: Probe | None = None, guard: Guard | None = None) -> Report | None:
        """The report of its crash, if it has one."""
        Path(self.path).write_text(text, encoding="utf-8")
        command = [*self._python.interpreter, self.path, *self.arguments]
        return self._lab.run(command=command, probe=probe, guard=guard, with_gdb=bool(guard)).report

    def probe_for(self, tree: ast.Module, *, always: bool = False) -> Probe | None:
        """One that ends the job before a line that did not run in the original, if it has any within reach."""
        if not (self.others or trees.has_note(tree, trees.NEVER_RAN)):
            return Probe(self._lab.scratch) if always else None
        barred = lines_with(tree, trees.NEVER_RAN)
        own = {(self.path, line) for line in range(trees.text_of(tree).count("\n") + 2) if line not in barred}
        return Probe(self._lab.scratch, fence=self.others | own)

    def is_same(self, report: Report | None, guard: Guard | None = None) -> bool:
        return report is not None and self.reasons[guard].items() <= likeness.reason(report).items()

    def stack_lines(self, report: Report) -> list[int]:
        """The script's, innermost first, in the thread whose line a report gives."""
        place = report.python_location
        frames = [frame for thread in report.threads if place and thread.tid == place.tid for frame in thread.frames]
        return [frame.line for frame in frames if frame.file == self.path and frame.line]

    def crashes(self, tree: ast.Module, most_runs: int | None = None) -> bool:
        """For the same reason, and in the same statement, wherever that is by now."""
        text, lines = trees.text_of(tree) + "\n", lines_with(tree, trees.CRASHES)

        def is_the_crash(guard: Guard | None) -> bool:
            report = self.run(text, self.probe_for(tree), guard)
            if report is None or not self.is_same(report, guard):
                return False
            if not guard and lines and lines.isdisjoint(self.stack_lines(report)[:1]):
                return False
            self.last_crash = self.last_crash if guard else report
            return True

        tries = range(most_runs or self._lab.unchanged.runs_to_see_a_crash())
        return all(any(is_the_crash(guard) for _ in tries) for guard in self.reasons)


def lines_with(tree: ast.Module, note: str) -> set[int]:
    """In the text of the tree: the first lines of the statements that have the note."""
    pairs = zip(trees.statements(tree), trees.statements(trees.parsed(trees.text_of(tree))), strict=True)
    return {
        written.lineno
        for (_, statement), (_, written) in pairs
        if any(hasattr(node, note) for node in trees.own_nodes(statement))
    }

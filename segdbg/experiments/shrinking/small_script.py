"""From a job that crashes to one small file that crashes for the same reason, with none of the user's data."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any

from segdbg.experiments import decisions, likeness
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.shrinking import library_files, moving, scopes, telling, trees, values
from segdbg.experiments.shrinking.data import cutting, grids
from segdbg.experiments.shrinking.data.making_up import MakingUp
from segdbg.experiments.shrinking.draft import Draft
from segdbg.experiments.shrinking.findings import Findings
from segdbg.experiments.shrinking.flattening import MAIN
from segdbg.experiments.shrinking.moving import Move
from segdbg.experiments.shrinking.reducer import Reducer
from segdbg.experiments.shrinking.result import Shrunk
from segdbg.experiments.shrinking.stand_in import EVERYONES_VARIABLES, StandIn
from segdbg.experiments.shrinking.starting import Start, read_tree
from segdbg.experiments.shrinking.steps import Steps
from segdbg.model.report import Report

_BULK = 20
"""Rows. More are cut before the code is, which makes every later run quicker."""
_BULKY_FILE = 4096
_MOST_VARIABLES, _MOST_TRIES_OF_VARIABLES = 3, 30
_SHARE_FOR_BULK, _SHARE_FOR_CODE, _SHARE_FOR_CUTTING = 0.45, 0.6, 0.7
"""Of the budget. The rest is kept for making values up, without which the result cannot be posted."""
_IS_CODE = re.compile(r"\.(py|so[.\d]*)$")


class ScriptShrinker:
    """`folder` is an expression for where other files can be put."""

    def __init__(self, lab: Lab, python: PythonCommand, crash: Report, folder: str, *, is_printed: bool) -> None:
        self._lab, self._folder, self._is_printed = lab, folder, is_printed
        # gdb takes longer than many a script. It is needed for each run only if the faulting instruction tells little.
        self._stand_in = StandIn(lab, python, with_gdb=not likeness.is_in_own_library(crash))
        self._start = Start(lab, python, crash, self._stand_in)
        self._original = Draft(read_tree(python.target), arguments=python.arguments) if python.how == "script" else None
        self._steps = Steps(lab, crash, self._stand_in, self._start)
        self._steps.drafts += [self._original] if self._original else []
        self._findings = Findings(lab, python, crash, self._stand_in, self._start)

    @property
    def _best(self) -> Draft:
        return self._steps.best

    def run(self) -> Shrunk:
        try:
            self._shrink()
            ending = "Checked", self._steps.last_check()
        except Stopped as stop:
            ending = "Stopped", str(stop)
        except RecursionError:
            ending = "Stopped", "The script or its data is nested too deeply to go on."
        if not self._steps.drafts:
            return Shrunk(None, [ending[1]])
        shrunk = self._findings.shrunk(self._best, ending, self._folder, is_printed=self._is_printed)
        return shrunk._replace(is_as_it_was=self._best is self._original)

    @property
    def _may_alter(self) -> bool:
        """Other data is tried only where it cannot reach real files and servers."""
        return self._stand_in.is_cut_off

    def _shrink(self) -> None:
        self._steps.drafts.append(self._start.first_draft())
        move = self._note_values()
        if self._may_alter and self._move_out(move):
            self._steps.checked(self._open_data)
        self._steps.checked(self._reduce_code, changes_data=False)
        if not self._best.is_alone:
            self._move_out(self._note_values())
            self._drop_arguments()
            if not (self._may_alter or self._stand_in.cut_off(self._best)):
                return
            self._steps.checked(self._open_data)
            self._steps.checked(self._reduce_code, changes_data=False)
        self._drop_variables()
        self._steps.checked(self._cut_all)
        self._steps.checked(self._make_values_up)

    def _cut_all(self) -> None:
        before = moving.with_literals_as_data(self._best)
        self._steps.drafts.append(before)
        self._cut_data()
        if self._best.tree is not before.tree:
            self._reduce_code()

    def _note_values(self) -> Move:
        """Notes the values that are the same in two runs, and so are no addresses, and the files that are read."""
        lab, stand_in, draft = self._lab, self._stand_in, self._best
        lab.display.begin("noting the values of expressions")
        trial = stand_in.trial(draft._replace(tree=values.recording(draft.tree)))
        trial = trial._replace(probe=(trial.probe or Probe())._replace(lists_uses=True))
        with lab.pool.expecting([trial] * 2):
            notes, again = (lab.run(trial).notes for _ in range(2))
        seen = dict(dict(notes.of("value")).items() & dict(again.of("value")).items())
        values.note_values(draft.tree, seen, lambda *_: False)
        modules = {name: path for name, _, path in notes.of("module") if name != MAIN}
        opened = [
            *values.strings_among(text for _, text in notes.of("value")),
            *(path for (path,) in notes.of("opened")),
        ]
        move = Move(draft, opened, modules, lab.job.folder)
        self._findings.files |= move.files.keys() - modules.values()
        # With a row's values written into the code, nobody could tell which row it was.
        has_bulk = self._may_alter and any(os.path.getsize(path) > _BULKY_FILE for path in move.files)
        changes = Counter(number for number, _ in notes.of("value"))
        settings = _settings(draft.tree) if self._start.replayed else None

        def may_stand(number: int, node: ast.expr) -> bool:
            is_of_data = settings is not None and any(id(name) not in settings for name in trees.names(node))
            return not (is_of_data or (has_bulk and changes[number] > 1))

        values.note_values(draft.tree, seen, may_stand)
        self._findings.secrets += telling.secrets_in(draft)
        return move

    def _move_out(self, move: Move) -> bool:
        self._lab.display.begin("in an empty folder")
        own = [module.path for module in self._start.modules.values()]
        self._stand_in.moved_with(move.files, hidden=[*map(os.path.realpath, [*move.files, *own])])
        return any(map(self._steps.keeps, filter(None, (move.moved(names_every_file=each) for each in (True, False)))))

    def _open_data(self) -> None:
        """Each file is written from its cells, if that keeps the crash, and what is large is cut."""
        lab, stand_in = self._lab, self._stand_in
        self._steps.keeps(self._best._replace(variables={}))
        names = {place for path, place in stand_in.places.items() if path in self._findings.files}
        for number in self._best.numbers:
            datum = self._best.data[number]
            if datum.is_file and datum.name in names:
                readings = library_files.readings(
                    datum.name, datum.value.cells[1], lambda *given: lab.run(stand_in.trial(*given))
                )
                any(self._steps.keeps(self._best.with_value(number, each).with_imports()) for each in readings)
        self._cut_data(longer_than=_BULK)
        self._findings.rows = [*telling.lone_rows(self._best)]

    def _reduce_code(self) -> None:
        draft = self._best.with_imports()

        def crashes(tree: ast.Module, if_not: Iterable[ast.Module]) -> bool:
            lines = trees.text_of(self._best.tree).count("\n") + 1
            self._lab.display.begin(f"{lines} lines so far", is_one_of_many=True)
            return self._stand_in.crashes(draft._replace(tree=tree), (draft._replace(tree=each) for each in if_not))

        with self._steps.until(_SHARE_FOR_CODE):
            Reducer(
                draft.tree, crashes, self._steps.tick, lambda tree: self._steps.drafts.append(draft._replace(tree=tree))
            ).reduce()

    def _cut_data(self, *, longer_than: int = 0) -> None:
        def keeps(number: int, value: Any, later: Iterable[Any]) -> bool:
            self._lab.display.begin(f"cutting {self._best.data[number].name}")
            with_value = partial(self._best.with_value, number)
            return self._steps.keeps(
                with_value(value).with_imports(), (with_value(each).with_imports() for each in later)
            )

        before = self._best
        with self._steps.until(_SHARE_FOR_BULK if longer_than else _SHARE_FOR_CUTTING):
            for number in sorted(before.numbers, key=lambda number: -grids.size(before.data[number].value)):
                value = cutting.cut(before.data[number].value, partial(keeps, number), longer_than=longer_than)
                self._steps.drafts[-1] = self._best.with_value(number, value)

    def _drop_arguments(self) -> None:
        """Only once the script no longer reads them, since one may be `--dry-run`."""
        if self._best.arguments and not moving.READS_ARGUMENTS.search(trees.text_of(self._best.tree)):
            self._steps.keeps(self._best._replace(arguments=()))

    def _drop_variables(self) -> None:
        """The few environment variables that the crash needs are set in the script, if it still crashes then.

        A crash that needs many depends only on their size, which moves the stack.
        """
        draft, variables = self._best, self._lab.job.variables
        if draft.variables is not None:
            return
        self._lab.display.begin("without your variables")
        tries = count()

        def suffice(names: list[str]) -> bool:
            few = draft._replace(variables={name: variables[name] for name in names})
            return next(tries) < _MOST_TRIES_OF_VARIABLES and self._stand_in.crashes(few)

        names = decisions.fewest([name for name in variables if name not in EVERYONES_VARIABLES], suffice)
        if len(names) <= _MOST_VARIABLES and self._steps.keeps(
            draft._replace(variables={n: variables[n] for n in names})
        ):
            tree = trees.copied(draft.tree)
            for name in names:
                first = trees.parsed(f"import os\nos.environ[{name!r}] = {variables[name]!r}").body
                setattr(first[1].value, trees.ORIGIN, f"${name}")  # type: ignore[attr-defined]
                tree.body[:0] = first
            if names:
                self._steps.keeps(draft._replace(tree=tree, variables={}))

    def _make_values_up(self) -> None:
        self._lab.display.begin("making values up")
        draft, found = self._best, self._best.leaves()
        self._findings.secrets += telling.secrets_in(draft)
        leaves, sealed = [leaf for leaf, _ in found], telling.sealed_files(draft)
        names = {place for place, (_, is_name) in enumerate(found) if is_name}
        fixed = {place for place in names if leaves[place] in sealed and _IS_CODE.search(leaves[place])}

        def with_leaves(new: list[Any]) -> Draft:
            return draft.with_leaves(new).with_imports()

        def keeps(new: list[Any], later: Iterable[list[Any]]) -> bool:
            return self._steps.keeps(with_leaves(new), map(with_leaves, later))

        # With fewer rounds or threads, a crash that comes by chance would come less often.
        sizes = {place for place in names if type(leaves[place]) in (int, float) and self._stand_in.tries > 1}
        redacted = self._findings.redactor(draft).text
        making_up = MakingUp(leaves, names, fixed, sizes, keeps, lambda text: redacted(text) != text)
        making_up.run(draft.starts_of_data())
        self._findings.made_up, self._findings.has_given_up = (draft, self._best), making_up.has_given_up


def _settings(tree: ast.Module) -> set[int]:
    """The ids of the names that stand for a global or a builtin, and not for recorded data."""
    assignments = (each for each in tree.body if isinstance(each, ast.Assign))
    recorded = {trees.first_name(each.targets[0]) for each in assignments if any(map(trees.is_data, ast.walk(each)))}
    return {id(node) for node in scopes.global_nodes(tree) if trees.last_name(node) not in recorded}

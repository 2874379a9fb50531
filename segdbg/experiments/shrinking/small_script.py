"""From a job that crashes to one small file that crashes for the same reason, with none of the user's data."""

import ast
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from segdbg.experiments import decisions, likeness
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.running import file_behind
from segdbg.experiments.shrinking import library_files, moving, scopes, telling, trees, values
from segdbg.experiments.shrinking.data import cutting, grids
from segdbg.experiments.shrinking.data.making_up import MakingUp
from segdbg.experiments.shrinking.draft import Draft, constants
from segdbg.experiments.shrinking.flattening import MAIN
from segdbg.experiments.shrinking.moving import Move
from segdbg.experiments.shrinking.reducer import Reducer
from segdbg.experiments.shrinking.result import Shrunk, Story, result
from segdbg.experiments.shrinking.stand_in import EVERYONES_VARIABLES, StandIn, reason
from segdbg.experiments.shrinking.starting import Start, read_tree
from segdbg.model.report import Report

_LAST_CHECKS, _PLAIN_RUNS = 3, 20
_BULK = 20
"""Rows. More are cut before the code is, which makes every later run quicker."""
_BULKY_FILE = 4096
_MOST_VARIABLES, _MOST_TRIES_OF_VARIABLES = 3, 30
_SHARE_FOR_BULK, _SHARE_FOR_CODE, _SHARE_FOR_CUTTING = 0.45, 0.6, 0.7
"""Of the budget. The rest is kept for making values up, without which the result cannot be posted."""
_IS_CODE = re.compile(r"\.(py|so[.\d]*)$")
_READS_INPUT = re.compile(r"stdin|\binput\(|fileinput|open\(0\b")
_NOT_REPLACED = "No value was replaced. It was only seen to crash on real files and servers, where that could do harm."


class _Late(Exception):
    pass


class ScriptShrinker:
    """`folder` is an expression for where other files can be put."""

    def __init__(self, lab: Lab, python: PythonCommand, crash: Report, folder: str, *, is_printed: bool) -> None:
        self._lab, self._python, self._crash, self._folder, self._is_printed = lab, python, crash, folder, is_printed
        # gdb takes longer than many a script. It is needed for each run only if the faulting instruction tells little.
        self._stand_in = StandIn(lab, python, with_gdb=not likeness.is_in_own_library(crash))
        self._start = Start(lab, python, crash, self._stand_in)
        self._original = Draft(read_tree(python.target), arguments=python.arguments) if python.how == "script" else None
        self._history = [self._original] if self._original else []
        self._deadline = lab.budget.seconds
        self._secrets: list[str] = []
        self._files: set[str] = set()
        self._rows: list[str] = []
        """Those that were enough, though their table may be gone by the end."""
        self._made_up: tuple[Draft, Draft] | None = None
        """Before and after."""
        self._has_given_up = False

    @property
    def _best(self) -> Draft:
        return self._history[-1]

    def run(self) -> Shrunk:
        try:
            self._shrink()
            ending = "Checked", self._last_check()
        except Stopped as stop:
            ending = "Stopped", str(stop)
        except RecursionError:
            ending = "Stopped", "The script or its data is nested too deeply to go on."
        return self._result(ending) if self._history else Shrunk(None, [ending[1]])

    @property
    def _may_alter(self) -> bool:
        return self._stand_in.is_cut_off

    def _shrink(self) -> None:
        self._history.append(self._start.first_draft())
        move = self._note_values()
        if self._may_alter and self._move_out(move):
            self._checked(self._open_data)
        self._checked(self._reduce_code)
        if not self._best.is_alone:
            self._move_out(self._note_values())
            self._drop_arguments()
            if not (self._may_alter or self._stand_in.cut_off(self._best)):
                return
            self._checked(self._open_data)
            self._checked(self._reduce_code)
        self._drop_variables()
        self._checked(self._cut_all)
        self._checked(self._make_values_up)

    def _checked(self, stage: Callable[[], None]) -> None:
        """Most runs are quick ones. If they let the native stack change, or let luck in, it is done again with care."""
        stand_in, start, whole = self._stand_in, len(self._history), self._start.whole_reason
        stage()
        if len(self._history) == start or stand_in.is_careful:
            return
        quick = stand_in.with_gdb, stand_in.reasons[None]
        self._take_care()
        # With less data, the same call may come to the same instruction by another way, such as without its threads.
        if stage != self._reduce_code and likeness.is_in_own_library(self._crash):
            stand_in.reasons[None] = {key: value for key, value in whole.items() if key != "stack"}
        runs = 1 if stand_in.tries == 1 else _LAST_CHECKS * stand_in.tries
        if stand_in.crashes(self._best, most_runs=runs) and stand_in.last_crash:
            whole.update((key, value) for key, value in reason(stand_in.last_crash).items() if key in whole)
            stand_in.is_careful, (stand_in.with_gdb, stand_in.reasons[None]) = False, quick
        else:
            self._take_care()
            del self._history[start:]
            stage()

    def _take_care(self) -> None:
        stand_in = self._stand_in
        stand_in.is_careful, stand_in.with_gdb, stand_in.reasons[None] = True, True, self._start.whole_reason

    def _cut_all(self) -> None:
        before = moving.with_literals_as_data(self._best)
        self._history.append(before)
        self._cut_data()
        if self._best.tree is not before.tree:
            self._reduce_code()

    def _keeps(self, draft: Draft, later: Iterable[Draft] = ()) -> bool:
        self._tick()
        if is_kept := self._stand_in.crashes(draft, later):
            self._history.append(draft)
        return is_kept

    def _tick(self) -> None:
        self._lab.budget.tick()
        if self._lab.budget.elapsed > self._deadline:
            raise _Late

    @contextmanager
    def _until(self, share: float) -> Iterator[None]:
        self._deadline = self._lab.budget.seconds * (share if self._may_alter else 1)
        with suppress(_Late):
            yield
        self._deadline = self._lab.budget.seconds

    def _note_values(self) -> Move:
        """Those that are the same in two runs, which an address is not. The runs also show which files are read."""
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
        self._files |= move.files.keys() - modules.values()
        # With a row's values written into the code, nobody could tell which row it was.
        has_bulk = self._may_alter and any(os.path.getsize(path) > _BULKY_FILE for path in move.files)
        changes = Counter(number for number, _ in notes.of("value"))
        settings = _settings(draft.tree) if self._start.replayed else None

        def may_stand(number: int, node: ast.expr) -> bool:
            is_of_data = settings is not None and any(id(name) not in settings for name in trees.names(node))
            return not (is_of_data or (has_bulk and changes[number] > 1))

        values.note_values(draft.tree, seen, may_stand)
        self._secrets += telling.secrets_in(draft)
        return move

    def _move_out(self, move: Move) -> bool:
        self._lab.display.begin("in an empty folder")
        own = [module.path for module in self._start.modules.values()]
        self._stand_in.moved_with(move.files, hidden=[*map(os.path.realpath, [*move.files, *own])])
        return any(map(self._keeps, filter(None, (move.moved(names_every_file=each) for each in (True, False)))))

    def _open_data(self) -> None:
        """Each file is written from its cells, if that keeps the crash, and what is large is cut."""
        lab, stand_in = self._lab, self._stand_in
        self._keeps(self._best._replace(variables={}))
        names = {place for path, place in stand_in.places.items() if path in self._files}
        for number in self._best.numbers:
            datum = self._best.data[number]
            if datum.is_file and datum.name in names:
                readings = library_files.readings(
                    datum.name, datum.value.cells[1], lambda *given: lab.run(stand_in.trial(*given))
                )
                any(self._keeps(self._best.with_value(number, each).with_imports()) for each in readings)
        self._cut_data(longer_than=_BULK)
        self._rows = [*telling.lone_rows(self._best)]

    def _reduce_code(self) -> None:
        draft = self._best.with_imports()

        def crashes(tree: ast.Module, if_not: Iterable[ast.Module]) -> bool:
            lines = trees.text_of(self._best.tree).count("\n") + 1
            self._lab.display.begin(f"{lines} lines so far", is_one_of_many=True)
            return self._stand_in.crashes(draft._replace(tree=tree), (draft._replace(tree=each) for each in if_not))

        with self._until(_SHARE_FOR_CODE):
            Reducer(
                draft.tree, crashes, self._tick, lambda tree: self._history.append(draft._replace(tree=tree))
            ).reduce()

    def _cut_data(self, *, longer_than: int = 0) -> None:
        def keeps(number: int, value: Any, later: Iterable[Any]) -> bool:
            self._lab.display.begin(f"cutting {self._best.data[number].name}")
            with_value = partial(self._best.with_value, number)
            return self._keeps(with_value(value).with_imports(), (with_value(each).with_imports() for each in later))

        before = self._best
        with self._until(_SHARE_FOR_BULK if longer_than else _SHARE_FOR_CUTTING):
            for number in sorted(before.numbers, key=lambda number: -grids.size(before.data[number].value)):
                value = cutting.cut(before.data[number].value, partial(keeps, number), longer_than=longer_than)
                self._history[-1] = self._best.with_value(number, value)

    def _drop_arguments(self) -> None:
        """Only once the script no longer reads them, since one may be `--dry-run`."""
        if self._best.arguments and not moving.READS_ARGUMENTS.search(trees.text_of(self._best.tree)):
            self._keeps(self._best._replace(arguments=()))

    def _drop_variables(self) -> None:
        """One or two that are needed are set in the script, if that is soon enough.

        A crash that needs many depends on their size, and so on where the stack lies.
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
        if len(names) <= _MOST_VARIABLES and self._keeps(draft._replace(variables={n: variables[n] for n in names})):
            tree = trees.copied(draft.tree)
            for name in names:
                first = trees.parsed(f"import os\nos.environ[{name!r}] = {variables[name]!r}").body
                setattr(first[1].value, trees.ORIGIN, f"${name}")  # type: ignore[attr-defined]
                tree.body[:0] = first
            if names:
                self._keeps(draft._replace(tree=tree, variables={}))

    def _make_values_up(self) -> None:
        self._lab.display.begin("making values up")
        draft, found = self._best, self._best.leaves()
        self._secrets += telling.secrets_in(draft)
        leaves, sealed = [leaf for leaf, _ in found], telling.sealed_files(draft)
        names = {place for place, (_, is_name) in enumerate(found) if is_name}
        fixed = {place for place in names if leaves[place] in sealed and _IS_CODE.search(leaves[place])}

        def with_leaves(new: list[Any]) -> Draft:
            return draft.with_leaves(new).with_imports()

        def keeps(new: list[Any], later: Iterable[list[Any]]) -> bool:
            return self._keeps(with_leaves(new), map(with_leaves, later))

        # With fewer rounds or threads, a crash that comes by chance would come less often.
        sizes = {place for place in names if type(leaves[place]) in (int, float) and self._stand_in.tries > 1}
        (making_up := MakingUp(leaves, names, fixed, sizes, keeps)).run(draft.starts_of_data())
        self._made_up, self._has_given_up = (draft, self._best), making_up.has_given_up

    def _last_check(self) -> str:
        """With the whole native stack. Steps are taken back until it is seen to crash."""
        lab, stand_in = self._lab, self._stand_in
        lab.display.begin("checking the result")
        self._take_care()
        stand_in.is_careful, runs = False, _LAST_CHECKS * stand_in.tries
        while True:
            with lab.pool.expecting([stand_in.trial(self._best)] * runs):
                crashes = sum(stand_in.crashes(self._best, most_runs=1) for _ in range(runs))
            if crashes or len(self._history) == 1:
                return self._how_often(crashes, runs)
            del self._history[-max(len(self._history) // 8, 1) :]

    def _how_often(self, crashes: int, runs: int) -> str:
        """Whoever runs it has no provocation, so the rate without one comes first."""
        lab, provoked = self._lab, ""
        if provocation := lab.provocation:
            provoked = f", and in {crashes} of {runs} when {provocation.words}"
            lab.adopt(lab.plain)
            crashes = runs = 0
            with suppress(Stopped), lab.pool.expecting([self._stand_in.trial(self._best)] * _PLAIN_RUNS):
                while runs < _PLAIN_RUNS:
                    crashes, runs = crashes + self._stand_in.crashes(self._best, most_runs=1), runs + 1
        verb = "hung" if self._crash.kind == "hang" else "crashed"
        where = " in an empty folder" if self._best.is_alone else ""
        return f"It {verb} in the same way in {crashes} of {runs} more runs{where}{provoked}."

    def _result(self, ending: tuple[str, str]) -> Shrunk:
        draft, start, job = self._best, self._start, self._lab.job
        self._secrets += telling.secrets_in(draft)
        opened = [path for (path,) in start.recorded.notes.of("opened") if moving.is_users_data(path, job.folder)]
        special: list[str] = []
        before, after = self._made_up or (draft, None)
        if has_made_up := after is draft and not self._has_given_up:
            visits = [each.variables for each in start.visits if each.variables] if start.replayed else []
            special = telling.special(before, draft, telling.row_with(visits, opened, job.folder))
            special[:0] = [row for row in self._rows if not any(row in each for each in special)]
        paths = [module.path for module in start.modules.values()] or [self._python.target]
        story = Story(
            crash=self._stand_in.last_crash or self._crash,
            sources=[Path(path).read_text(errors="replace") for path in paths if os.path.isfile(path)],
            data_bytes=sum(os.path.getsize(path) for path in {*opened, *self._files} if os.path.isfile(path)),
            runs=self._lab.budget.runs,
            secrets=self._secrets,
            has_made_up=has_made_up,
            special=special,
            rows=[*self._more_to_say(draft), ending],
        )
        files = draft.written(None).files
        is_at_hand = all(os.path.join(job.folder, name) in self._stand_in.places for name in files)
        writes_none = len(files) == sum(draft.data[number].is_file for number in draft.numbers)
        are_copies = is_at_hand and writes_none and files.keys() == {*telling.sealed_files(draft)}
        shrunk = result(draft, story, None if self._is_printed and files and are_copies else self._folder)
        return shrunk._replace(inputs=[*paths, *opened, *self._stand_in.places], is_as_it_was=draft is self._original)

    def _more_to_say(self, draft: Draft) -> Iterator[tuple[str, str]]:
        if self._start.replayed:
            point, visit = self._start.replayed
            what = f"{point.function}()" if point.is_entry else f"line {point.line} of {os.path.basename(point.file)}"
            yield "Replays", what + (f", as it ran the last of {visit.number:,} times" if visit.number > 1 else "")
        if provocation := self._lab.provocation:
            yield "Rare", f"It has only been tried when {provocation.words}. By itself it may seldom crash."
        elif self._stand_in.tries > 1:
            yield "Rare", "The job crashes only in some runs, and so may this."
        if not draft.is_alone:
            yield "Needs", f"It may need your modules and files, so run it in {os.path.dirname(self._stand_in.home)}."
        if self._made_up and draft.variables is None:
            yield "Needs", "Your environment variables. It did not crash with only a few of them."
        if file_behind(0) and _READS_INPUT.search(trees.text_of(draft.tree)):
            yield "Needs", "The file that you gave it as its input."
        if options := self._python.interpreter[1:]:
            yield "Options", f"Python was run with {shlex.join(options)}."
        if not self._may_alter and (draft.data or constants(draft.tree)):
            yield "Note", _NOT_REPLACED


def _settings(tree: ast.Module) -> set[int]:
    """The ids of the names that stand for a global or a builtin, and not for recorded data."""
    assignments = (each for each in tree.body if isinstance(each, ast.Assign))
    recorded = {trees.first_name(each.targets[0]) for each in assignments if any(map(trees.is_data, ast.walk(each)))}
    return {id(node) for node in scopes.global_nodes(tree) if trees.last_name(node) not in recorded}

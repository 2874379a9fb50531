"""From a script that crashes to the smallest one that crashes for the same reason."""

import ast
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from segdbg.errors import SegdbgError
from segdbg.experiments import likeness
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import PythonCommand
from segdbg.experiments.decisions import RARE_MISS
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.shrinking import pruning, trees, values
from segdbg.experiments.shrinking.reducer import Reducer
from segdbg.experiments.shrinking.stand_in import StandIn, lines_with
from segdbg.model.options import Guard
from segdbg.model.report import Report
from segdbg.render.investigation_lines import crash_in_a_line
from segdbg.share.python_source import imports
from segdbg.share.redact.redaction import Redactor
from segdbg.share.script import MAX_SCRIPT_BYTES, Script
from segdbg.share.script_header import find_pins, with_header

_LAST_CHECKS = 3
_READS_ARGUMENTS = re.compile(r"argv|parse_\w*args|\b(?:click|typer|fire|hydra|absl|docopt|tyro)\b")
_BY_HAND = "Shrink it by hand, starting from the line that `segdbg run` shows."


class Shrunk(NamedTuple):
    text: str | None
    notes: list[str]


def read_tree(path: str) -> ast.Module:
    try:
        if os.path.getsize(path) > MAX_SCRIPT_BYTES:
            raise SegdbgError(f"{path} is larger than the limit of {MAX_SCRIPT_BYTES >> 20} MB", "Move its data out.")
        return trees.parsed(Path(path).read_bytes())
    except OSError as error:
        raise SegdbgError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None
    except (SyntaxError, ValueError) as error:
        remedy = "If its syntax is newer than segdbg's own Python, install segdbg with the job's."
        raise SegdbgError(f"cannot parse {path}: {error}", remedy) from None


class ScriptShrinker:
    def __init__(self, lab: Lab, python: PythonCommand, crash: Report) -> None:
        self._lab, self._python, self._crash = lab, python, crash
        self._original = read_tree(python.target)
        # gdb takes longer than many a script. It is needed for each run only if the faulting instruction tells little.
        self._stand_in = StandIn(lab, python, with_gdb=not likeness.is_in_own_library(crash))
        self._reducer: Reducer | None = None

    def run(self) -> Shrunk:
        notes = []
        try:
            self._learn_reason()
            self._reducer = Reducer(self._pruned(), self._crashes, self._lab.budget.tick)
            self._reducer.reduce(self._note_values)
            self._drop_arguments(self._reducer.best)
            notes.append(self._last_check(self._reducer))
        except Stopped as stop:
            notes.append(str(stop))
        except RecursionError:
            notes.append("The script's expressions are nested too deeply to go on.")
        return self._result(self._reducer.best, notes) if self._reducer else Shrunk(None, notes)

    def _crashes(self, tree: ast.Module, if_not: Iterable[ast.Module]) -> bool:
        if self._reducer:
            self._lab.display.begin(f"{_size(trees.text_of(self._reducer.best))} lines so far", is_one_of_many=True)
        return self._stand_in.crashes(tree, if_not)

    def _learn_reason(self) -> None:
        """What differs between the original's own crashes, as in a race, is no part of it."""
        lab, stand_in = self._lab, self._stand_in
        lab.unchanged.trial = lab.job._replace(with_gdb=stand_in.with_gdb)
        first = [likeness.reason(self._crash)] if stand_in.with_gdb else []
        lab.measure(must_go_on=lambda: not (first or lab.reasons))
        reasons = first + lab.reasons
        if not reasons:
            raise Stopped("The job crashed once, and not again.")
        steady = [key for key, value in reasons[0].items() if all(each[key] == value for each in reasons)]
        stand_in.reasons[None] = {key: reasons[0][key] for key in steady}
        self._whole_reason = {key: likeness.reason(self._crash)[key] for key in steady}
        if likeness.suggests_misuse(self._crash):
            lab.display.begin("the job under --guard")
            with suppress(SegdbgError):  # segdbg may have been installed without the guard
                if (guarded := lab.run(lab.job.guarded(Guard.NATIVE)).report) and guarded.memory_error:
                    self._stand_in.reasons[Guard.NATIVE] = likeness.reason(guarded)

    def _pruned(self) -> ast.Module:
        lab, stand_in = self._lab, self._stand_in
        lab.display.begin("noting the lines that run")
        text = pruning.spread_out(self._original)
        tree, ran = trees.parsed(text), set()
        for _ in range(lab.unchanged.runs_to_see_a_crash(RARE_MISS)):
            run = lab.run(stand_in.trial(text, Probe(lists_lines=True))._replace(is_for_a_crash=False))
            ran |= {(file, line) for file, line in run.notes.of("ran")}
            if run.report and stand_in.is_same(run):
                trees.note_stack(tree, stand_in.stack_lines(run.report))
                break
        if run.lacked_space:
            raise Stopped("It could not be shrunk.")
        stand_in.others = {place for place in ran if place[0] != stand_in.path}
        if not (own := {line for file, line in ran if file == stand_in.path}):
            raise SegdbgError("segdbg could not see which lines run", "Run Python without -I, -E or -S.")
        for keeps_compiled in (False, True):
            if stand_in.crashes(smaller := pruning.pruned(tree, own, keeps_compiled=keeps_compiled)):
                return smaller
        cause = "a copy of the script with only the lines that ran does not crash in the same way"
        raise SegdbgError(f"{cause} ({lab.run(stand_in.trial_of(smaller)).failure})", _BY_HAND)

    def _note_values(self, tree: ast.Module) -> None:
        """Those that are the same in two runs, which an address is not."""
        lab, stand_in = self._lab, self._stand_in
        lab.display.begin("noting the values of expressions")
        recording = values.recording(tree)
        trial = stand_in.trial(trees.text_of(recording), stand_in.probe_for(recording) or Probe())
        with lab.pool.expecting([trial] * 2):
            seen = [dict(lab.run(trial).notes.of("value")) for _ in range(2)]
        constants = {node.value for node in ast.walk(self._original) if isinstance(node, ast.Constant)}
        given = {part for word in stand_in.arguments for part in (word, word.partition("=")[2])}
        redactor = Redactor(self._crash)

        def may_show(text: str) -> bool:
            is_public = os.path.exists(text) or (text in given and redactor.text(text) == text)
            return is_public or text in constants or text.encode("utf-8", "replace") in constants

        values.note_values(tree, dict(seen[0].items() & seen[1].items()), may_show)

    def _drop_arguments(self, tree: ast.Module) -> None:
        """Only once the script no longer reads them, since one may be `--dry-run`."""
        stand_in, needed = self._stand_in, self._stand_in.arguments
        if _READS_ARGUMENTS.search(trees.text_of(tree)):
            return
        try:
            stand_in.arguments = []
            needed = [] if not needed or stand_in.crashes(tree) else needed
        finally:
            stand_in.arguments = needed

    def _last_check(self, reducer: Reducer) -> str:
        """With the whole native stack. A step that changed it, or made the crash a matter of luck, is taken back."""
        lab = self._lab
        lab.display.begin("checking the result")
        self._stand_in.with_gdb, self._stand_in.reasons[None] = True, self._whole_reason
        runs = _LAST_CHECKS * lab.unchanged.runs_to_see_a_crash()
        while True:
            with lab.pool.expecting([self._stand_in.trial_of(reducer.best)] * runs):
                crashes = sum(self._stand_in.crashes(reducer.best, most_runs=1) for _ in range(runs))
            if crashes >= (runs if lab.unchanged.always_crashes else 1) or len(reducer.history) == 1:
                return f"It crashed in the same way in {crashes} of {runs} more runs."
            del reducer.history[-max(len(reducer.history) // 8, 1) :]
            self._stand_in.arguments = self._python.arguments

    def _result(self, tree: ast.Module, notes: list[str]) -> Shrunk:
        crash, path = self._crash, Path(os.path.realpath(self._python.target))
        lines = trees.text_of(tree).split("\n")
        for number in lines_with(tree, trees.CRASHES):
            lines[number - 1] += f"  # {crash_in_a_line(crash)}" * ('"""' not in lines[number - 1])
        text = "\n".join(lines) + "\n"
        with open(path, errors="replace") as file:
            notes.insert(0, f"From {_size(file.read())} lines to {_size(text)}, in {self._lab.budget.runs} runs.")
        pins = find_pins(self._stand_in.last_crash or crash, Script(path, text, imports(text), False))
        if pins.requirements:
            text = with_header(text, pins, crash.process.python_version)
        if arguments := self._stand_in.arguments:
            notes.append(f"It was run with these arguments: {shlex.join(arguments)}")
        if pins.own_modules or "__file__" in text:
            needs = ", ".join(pins.own_modules) or "files"
            notes.append(f"It needs {needs} from beside {path.name}, so run it in {path.parent}.")
        notes.append("Read it before you post it: it is not redacted.")
        return Shrunk(text, notes)


def _size(text: str) -> int:
    return sum(bool(line.strip()) for line in text.splitlines())

"""From the job to the first draft: its last call alone if that crashes, else all its code that ran, as one script."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from segdbg.errors import SegdbgError
from segdbg.experiments import likeness
from segdbg.experiments.budget import Stopped
from segdbg.experiments.changes import PythonCommand, python_command
from segdbg.experiments.decisions import RARE_MISS
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.provoking import make_frequent
from segdbg.experiments.shrinking import pruning, replay, trees
from segdbg.experiments.shrinking.data import grids
from segdbg.experiments.shrinking.draft import Draft
from segdbg.experiments.shrinking.flattening import MAIN, Module, flattened
from segdbg.experiments.shrinking.replay import Point, Visit
from segdbg.experiments.shrinking.stand_in import StandIn, comparable, reason, steady
from segdbg.experiments.trial import Run
from segdbg.frames.origins import Origin, python_origin
from segdbg.model.causes import Cause
from segdbg.model.options import Guard
from segdbg.model.report import Report
from segdbg.share.script import MAX_SCRIPT_BYTES

_BY_HAND = "Shrink it by hand, starting from the line that `segdbg run` shows."
_QUICK = 5.0
"""Seconds. A job that takes longer is run as seldom as can be."""
_REPLAYS = _TRIES_OF_A_RACE = 3
_BY_CHANCE = {
    Cause.STACK_OVERFLOW: ("function", "stack", "access"),
    Cause.BAD_JUMP: ("function", "stack", "address", "library"),
}
"""What is no part of such a crash: where the stack happened to end, or which data was taken for an address."""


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


def python_of(lab: Lab, crash: Report) -> PythonCommand:
    """The job's command or, behind a wrapper such as `uv run`, that of the process that crashed."""
    argv = crash.process.argv
    for command in (lab.job.command, *([argv] if argv and os.sep in argv[0] else [])):
        if (python := python_command(command)) and python.how != "-c":
            return python
    remedy = "Put the call that crashes in a script, and run `segdbg shrink -- python script.py`."
    raise SegdbgError("the command is neither pytest nor Python with a script or a module", remedy, status=2)


class Start:
    """It also teaches the stand-in what the crash looks like, how often it comes and how soon."""

    def __init__(self, lab: Lab, python: PythonCommand, crash: Report, stand_in: StandIn) -> None:
        self._lab, self._python, self._crash, self._stand_in = lab, python, crash, stand_in
        self._folder, self._is_quick = lab.job.folder, lab.budget.elapsed / max(lab.budget.runs, 1) < _QUICK
        self.modules: dict[str, Module] = {}
        self.recorded = Run(None)
        self.whole_reason = reason(crash)
        """With the native stack that only gdb gives."""
        self.replayed: tuple[Point, Visit] | None = None
        self.visits: list[Visit] = []
        """The last one to each point."""
        self._has_asked_the_guard, self._last_failure = False, "the job has no module of yours"

    def first_draft(self) -> Draft:
        if self._is_quick:
            self._measure()
        sources = self._sources_on_the_stack()
        points = replay.points_of(self._crash, sources, self._folder) if self._crash.kind == "crash" else []
        self._record(points, sources)
        draft = next(self._replays(points, sources), None) or self._whole_job()
        if likeness.suggests_misuse(self._crash) and not self._has_asked_the_guard:
            self._ask_the_guard(draft)
        return draft

    def _measure(self) -> None:
        lab, with_gdb = self._lab, self._stand_in.with_gdb
        for series in (lab.plain, lab.unchanged):
            series.trial = series.trial._replace(with_gdb=with_gdb)
        lab.adopt(lab.unchanged)
        make_frequent(lab)
        lab.measure(must_go_on=lambda: not (with_gdb or lab.reasons))
        reasons = [likeness.reason(self._crash)] * with_gdb + lab.reasons
        if not reasons:
            raise Stopped("The job crashed once, and not again.")
        self.whole_reason = {
            key: value for key, value in self.whole_reason.items() if key in {"hang", *steady(reasons)}
        }
        if likeness.suggests_misuse(self._crash):
            self._ask_the_guard(None)

    def _ask_the_guard(self, draft: Draft | None) -> None:
        """About the job, or about a draft if the job takes too long."""
        lab, self._has_asked_the_guard = self._lab, True
        lab.display.begin("the job under --guard")
        trial = self._stand_in.trial(draft) if draft else lab.job
        with suppress(SegdbgError):  # segdbg may have been installed without the guard
            if (guarded := lab.run(trial.guarded(Guard.NATIVE)).report) and guarded.caught_misuse:
                self._stand_in.reasons[Guard.NATIVE] = reason(guarded)

    def _sources_on_the_stack(self) -> dict[str, ast.Module]:
        frames = [frame for frame in replay.frames_of(self._crash) if python_origin(frame.file) is Origin.USER]
        sources = {}
        for path in {replay.path_of(frame, self._folder) for frame in frames}:
            with suppress(SegdbgError):
                sources[path] = read_tree(path)
        return sources

    def _record(self, points: list[Point], sources: dict[str, ast.Module]) -> None:
        self._lab.display.begin("recording what the job is given")
        self.recorded = run = self._recording(points, sources, {})
        if run.lacked_space:
            raise Stopped("It could not be shrunk.")
        if not run.notes.of("module"):
            raise SegdbgError("segdbg could not see which lines run", "Run Python without -I, -E or -S.")
        self._stand_in.destroyed = frozenset(path for (path,) in run.notes.of("destroyed"))
        if run.report and self._is_like_the_crash(run):
            self.whole_reason = steady([self.whole_reason, reason(run.report)])
        loose = {key for cause, keys in _BY_CHANCE.items() if likeness.has_finding(self._crash, cause) for key in keys}
        self.whole_reason = {key: value for key, value in self.whole_reason.items() if key not in loose}
        room = MAX_SCRIPT_BYTES
        script = self._python.target if self._python.how == "script" else None
        for name, package, path in [
            *([(MAIN, "", os.path.realpath(script))] if script else []),
            *run.notes.of("module"),
        ]:
            with suppress(SegdbgError, OSError):  # it then stays an import
                if name not in self.modules and (room := room - os.path.getsize(path)) >= 0:
                    self.modules[name] = Module(package, path, read_tree(path))

    def _recording(self, points: list[Point], sources: dict[str, ast.Module], only_visits: dict[int, int]) -> Run:
        lab, job = self._lab, self._lab.job
        probe = Probe(lists_uses=True, only_visits=only_visits)
        trial = job._replace(files={**job.files, **replay.recording(points, sources)}, probe=probe, with_gdb=True)
        for _ in range(lab.unchanged.runs_to_see_a_crash() + (not self._is_quick) if points else 1):
            if self._is_like_the_crash(run := lab.run(trial)):
                break
        return run

    def _is_like_the_crash(self, run: Run) -> bool:
        """The recording has moved the lines."""

        def outline(report: Report) -> object:
            return report.kind, reason(report)["signal"], report.python_location and report.python_location.function

        return run.report is not None and outline(run.report) == outline(self._crash)

    def _replays(self, points: list[Point], sources: dict[str, ast.Module]) -> Iterator[Draft]:
        if not (points and self.recorded.report and self._is_like_the_crash(self.recorded)):
            return
        modules = {name: module._replace(tree=trees.copied(module.tree)) for name, module in self.modules.items()}
        for module in modules.values():
            if os.path.realpath(module.path) == points[0].file:
                trees.note_stack(module.tree, [points[0].line])
        first_run, second_run = self.recorded, None
        visits = {number: _visit(number, first_run) for number in range(len(points))}
        self.visits = list(filter(None, visits.values()))
        for number, point in enumerate(points):
            run, visit = first_run, visits[number]
            if visit and visit.variables is None:  # there were too many visits to save each
                self._lab.display.begin("recording the last call")
                wanted = {each: found.number for each, found in visits.items() if found}
                run = second_run = second_run or self._recording(points, sources, wanted)
                visit = _visit(number, run) if self._is_like_the_crash(run) else None
                self.visits += filter(None, [visit])
            if visit and (draft := self._replayed(point, visit, _visit(number, run, is_first=True), modules, run)):
                self.replayed = point, visit
                yield draft

    def _replayed(
        self, point: Point, visit: Visit, first: Visit | None, modules: dict[str, Module], run: Run
    ) -> Draft | None:
        lab, stand_in = self._lab, self._stand_in

        def drafts(given: Visit) -> list[Draft]:
            with suppress(SyntaxError):
                found = replay.replays(point, given, modules, self._crash, self._folder)
                texts = {trees.text_of(each.tree): replay.without_root(each, run.notes.root) for each in found}
                return [each for text, each in texts.items() if trees.undefined_names(text) is not None]
            return []

        lab.display.begin(f"{point.words} alone")
        with_gdb, stand_in.reasons[None], stand_in.tries = stand_in.with_gdb, self.whole_reason, 1
        was_cut_off = stand_in.is_cut_off = not lab.runner.means.reaches_out
        stand_in.seconds = min(run.seconds, _QUICK)
        for index, draft in enumerate(tried := drafts(visit)):
            # Alone, `read()` may crash only because `open()` is missing. Then it crashes on its first values too.
            controls = drafts(first)[index:][:1] if first and visit.number > 1 else []
            has_bulk = any(grids.size(each.value) > 1 for each in draft.data)
            if not (controls or has_bulk or not self._is_quick) or replay.holds_an_address(
                draft, run.report or self._crash
            ):
                return None
            try:
                stand_in.with_gdb = True
                does_crash = stand_in.crashes(draft, tried[index + 1 :]) if was_cut_off else stand_in.cut_off(draft)
                if not does_crash or any(map(stand_in.crashes, controls)):
                    stand_in.is_cut_off = was_cut_off
                    continue
            finally:
                stand_in.with_gdb = with_gdb
            with lab.pool.expecting([trial := stand_in.trial(draft)] * _REPLAYS):
                runs = [lab.run(trial) for _ in range(_REPLAYS)]
            if all(each.report for each in runs):
                stand_in.seconds = max(each.seconds for each in runs)
                self._expect([reason(each.report) for each in runs if each.report])
                return self._pruned(draft)
        return None

    def _expect(self, reasons: list[dict[str, object]]) -> None:
        self._stand_in.reasons[None] = {
            key: value for key, value in steady(reasons).items() if key in self.whole_reason
        }

    def _whole_job(self) -> Draft:
        lab, stand_in, python = self._lab, self._stand_in, self._python
        if not self._is_quick:
            self._measure()
        self._expect([self.whole_reason] if stand_in.with_gdb else [*map(comparable, lab.reasons)])
        stand_in.tries = max(lab.unchanged.runs_to_see_a_crash(), _TRIES_OF_A_RACE if lab.is_race else 1)
        stand_in.seconds, stand_in.is_cut_off = None, not lab.runner.means.reaches_out
        choices = [flattened(self.modules, self._folder)] if MAIN in self.modules else []
        choices += [read_tree(python.target)] if python.how == "script" else []
        for tree in {trees.text_of(each): each for each in choices}.values():
            if draft := self._pruned(Draft(tree, arguments=python.arguments)):
                return draft
        cause = "one script with only the lines that ran does not crash in the same way"
        raise SegdbgError(f"{cause} ({self._last_failure})", _BY_HAND)

    def _pruned(self, draft: Draft) -> Draft | None:
        lab, stand_in = self._lab, self._stand_in
        lab.display.begin("noting the lines that run")
        text = pruning.spread_out(draft.tree)
        tree, ran = trees.parsed(text), set()
        trial = stand_in.trial(draft, Probe(lists_lines=True), text)._replace(is_for_a_crash=False)
        for _ in range(1 if stand_in.tries == 1 else stand_in.tries + lab.unchanged.runs_to_see_a_crash(RARE_MISS)):
            run = lab.run(trial)
            ran |= {(file, line) for file, line in run.notes.of("ran")}
            if run.report and stand_in.is_same(run):
                trees.note_stack(tree, stand_in.stack_lines(run.report))
                break
        if run.lacked_space:
            raise Stopped("It could not be shrunk.")
        self._last_failure = run.failure
        stand_in.others = {place for place in ran if place[0] != stand_in.home}
        own = {line for file, line in ran if file == stand_in.home}
        for keeps_compiled in (False, True):
            smaller = draft._replace(tree=pruning.pruned(tree, own, keeps_compiled=keeps_compiled))
            if stand_in.crashes(smaller):
                return smaller
        stand_in.others = set()
        return None


def _visit(number: int, run: Run, *, is_first: bool = False) -> Visit | None:
    return replay.visit_to(number, run.notes, run.report, is_first=is_first) if run.report else None

"""Whether a changed job still does its work. One that ends well by skipping what crashed has not been cured."""

import os
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from segdbg.experiments.changes import UNCHANGED, Change
from segdbg.experiments.lab import Lab
from segdbg.experiments.patches.diffs import moved_line
from segdbg.experiments.probe.notes import Notes, Probe
from segdbg.experiments.shrinking import trees
from segdbg.experiments.trial import Run
from segdbg.frames.origins import Origin, package_path, python_origin
from segdbg.frames.stacks import python_frames
from segdbg.isolation.means import Care
from segdbg.model.report import Report

_MISSING_CODE = {"ImportError", "AttributeError", "NameError", "NotImplementedError"}
_END_OF_A_LOOP = {"StopIteration", "StopAsyncIteration"}
_real_path = cache(os.path.realpath)


class Doubt(NamedTuple):
    words: str
    rules_out: bool = True


STILL_CRASHES = Doubt("it still crashes")


class Reach:
    """Tracing lines changes a job, so it is done in runs of its own, which count as no evidence for a cure."""

    def __init__(self, lab: Lab, crash: Report) -> None:
        self._lab, self._crash, place = lab, crash, crash.python_location
        self._line = None
        if place and place.file and place.function and place.line and not place.file.startswith("<"):
            real = os.path.realpath(os.path.join(crash.process.cwd or "", place.file))
            self._line = ((place.file, real, package_path(place.file) or real), place.function, place.line)
        self._is_users = bool(place) and python_origin(place and place.file) is Origin.USER

    def raised(self, change: Change) -> tuple[str, ...]:
        """The exception that the line that crashed now raises, and its base classes."""
        return next(iter(self._run(change, Probe(line=self._line)).notes.of("raised")), ()) if self._line else ()

    def doubt(self, change: Change) -> Doubt | None:
        if self._line and (self._is_users or not change.pins):  # another release has other lines
            paths, function, line = self._line
            run = self._run(change, Probe(line=(paths, function, _moved(change, paths[1], line))))
            return STILL_CRASHES if self._lab.is_the_crash(run) else self._at_the_line(run)
        return self._in_other_lines(change)

    def _run(self, change: Change, probe: Probe) -> Run:
        return self._lab.run(change.applied_to(self._lab.plain.trial._replace(probe=probe, care=Care.CLOSE)))

    def _at_the_line(self, run: Run) -> Doubt | None:
        notes = run.notes
        if not (raised := [kinds for kinds in notes.of("raised") if _END_OF_A_LOOP.isdisjoint(kinds)]):
            is_unknown = run.status is None or run.lacked_space or not notes.of("started")
            # Another tracer, such as coverage, keeps the probe from seeing the line in the unchanged job too.
            if notes.of("passed") or is_unknown or not self._in_unchanged_job.of("reached"):
                return None
            return Doubt("the line that crashed no longer runs to its end")
        kinds = raised[0]
        if "SystemExit" in kinds:  # as in `sys.exit(main())`
            return Doubt("the job exits early, at the line that crashed") if self._has_work_left() else None
        # A fix may raise an exception that the job expects. But a thread that dies of one leaves status 0 too.
        is_caught = not any(line.startswith("Traceback") for line in run.output)
        may_be_a_fix = is_caught and "Exception" in kinds and _MISSING_CODE.isdisjoint(kinds)
        words = f"the line that crashed now raises {kinds[0]}" + (", which the job catches" if is_caught else "")
        return Doubt(words, rules_out=not (may_be_a_fix or notes.of("passed")))

    def _in_other_lines(self, change: Change) -> Doubt | None:
        """For a crash at no line of the user's, as at exit. Each job runs twice, as a line may run by chance."""
        missing = self._usual_lines
        for _ in range(2):
            if not missing or (ran := self._own_lines(change)) is None:
                return None
            missing = {(file, line) for file, line in missing if (file, _moved(change, file, line)) not in ran}
        file, line = min(missing, default=("", 0))
        return Doubt(f"{os.path.basename(file)}:{line} no longer runs") if missing else None

    @cached_property
    def _usual_lines(self) -> set[tuple[str, int]]:
        if self._crash.process.is_child:
            return set()  # its parent may run lines only because of the crash
        first = self._own_lines(UNCHANGED)
        return first & (self._own_lines(UNCHANGED) or set()) if first else set()

    def _own_lines(self, change: Change) -> set[tuple[str, int]] | None:
        """None if the run took too long to tell."""
        run = self._run(change, Probe(lists_lines=True))
        if run.lacked_space or (run.status is None and not run.has_crashed):
            return None
        return {(_real_path(file), line) for file, line in run.notes.of("ran")}

    def _has_work_left(self) -> bool:
        """Whether a statement follows the line that crashed, or one of the calls in its file that led to it."""
        place = self._crash.python_location
        assert place and place.file
        with suppress(OSError, SyntaxError, ValueError):
            tree = trees.parsed(Path(self._crash.process.cwd or "", place.file).read_bytes())
            stack = python_frames(self._crash.located_thread)
            return any(trees.is_followed(tree, frame.line or 0) for frame in stack if frame.file == place.file)
        return False

    @cached_property
    def _in_unchanged_job(self) -> Notes:
        return self._run(UNCHANGED, Probe(line=self._line)).notes


def _moved(change: Change, path: str, line: int) -> int:
    """Where a line is once the change is made."""
    return moved_line(Path(path).read_bytes().decode(), change.files[path], line) if path in change.files else line

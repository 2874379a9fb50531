"""Whether a changed job still does its work. One that ends well by skipping what crashed has not been cured."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from segdbg.experiments.changes import UNCHANGED, Change
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.shrinking import trees
from segdbg.frames.origins import Origin, python_origin
from segdbg.model.report import Report

IGNORES_PATH = "the job ignores or replaces PYTHONPATH, through which another release would reach it"
_MISSING_CODE = {"ImportError", "AttributeError", "NameError", "NotImplementedError"}
_END_OF_A_LOOP = {"StopIteration", "StopAsyncIteration"}


class Doubt(NamedTuple):
    words: str
    rules_out: bool = True


class Reach:
    """Tracing lines changes a job, so it is done in runs of its own, which count as no evidence for a cure."""

    def __init__(self, lab: Lab, crash: Report) -> None:
        self._lab, self._crash, place = lab, crash, crash.python_location
        self._line = None
        if place and place.file and place.function and place.line and not place.file.startswith("<"):
            self._line = (os.path.basename(place.file), place.function, place.line)
        self._is_users = bool(place) and python_origin(place and place.file) is Origin.USER

    @property
    def job_heeds_path(self) -> bool:
        return self._in_unchanged_job[0]

    def doubt(self, change: Change) -> Doubt | None:
        if self._line and (self._is_users or not change.pins):  # another release has other lines
            return self._at_the_line(change)
        return self._in_other_lines(change)

    def _at_the_line(self, change: Change) -> Doubt | None:
        probe = Probe(self._lab.scratch, line=self._line)
        run = self._lab.run(change, probe=probe)
        if not (raised := [kinds for kinds in probe.noted("raised") if _END_OF_A_LOOP.isdisjoint(kinds)]):
            is_unknown = run.status is None or not probe.noted("started")
            if probe.noted("passed") or is_unknown or not self._in_unchanged_job[1]:
                return None
            return Doubt("the line that crashed no longer runs to its end")
        kinds = raised[0]
        if "SystemExit" in kinds:  # as in `sys.exit(main())`
            return Doubt("the job exits early, at the line that crashed") if self._has_work_left() else None
        # A fix may raise an exception that the job expects. But a thread that dies of one leaves status 0 too.
        is_caught = not any(line.startswith("Traceback") for line in run.output)
        may_be_a_fix = is_caught and "Exception" in kinds and _MISSING_CODE.isdisjoint(kinds)
        words = f"the line that crashed now raises {kinds[0]}" + ", which the job catches" * is_caught
        return Doubt(words, rules_out=not (may_be_a_fix or probe.noted("passed")))

    def _in_other_lines(self, change: Change) -> Doubt | None:
        """For a crash at no line of the user's, as at exit. Each job runs twice, as a line may run by chance."""
        missing = self._usual_lines
        for _ in range(2):
            if not missing or (ran := self._own_lines(change)) is None:
                return None
            missing = missing - ran
        return Doubt("{}:{} no longer runs".format(*min(missing))) if missing else None

    @cached_property
    def _usual_lines(self) -> set[tuple[str, int]]:
        if self._crash.process.is_child:
            return set()  # its parent may run lines only because of the crash
        first = self._own_lines(UNCHANGED)
        return first & (self._own_lines(UNCHANGED) or set()) if first else set()

    def _own_lines(self, change: Change) -> set[tuple[str, int]] | None:
        """None if the run took too long to tell."""
        run = self._lab.run(change, probe=(probe := Probe(self._lab.scratch, lists_lines=True)))
        if run.status is None and not run.has_crashed:
            return None
        return {(os.path.basename(file), line) for file, line in probe.noted("ran")}

    def _has_work_left(self) -> bool:
        """Whether a statement follows the line that crashed, or one of the calls in its file that led to it."""
        place = self._crash.python_location
        assert place and place.file
        with suppress(OSError, SyntaxError, ValueError):
            tree = trees.parsed(Path(self._crash.process.cwd or "", place.file).read_bytes())
            stack = [frame for thread in self._crash.threads if thread.tid == place.tid for frame in thread.frames]
            return any(trees.is_followed(tree, frame.line or 0) for frame in stack if frame.file == place.file)
        return False

    @cached_property
    def _in_unchanged_job(self) -> tuple[bool, bool]:
        """Whether the probe starts, and whether it sees the line. Another tracer, such as coverage, blinds it."""
        probe = Probe(self._lab.scratch, line=self._line)
        self._lab.run(UNCHANGED, probe=probe)
        return bool(probe.noted("started")), bool(probe.noted("reached"))

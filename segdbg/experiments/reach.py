"""Whether a changed job still runs the line that crashed. One that ends well by skipping it has not been cured."""

import os
from functools import cached_property

from segdbg.experiments.changes import UNCHANGED, Change
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.frames.origins import Origin, python_origin
from segdbg.model.report import Report

SKIPS_THE_LINE = "the line that crashed no longer runs, or raises an exception"
IGNORES_PATH = "the job ignores or replaces PYTHONPATH, through which another release would reach it"


class Reach:
    """Tracing lines changes a job, so it is done in runs of its own, which count as no evidence for a cure."""

    def __init__(self, lab: Lab, crash: Report) -> None:
        self._lab, place = lab, crash.python_location
        self._line = None
        if place and place.file and place.function and place.line and not place.file.startswith("<"):
            self._line = (os.path.basename(place.file), place.function, place.line)
        self._is_users = bool(place) and python_origin(place and place.file) is Origin.USER

    @property
    def job_heeds_path(self) -> bool:
        return self._in_unchanged_job[0]

    def is_skipped(self, change: Change) -> bool:
        if not self._line or (change.pins and not self._is_users):  # another release has other lines
            return False
        probe = Probe(self._lab.scratch, line=self._line)
        run = self._lab.run(change, probe=probe)
        # A job may catch an exception by design. If a thread or an exit handler dies of one, the status is 0 too.
        is_caught = probe.noted("raised") and not any(line.startswith("Traceback") for line in run.output)
        if probe.noted("passed") or is_caught or run.status is None or not probe.noted("started"):
            return False
        return self._in_unchanged_job[1]

    @cached_property
    def _in_unchanged_job(self) -> tuple[bool, bool]:
        """Whether the probe starts, and whether it sees the line. Another tracer, such as coverage, blinds it."""
        probe = Probe(self._lab.scratch, line=self._line)
        self._lab.run(UNCHANGED, probe=probe)
        return bool(probe.noted("started")), bool(probe.noted("reached"))

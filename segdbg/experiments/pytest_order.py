"""Which tests must run, in which order, for a crash in pytest."""

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from segdbg.experiments.changes import python_command
from segdbg.experiments.decisions import RARE_MISS, fewest
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.trial import Run
from segdbg.model.report import Report

_LEAST_TRIES = 3
"""xdist deals the tests out anew in each run."""


class Session(NamedTuple):
    """A run of pytest that crashed."""

    tests: list[str]
    """Those that the crashed process began, in their order."""
    files: dict[str, str]
    """Of every collected test."""
    start: list[str]
    """The command that starts pytest with the same options, in one process."""

    def command(self, tests: list[str], imported: Sequence[str] = ()) -> list[str]:
        """An id is relative to pytest's root folder, and an argument to the working one."""
        ids = [_argument(self.files[test]) + "".join(test.partition("::")[1:]) for test in tests]
        return [*self.start, *map(_argument, imported), *ids]


def _argument(file: str) -> str:
    return file if os.path.relpath(file).startswith("../") else os.path.relpath(file)


def is_pytest(command: list[str]) -> bool:
    python = python_command(command)
    return python is not None and os.path.basename(python.target) in ("pytest", "py.test")


def is_in_pytest(crash: Report) -> bool:
    in_frames = any("/_pytest/" in (frame.file or "") for frame in crash.all_frames)
    return bool(crash.process.test) or in_frames or is_pytest(crash.process.job_argv)


class Order:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.needed: list[str] = []
        """The fewest tests that have been seen to crash so far."""

    def record(self) -> Session | None:
        """Run the job until it crashes, and note its tests."""
        lab = self._lab
        lab.display.begin("noting the order of the tests")
        tries = max(_LEAST_TRIES, lab.unchanged.runs_to_see_a_crash(RARE_MISS))
        run = lab.first_of(lab.job._replace(probe=Probe(in_pytest=True)), tries, self._has_crashed_in_a_session)
        if not (run and run.report):
            return None
        process, begun = run.report.process, run.notes.of("test")
        pid = process.pid if any(process.pid == pid for pid, _ in begun) else process.parent_pid
        tests = list(dict.fromkeys(test for each, test in begun if each == pid))
        if process.test in tests:  # if a child crashed, pytest went on
            tests = tests[: tests.index(process.test) + 1]
        files = {test: file for (found,) in run.notes.of("collected") for test, file in found.items()}
        return Session(tests, files, self._start(*run.notes.of("pytest")[-1]))

    def reduce(self, session: Session) -> list[str] | None:
        """None if its tests do not crash when one process runs them."""
        crashes = cache(self._crashes)
        *earlier, last = session.tests
        if not crashes((last,)) and not crashes(tuple(session.tests)):
            return None
        earlier = fewest(earlier, lambda some: crashes((*some, last)))
        # The crash may come as Python exits, whatever ran last.
        self.needed = earlier if earlier and crashes(tuple(earlier)) else [*earlier, last]
        return self.needed

    def _has_crashed_in_a_session(self, run: Run) -> bool:
        return bool(run.report and self._lab.is_the_crash(run) and run.notes.of("collected") and run.notes.of("pytest"))

    def _crashes(self, tests: tuple[str, ...]) -> bool:
        lab = self._lab
        lab.display.begin(f"{len(tests)} of the tests")
        trial = lab.job._replace(probe=Probe(in_pytest=True, tests=list(tests)))
        if not lab.first_of(trial, lab.unchanged.runs_to_see_a_crash(RARE_MISS), lab.is_the_crash):
            return False
        self.needed = min(self.needed or list(tests), list(tests), key=len)
        return True

    def _start(self, python: str, arguments: list[str], paths: list[str], in_order: list[str]) -> list[str]:
        command = self._lab.job.command
        own = python_command(command) if is_pytest(command) else None
        start = command[: len(command) - len(own.arguments)] if own else [python, "-m", "pytest"]
        options = [word for word in arguments if not word.startswith("--randomly-")]
        for path in paths:
            # The same word may also be an option's value, as in `--cov src src`.
            places = [index for index, word in enumerate(options) if word == path]
            if places:
                del options[places[-1]]
        return [*start, *options, *in_order]

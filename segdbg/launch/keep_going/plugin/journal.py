"""What a pytest session has done, in a file that outlasts its processes: a line of JSON for each event."""

from __future__ import annotations

import contextlib
import json
import os
import time
from types import SimpleNamespace
from typing import Any, NamedTuple

SESSION, WORKER = "session-", "worker-"
"""How the files' names begin. A worker's name goes on with its session's."""
RESTARTED_BY_SEGDBG = "restarted-by-segdbg"
"""A file in the folder, if pytest is the job's own command."""
TO_RESUME = "to-resume"
"""A link to the journal that the next pytest is to take up."""
_APPEND = os.O_WRONLY | os.O_APPEND


class Death(NamedTuple):
    headline: str
    text: str
    status: int
    """As a shell would report it."""


class Journal:
    """It keeps what it calls, since a test may have mocked `os`, `json` or `time`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._encode, self._os, self._now = json.JSONEncoder().encode, SimpleNamespace(**vars(os)), time.time
        self._owner = os.getpid()
        self._descriptor: int | None = os.open(path, _APPEND | os.O_CREAT, 0o600)
        self._file = self._file_at(self._descriptor)

    def note(self, event: str, *facts: object) -> None:
        if self._descriptor is None or self._os.getpid() != self._owner:
            return
        # The newline comes first, to end a line that a crash cut short.
        line = ("\n" + self._encode([event, self._now(), *map(_plain, facts)])).encode()
        with contextlib.suppress(OSError):
            if self._file_at(self._descriptor) != self._file:  # a test has closed it, and may have reused its number
                self._descriptor = self._os.open(self.path, _APPEND)
            if self._os.write(self._descriptor, line) == len(line):
                return
        self._descriptor = None
        with contextlib.suppress(OSError):  # the disk is full, and going on from half a journal would repeat tests
            self._os.truncate(self.path, 0)

    def _file_at(self, descriptor: int) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            about = self._os.fstat(descriptor)
            return about.st_dev, about.st_ino
        return None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def note(path: str, event: str, *facts: object) -> None:
    with contextlib.suppress(OSError), contextlib.closing(Journal(path)) as journal:
        journal.note(event, *facts)


def _plain(value: Any) -> Any:
    """pytest tells a skip's reason by its being a tuple, so those are marked."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_plain(item) for item in value]
        return items if isinstance(value, list) else {"()": items}
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def _with_tuples(value: dict[str, Any]) -> Any:
    return tuple(value["()"]) if list(value) == ["()"] else value


class Test:
    def __init__(self, position: int | None, nodeid: str, location: Any, began: float) -> None:
        self.position, self.nodeid, self.location = position, nodeid, location
        self.phase, self.phase_began, self.phase_ended = "setup", began, began
        self.reported: set[str] = set()
        """The phases of its last attempt that have a report."""
        self.reports: list[Any] = []
        self.death: Death | None = None


class History:
    """A journal, read back."""

    def __init__(self, path: str) -> None:
        self.began: float | None = None
        self.processes = 0
        self.xml: str | None = None
        self.seeds: dict[str, Any] = {}
        self.plan: list[str] | None = None
        self.tests: list[Test] = []
        self.warnings: list[Any] = []
        self.crashed_collectors: dict[str, Death] = {}
        self.crashed_fixtures: dict[str, list[str]] = {}
        """The headline of each crash in a shared fixture's setup."""
        self.deaths: list[Death] = []
        self.outside_nodes: list[Death] = []
        """Those outside any test or collector, which pytest cannot report."""
        self.is_settled = False
        self._begin_process(None)
        with contextlib.suppress(FileNotFoundError), open(path, encoding="ascii") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    self._take(*json.loads(line, object_hook=_with_tuples))

    def _begin_process(self, pid: int | None) -> None:
        self.pid = pid
        """Of the latest process, until its end is noted."""
        self.test: Test | None = None
        """The last that this process began."""
        self.collectors: list[str] = []
        self.fixtures: list[str] = []
        self.is_ending = False
        """The tests are over, and the XML is written."""

    def _take(self, event: str, when: float, *facts: Any) -> None:
        test = self.test
        if event == "process":
            self._begin_process(facts[0])
            self.began, self.processes = self.began or when, self.processes + 1
        elif event in ("xml", "seeds", "plan", "is_ending", "is_settled"):
            setattr(self, event, facts[0])
        elif event == "collector":
            self.collectors.append(facts[0])
        elif event == "collected":
            self.collectors.pop()
        elif event == "fixture":
            self.fixtures.append(facts[0])
        elif event == "fixture_ended":
            self.fixtures.pop()
        elif event == "test":
            self.test = Test(facts[0], facts[1], facts[2], when)
            self.tests.append(self.test)
        elif event == "phase" and test:
            test.phase, test.phase_began = facts[0], when
            test.reported.discard(facts[0])
        elif event == "report" and test:
            test.reported.add(facts[0])
            test.reports.append(facts[1])
        elif event == "warning":
            self.warnings.append(facts)
        elif event == "ended":
            self.pid = None
            if facts[0]:
                self._place(Death(*facts[0]), when)

    @property
    def is_in_a_node(self) -> bool:
        """Whether a death now is a test's or a collector's, so that a new process would get further."""
        if self.is_ending:
            return False
        if self.test:  # one that a plugin made up could not be left out next time
            return self.plan is None or self.test.position is not None
        return bool(self.collectors) and self.collectors[-1] not in self.crashed_collectors

    def _place(self, death: Death, when: float) -> None:
        self.deaths.append(death)
        if not self.is_in_a_node:
            self.outside_nodes.append(death)
        elif self.test:
            self.test.death, self.test.phase_ended = death, when
            if self.fixtures:
                self.crashed_fixtures.setdefault(self.fixtures[-1], []).append(death.headline)
        else:
            self.crashed_collectors[self.collectors[-1]] = death

"""A new process takes a session up: it hands the earlier results to every plugin, and runs the remaining tests."""

from __future__ import annotations

import contextlib
import io
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from . import failures
from .journal import Death, History, Test
from .recording import Recorder

_GONE = Death("not run: pytest did not collect this test again after a crash", "", 1)
_CLOCKS = ("_sessionstarttime", "_session_start", "suite_start_time", "suite_start")
"""Where the terminal's plugin and the XML's keep the session's start, before pytest 8.4 and since."""


def keep_options(options: Any, history: History) -> None:
    """The same random seeds, and nothing wiped that the earlier processes have written."""
    vars(options).update(history.seeds, log_file_mode="a")
    if getattr(options, "basetemp", None) and os.path.isdir(options.basetemp):
        options.basetemp = os.path.join(options.basetemp, f"after-crash-{history.processes}")


def matched(plan: list[str], items: list[Any]) -> dict[int, Any]:
    """The item for each place in the plan. Parameters' ids may differ in each process, and then their order counts."""
    places, found = defaultdict(list), defaultdict(list)
    for position, nodeid in enumerate(plan):
        places[_without_parameters(nodeid)].append(position)
    for item in items:
        found[_without_parameters(item.nodeid)].append(item)
    pairs = {}
    for function, positions in places.items():
        its_items = found[function]
        by_id = defaultdict(list)
        for item in reversed(its_items):
            by_id[item.nodeid].append(item)
        same = {position: by_id[plan[position]].pop() for position in positions if by_id[plan[position]]}
        is_renamed = len(same) < len(positions) == len(its_items)
        pairs.update(dict(zip(positions, its_items)) if is_renamed else same)
    return pairs


def _without_parameters(nodeid: str) -> str:
    file, _, name = nodeid.partition("::")
    return f"{file}::{name.partition('[')[0]}"


class Resumption:
    """The terminal is silent up to the test that crashed, since it has shown all that comes before."""

    def __init__(self, config: Any, history: History, recorder: Recorder) -> None:
        self._config, self._history, self._recorder = config, history, recorder
        self._silence = contextlib.ExitStack()
        self._has_replayed = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None, Any, None]:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            self._silence.callback(_start_a_line, terminal, terminal._tw._file)
            terminal._tw._file = io.StringIO()
        self._config.option.continue_on_collection_errors = True
        yield
        for plugin in self._config.pluginmanager.get_plugins():
            if plugin is terminal or type(plugin).__name__ == "LogXML":
                _turn_back(plugin, time.time() - (self._history.began or 0))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        plan = self._history.plan or []
        items, begun = matched(plan, session.items), {test.position for test in self._history.tests}
        remaining = [position for position in range(len(plan)) if position not in begun]
        to_run = {position: items[position] for position in remaining if position in items}
        self._recorder.expect(to_run.items())
        session.items[:] = to_run.values()
        session.testscollected = len(plan)
        self._replay([_gone(plan[position]) for position in remaining if position not in items])
        # pytest's own loop looks at these only after a test.
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self._silence.close()

    def finish(self) -> None:
        """Ctrl-C or an error may have ended the session before its loop."""
        if not self._has_replayed:
            self._replay([])

    def _replay(self, gone: list[Test]) -> None:
        config, hook = self._config, self._config.hook
        self._has_replayed = True
        with self._silence:
            for count, test in enumerate([*self._history.tests, *gone], 1):
                if count == len(self._history.tests):
                    self._silence.close()
                hook.pytest_runtest_logstart(nodeid=test.nodeid, location=test.location)
                earlier = [hook.pytest_report_from_serializable(config=config, data=data) for data in test.reports]
                for report in [*earlier, *failures.of_test(test)]:
                    hook.pytest_runtest_logreport(report=report)
                hook.pytest_runtest_logfinish(nodeid=test.nodeid, location=test.location)
            for nodeid, text, kind, file, line in self._history.warnings:
                message = warnings.WarningMessage(text, type(kind, (Warning,), {}), file, line)
                facts = {"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
                hook.pytest_warning_recorded.call_historic(kwargs=facts)


def _gone(nodeid: str) -> Test:
    file, _, name = nodeid.partition("::")
    test = Test(None, nodeid, (file, None, name), 0)
    test.death = _GONE
    return test


def _start_a_line(terminal: Any, screen: Any) -> None:
    terminal._tw.line()
    terminal.currentfspath = None
    terminal._tw._file = screen


def _turn_back(plugin: Any, seconds: float) -> None:
    for name in vars(plugin).keys() & _CLOCKS:
        start = getattr(plugin, name)
        if isinstance(start, float):
            setattr(plugin, name, start - seconds)
        else:
            vars(start).update({clock: reading - seconds for clock, reading in vars(start).items()})

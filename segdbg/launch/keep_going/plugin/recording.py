"""The hooks of a process that collects and runs tests: a plain pytest, or a worker of xdist's."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from . import failures
from .journal import Death, Journal


class Recorder:
    def __init__(self, config: Any, journal: Journal, *, keeps_reports: bool) -> None:
        self._config, self._journal, self._keeps_reports = config, journal, keeps_reports
        self._positions: dict[int, list[int]] = {}
        self._is_in_test = False

    def expect(self, items: Iterable[tuple[int, Any]]) -> None:
        """Each item with its place in the session's plan, where a plugin may have put it more than once."""
        for position, item in items:
            self._positions.setdefault(id(item), []).append(position)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        self._journal.note("collector", collector.nodeid)
        yield
        self._journal.note("collected")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        _save_coverage()
        positions = self._positions.get(id(item))
        position = None if not positions else positions.pop(0) if len(positions) > 1 else positions[0]
        self._journal.note("test", position, item.nodeid, item.location)
        self._is_in_test = True
        yield
        self._is_in_test = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        self._journal.note("phase", "setup")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._journal.note("phase", "call")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        self._journal.note("phase", "teardown")
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        """Last, since a test whose subtest has failed is only marked as failed on its way to the terminal."""
        if not self._is_in_test:
            return
        phase = report.when if type(report).__name__ == "TestReport" else None  # a subtest's ends no phase
        if not self._keeps_reports:
            self._journal.note("report", phase, None)
            return
        try:
            data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
            self._journal.note("report", phase, data)
        except Exception:  # a plugin has put something odd into it, which must not end a healthy run
            bare = {name: getattr(report, name) for name in ("nodeid", "location", "outcome", "when", "duration")}
            longrepr = report.longrepr if isinstance(report.longrepr, tuple) else report.longreprtext or None
            kinds = dict.fromkeys(("$report_type", "_report_type"), "TestReport")
            self._journal.note("report", phase, {**bare, **kinds, "keywords": {}, "longrepr": longrepr})

    @pytest.hookimpl(optionalhook=True)
    def pytest_warning_recorded(self, warning_message: Any, nodeid: str) -> None:
        if self._is_in_test and self._keeps_reports:
            about = warning_message
            self._journal.note("warning", nodeid, about.message, about.category.__name__, about.filename, about.lineno)


class CrashedCollectors:
    """They fail at once, as files do whose import raises."""

    def __init__(self, deaths: dict[str, Death]) -> None:
        self._deaths, self._failed = deaths, 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        death = self._deaths.get(collector.nodeid)
        return death and failures.of_collector(collector.nodeid, death)

    def pytest_collectreport(self, report: Any) -> None:
        self._failed += report.failed and report.nodeid in self._deaths

    def pytest_collection_finish(self, session: Any) -> None:
        """Any other error in collection stops the session, as it always does."""
        if session.testsfailed == self._failed:
            session.config.option.continue_on_collection_errors = True


def _save_coverage() -> None:
    """coverage.py keeps its data in memory. Its own `save` is slow, and warns of what is not imported yet."""

    def forget_saved() -> None:
        """Older releases forget everything after a flush, even what other threads have run meanwhile."""
        for lines, saved in measured:
            lines -= saved

    if "coverage" in sys.modules:
        with contextlib.suppress(Exception):  # it is not measuring, or is another release
            collector = sys.modules["coverage"].Coverage.current()._collector
            measured = [(lines, lines.copy()) for lines in list(collector.data.values()) if lines]
            collector._clear_data = forget_saved
            try:
                if measured:
                    collector.flush_data()
            finally:
                del collector._clear_data

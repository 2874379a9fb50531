"""The hooks of xdist's controller. xdist replaces a dead worker itself; these say what happened, and lose no test."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from . import failures
from .deaths import note_end, worker_journal
from .journal import Death, History

_LOAD_PLUGIN = """
import importlib, os, sys
sys.path.insert(0, {folder!r})
importlib.import_module({package!r} + ".entry")
sys.path.remove({folder!r})
sys.modules[{package!r} + ".hooks"].become_worker({session!r}, {collectors!r}, {fixtures!r})
channel.send(os.getpid())
"""


class Workers:
    def __init__(self, config: Any, folder: str, session: str) -> None:
        self._config, self._folder, self._session = config, folder, session
        self._journals: dict[Any, str] = {}
        """By gateway."""
        self._told_to_skip: dict[Any, set[str]] = {}
        self._reported_collectors: set[str] = set()
        self._crashed_collectors: dict[str, Death] = {}
        self._crashes_by_collector: Counter[str] = Counter()
        self._crashed_fixtures: dict[str, list[str]] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        if gateway.spec.popen and not gateway.spec.via:
            # After one crash it is tried again: xdist runs nothing if another worker has collected more tests.
            skip = {nodeid for nodeid, crashes in self._crashes_by_collector.items() if crashes > 1}
            code = _LOAD_PLUGIN.format(
                folder=self._folder,
                package=__package__,
                session=self._session,
                collectors={nodeid: tuple(self._crashed_collectors[nodeid]) for nodeid in skip},
                fixtures=self._crashed_fixtures,
            )
            self._told_to_skip[gateway] = skip
            channel = gateway.remote_exec(code)
            self._journals[gateway] = worker_journal(self._session, channel.receive())
            channel.waitclose()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        journal = self._journals.get(node.gateway)
        if not (error and journal) or hasattr(node, "workeroutput"):
            return
        controller = self._config.pluginmanager.get_plugin("dsession")
        can_go_on = note_end(journal, _status_of(node.gateway))
        history = History(journal)
        if not history.deaths:
            return
        # It was told to skip that collector and died there all the same, as each replacement would.
        is_stuck = bool(self._told_to_skip[node.gateway] & history.crashed_collectors.keys())
        self._crashes_by_collector.update(history.crashed_collectors.keys())
        for fixture, headlines in history.crashed_fixtures.items():
            self._crashed_fixtures.setdefault(fixture, []).extend(headlines)
        # Workers that collect different reports are taken to have collected different tests.
        self._crashed_collectors = {**history.crashed_collectors, **self._crashed_collectors}
        if (
            can_go_on
            and not is_stuck
            and self._config.option.maxworkerrestart is None
            and controller._max_worker_restart is not None
        ):
            controller._max_worker_restart += 1
        test = history.test
        for report in failures.of_test(test) if test else ():
            report.node = node
            self._config.hook.pytest_runtest_logreport(report=report)
            controller._handlefailures(report)
        _hand_on(controller, node, test.nodeid if test else None)

    def pytest_collectreport(self, report: Any) -> None:
        self._reported_collectors.add(report.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        """A crash in collection is reported by a worker that skips it, and there may have been none."""
        yield
        for nodeid, death in self._crashed_collectors.items():
            if nodeid not in self._reported_collectors:
                self._config.hook.pytest_collectreport(report=failures.of_collector(nodeid, death))

    def pytest_unconfigure(self) -> None:
        """xdist does not look at how a worker that has finished exits."""
        for gateway, journal in self._journals.items():
            note_end(journal, _status_of(gateway), was_asked_for=True)


def _status_of(gateway: Any) -> int | None:
    with contextlib.suppress(Exception):
        status: int = gateway._io.popen.wait(5)
        return status if status >= 0 else 128 - status
    return None


def _hand_on(controller: Any, node: Any, last: str | None) -> None:
    """xdist is about to blame the worker's first unfinished test, which may be one that it never began."""
    scheduler = controller.sched
    by_scope = getattr(scheduler, "assigned_work", None)

    def handle_crashitem(nodeid: str, worker: Any) -> None:
        if worker is not node:
            type(controller).handle_crashitem(controller, nodeid, worker)
        elif by_scope is None and nodeid != last:
            try:
                scheduler.mark_test_pending(nodeid)
            except (AttributeError, NotImplementedError):
                type(controller).handle_crashitem(controller, nodeid, worker)

    controller.handle_crashitem = handle_crashitem
    if by_scope is not None:  # --dist loadscope, loadfile or loadgroup, which would run the crashed test again
        for scope, is_done in list(by_scope.get(node, {}).items()):
            if last in is_done:
                is_done[last] = True
            if all(is_done.values()):
                del by_scope[node][scope]
        scheduler._reschedule = lambda worker: _top_up(scheduler, worker)


def _top_up(scheduler: Any, worker: Any) -> None:
    """Before xdist 3.9, a replacement got work while it still collected, or one test, which it waits with for ever."""
    if worker in scheduler.registered_collections:
        for _ in range(2):
            type(scheduler)._reschedule(scheduler, worker)

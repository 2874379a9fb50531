"""Opens the journal, and registers the hooks that this process needs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from typing import Any

import pytest

from . import keeper, variables
from .deaths import can_be_rewritten, verdict_file, worker_journal
from .fixtures import SharedFixtures
from .journal import RESTARTED_BY_SEGDBG, SESSION, TO_RESUME, Death, History, Journal
from .recording import CrashedCollectors, Recorder
from .resuming import Resumption, keep_options
from .workers import Workers

_FOLDER = os.path.dirname(os.path.dirname(__file__))
_as_worker: tuple[str, dict[str, Any], dict[str, list[str]]] | None = None
_has_begun = False
_process: Process | None = None


def become_worker(session: str, crashed_collectors: dict[str, Any], crashed_fixtures: dict[str, list[str]]) -> None:
    global _as_worker
    _as_worker = session, crashed_collectors, crashed_fixtures
    variables.name_plugin(os.environ)


def pytest_addoption(pluginmanager: Any) -> None:
    """The earliest hook: the other plugins have not been imported yet, and have started no threads."""
    global _has_begun, _process
    if _has_begun:
        return
    _has_begun = True
    path = os.path.join(_FOLDER, f"{SESSION}{os.urandom(6).hex()}")
    if _as_worker:
        path = worker_journal(_as_worker[0], os.getpid())
    elif os.path.exists(os.path.join(_FOLDER, RESTARTED_BY_SEGDBG)):
        with contextlib.suppress(FileNotFoundError):
            path = os.readlink(os.path.join(_FOLDER, TO_RESUME))
            os.remove(os.path.join(_FOLDER, TO_RESUME))
    elif keeper.can_fork():
        keeper.fork_sessions(path)
    with contextlib.suppress(OSError):  # a sandbox may let it read the folder, but not write there
        _process = Process(path, pluginmanager.get_plugin("pytestconfig"))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    global _process
    variables.hide(_FOLDER)
    if _process:
        _process.join(early_config)
        _process = None  # a pytest that a test runs in this process is not this session
    yield


class Process:
    def __init__(self, path: str, config: Any) -> None:
        self._history, self._journal = History(path), Journal(path)
        self._resumption: Resumption | None = None
        with contextlib.suppress(FileNotFoundError):  # an earlier process had this id
            os.remove(verdict_file(_FOLDER, os.getpid()))
        self._journal.note("process", os.getpid())
        if xml := getattr(getattr(config, "known_args_namespace", None), "xmlpath", None):
            self._journal.note("xml", os.path.abspath(os.path.expanduser(os.path.expandvars(xml))))

    def join(self, config: Any) -> None:
        self._config, options = config, config.known_args_namespace
        self._recorder = Recorder(config, self._journal, keeps_reports=not _as_worker)
        if self._history.processes or _as_worker:
            options.cov_append = True  # or pytest-cov would erase what the other processes have saved
        config.pluginmanager.register(self)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        if self._history.processes:
            keep_options(config.option, self._history)
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        """Those that are registered last are called first."""
        history, register = self._history, config.pluginmanager.register
        crashed = _as_worker[1] if _as_worker else history.crashed_collectors
        register(self._recorder)
        register(SharedFixtures(self._journal, _as_worker[2] if _as_worker else history.crashed_fixtures))
        if crashed:
            register(CrashedCollectors({nodeid: Death(*death) for nodeid, death in crashed.items()}))
        if history.plan is not None:
            self._resumption = Resumption(config, history, self._recorder)
            register(self._resumption)
        if not _as_worker:
            register(Workers(config, _FOLDER, self._journal.path))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        options = vars(self._config.option)
        seeds = {name: seed for name, seed in options.items() if name.endswith("_seed") and type(seed) in (int, str)}
        self._journal.note("seeds", seeds)
        if xml := self._xml_writer():
            self._journal.note("xml", xml.logfile)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        has_items = hasattr(session, "items")  # an older xdist's controller has none
        if has_items and self._history.plan is None and not _as_worker:
            self._journal.note("plan", [item.nodeid for item in session.items])
            self._recorder.expect(enumerate(session.items))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        """The XML is written first as well as in its turn, in case the session's last hooks crash."""
        if self._resumption:
            self._resumption.finish()
        if (xml := self._xml_writer()) and can_be_rewritten(xml.logfile):
            with contextlib.suppress(Exception):  # pytest will say why
                xml.pytest_sessionfinish()
        self._journal.note("is_ending", True)
        yield

    def _xml_writer(self) -> Any:
        return next(
            (each for each in self._config.pluginmanager.get_plugins() if type(each).__name__ == "LogXML"), None
        )

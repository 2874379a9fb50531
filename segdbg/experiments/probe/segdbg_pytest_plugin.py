"""A pytest plugin that notes the tests that each process runs, and can run chosen ones only, in one process."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

_probe = sys.modules["sitecustomize"]
_CHOSEN = _probe.ASKED["tests"]


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Generator[None, None, None]:
    if _CHOSEN is not None and hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    yield


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):
        given = config.invocation_params
        arguments = [str(argument) for argument in given.args]
        in_order = ["-n0"] if config.getoption("dist", "no") != "no" else []
        in_order += ["-p", "no:randomly"] if config.pluginmanager.hasplugin("randomly") else []
        _probe.note("pytest", sys.executable, arguments, list(map(str, config.args)), in_order)


def _file_of(item: Any) -> str:
    """`path` came with pytest 7, and `fspath` goes with `-p no:legacypath`."""
    return str(getattr(item, "path", None) or item.fspath)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[Any]) -> Generator[None, None, None]:
    yield
    by_id = {item.nodeid: item for item in items}
    _probe.note("collected", {name: _file_of(item) for name, item in by_id.items()})
    if _CHOSEN is not None:
        items[:] = [by_id[name] for name in _CHOSEN if name in by_id]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    _probe.note("test", os.getpid(), item.nodeid)

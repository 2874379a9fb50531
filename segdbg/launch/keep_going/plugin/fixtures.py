"""A shared fixture that keeps crashing fails its other tests at once, as one that raises does.

Otherwise each of a thousand tests would cost a crash, a report and a new process.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .journal import Journal

_TRIES = 2
"""The first crash may be an earlier test's doing, so a new process tries again."""
_SHARED_SCOPES = ("session", "package", "module", "class")


class SharedFixtures:
    def __init__(self, journal: Journal, crashed: dict[str, list[str]]) -> None:
        self._journal, self._crashed = journal, crashed

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        def fail(*_: object, **__: object) -> None:
            name, last = fixturedef.argname, self._crashed[key][-1]
            pytest.fail(f"not run: fixture {name!r} crashed for earlier tests: {last}", pytrace=False)

        if not (key := _identity(fixturedef, request)):
            yield
            return
        function = fixturedef.func
        if len(self._crashed.get(key, ())) >= _TRIES:
            fixturedef.func = fail
        self._journal.note("fixture", key)
        yield
        self._journal.note("fixture_ended")
        fixturedef.func = function


def _identity(fixturedef: Any, request: Any) -> str:
    """Equal wherever pytest would share the value. Empty if it is not shared, or another process could not tell."""
    if fixturedef.scope not in _SHARED_SCOPES:
        return ""
    scopes = _SHARED_SCOPES[: _SHARED_SCOPES.index(fixturedef.scope) + 1]
    try:
        test = request._pyfuncitem
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        may_use = [found[-1] for found in test._fixtureinfo.name2fixturedefs.values() if found[-1].scope in scopes]
        inputs = [(each.argname, each.baseid, parameters.get(each.argname)) for each in (fixturedef, *may_use)]
    except (AttributeError, IndexError):  # a plugin's own kind of test
        return ""
    is_plain = all(type(value) in (str, int, float, bool, type(None)) for *_, value in inputs)
    return repr((request.node.nodeid, inputs)) if is_plain else ""

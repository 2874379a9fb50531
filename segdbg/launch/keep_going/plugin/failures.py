"""A death, in the reports that pytest and its plugins understand."""

from __future__ import annotations

from typing import Any

from _pytest.reports import CollectReport, TestReport

from .journal import Death, Test

_PHASES = ("setup", "call", "teardown")


class _Crash:
    """A `longrepr`. The short summary and the XML's `message` are taken from its `reprcrash`."""

    def __init__(self, death: Death, path: str, line: int | None) -> None:
        self.reprcrash = _Headline(death.headline, path, line)
        self._text = death.text if death.text.startswith(death.headline) else f"{death.headline}\n\n{death.text}"

    def __str__(self) -> str:
        return self._text

    def toterminal(self, writer: Any) -> None:
        writer.line(self._text)


class _Headline:
    def __init__(self, message: str, path: str, line: int | None) -> None:
        self.message, self.path, self.lineno = message, path, (line or 0) + 1

    def __str__(self) -> str:
        return f"{self.path}:{self.lineno}: {self.message}"


def of_collector(nodeid: str, death: Death) -> Any:
    crash: Any = _Crash(death, nodeid, None)
    return CollectReport(nodeid, "failed", crash, [])


def of_test(test: Test) -> list[Any]:
    """The reports that the test still lacks. Plugins expect a setup and a teardown of every test."""

    def report(phase: Any, crash: Any = None) -> Any:
        duration = test.phase_ended - test.phase_began if crash else 0
        outcome: Any = "failed" if crash else "passed"
        return TestReport(test.nodeid, test.location, {}, outcome, crash, phase, duration=duration)

    if not test.death:
        return []
    # A crash just after a phase's report belongs to the next phase.
    later = _PHASES[_PHASES.index(test.phase) :]
    phase = next((phase for phase in later if phase not in test.reported), "teardown")
    before = [report("setup")] if phase != "setup" and "setup" not in test.reported else []
    after = [report("teardown")] if phase != "teardown" else []
    return [*before, report(phase, _Crash(test.death, *test.location[:2])), *after]

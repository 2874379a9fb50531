"""The facts together with what was concluded from them."""

from msgspec import Struct

from segdbg.model.causes import Confidence
from segdbg.model.facts import Facts, Hex, Thread
from segdbg.model.investigation import Investigation

INSTRUCTION_WAS = "the instruction was "
"""How a finding's evidence quotes it."""
INVALID_INPUT = "invalid-input"
"""The id of a finding that only `investigate` makes."""


class PythonLocation(Struct, frozen=True, kw_only=True):
    file: str | None = None
    line: int | None = None
    function: str | None = None
    source: str | None = None
    tid: int | None = None
    """The thread that it is on, which need not be the one that crashed."""


class Culprit(Struct, frozen=True, kw_only=True):
    """Where it crashed, which is not always who is at fault."""

    function: str | None = None
    module: str | None = None
    offset: Hex | None = None
    package: str | None = None
    version: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    id: str
    confidence: str
    """`certain`, `likely` or `possible`."""
    summary: str
    evidence: list[str] = []
    advice: str | None = None

    @property
    def level(self) -> Confidence | None:
        """None for a confidence that only a newer segdbg knows."""
        return next((level for level in Confidence if str(level) == self.confidence), None)


class Report(Facts, frozen=True, kw_only=True):
    python_location: PythonLocation | None = None
    culprit: Culprit | None = None
    findings: list[Finding] = []
    """Best first."""
    signature: str | None = None
    investigation: Investigation | None = None

    @property
    def located_thread(self) -> Thread | None:
        """The one that `python_location` is on."""
        place = self.python_location
        return next((thread for thread in self.threads if place and thread.tid == place.tid), None)

    @property
    def has_answer(self) -> bool:
        """Whether `investigate` has shown what to correct, so that the lack of a cure is no failure."""
        is_loss_found = bool(self.memory_error and self.memory_error.dropped)
        return is_loss_found or any(finding.id == INVALID_INPUT for finding in self.findings)


class Group(Struct):
    """The reports with one signature."""

    first: Report
    """The earliest, without its threads. An idle one only if all are."""
    reports: list[str] = []
    count: int = 0
    """With the repeats that have no report of their own."""
    ranks: set[int] = set()
    hosts: set[str] = set()
    versions: dict[str, set[str]] = {}
    """Of the culprit's package, by its name."""
    python_versions: set[str] = set()
    locations: dict[tuple[str | None, int | None], PythonLocation] = {}
    """Each Python line, by its function and number: the file's path may differ between machines."""
    last_time: str | None = None
    is_idle: bool = True
    """Whether all are of processes that were only looked at, and in which nothing was found."""
    counts_earlier: bool = False
    """Whether `count` may include repeats from before the time that was asked for."""

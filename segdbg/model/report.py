"""The facts together with what was concluded from them."""

from msgspec import Struct

from segdbg.model.facts import Facts
from segdbg.model.values import Hex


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


class Report(Facts, frozen=True, kw_only=True):
    python_location: PythonLocation | None = None
    culprit: Culprit | None = None
    findings: list[Finding] = []
    """Best first."""
    signature: str | None = None

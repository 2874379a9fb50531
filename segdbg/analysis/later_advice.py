"""Advice for a reader who cannot use `investigate`: it has been run already, or they have a bundle and not the job."""

from msgspec.structs import replace

from segdbg.model.causes import Cause
from segdbg.model.report import Finding

_WATCH_THE_COUNT = "Watch sys.getrefcount of the object around calls into extensions: one of them leaves it too low."


def without_investigate(finding: Finding) -> Finding:
    suggests_it = finding.id == Cause.REFERENCE_COUNT.id and "`segdbg investigate" in (finding.advice or "")
    return replace(finding, advice=_WATCH_THE_COUNT) if suggests_it else finding

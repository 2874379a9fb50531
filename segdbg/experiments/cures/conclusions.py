"""What the cures tell of the cause, and of who is at fault."""

from msgspec.structs import replace

from segdbg.frames.libraries import ONE_THREAD_ONLY, belongs_to, is_python_library
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.investigation import TAKING_TURNS, Cure, Investigation
from segdbg.model.report import Finding, Report
from segdbg.render import places


def with_findings(report: Report, investigation: Investigation, shown: list[Finding]) -> Report:
    """`shown` are what the steps have found. They take the place of the report's own of the same id."""
    turns = next((cure for cure in investigation.cures if cure.kind == "code" and cure.name in TAKING_TURNS), None)
    old = next((each for each in report.findings if each.id == Cause.CONCURRENT_ENTRY.id), None)
    if turns and report.kind == "crash" and not (old and old.level in (LIKELY, CERTAIN)):
        module = report.culprit and report.culprit.module
        where = places.shown_name(module) if module and not is_python_library(module) else "this code"
        race = Finding(
            id=Cause.CONCURRENT_ENTRY.id,
            confidence=str(LIKELY),
            summary=f"threads that are in {where} at once harm each other",
            evidence=[f"no run crashed with {turns.change}", *(old.evidence if old else ())],
            advice=old.advice if old else None,
        )
        shown = [*shown, race]
    ids = {finding.id for finding in shown}
    return replace(report, findings=[*shown, *(each for each in report.findings if each.id not in ids)])


def with_blame(cures: list[Cure], crash: Report) -> list[Cure]:
    """A patch to the user's code does not show that the bug is theirs."""
    culprit, other = crash.culprit, next((cure for cure in cures if cure.kind in ("version", "python")), None)
    if other:
        blame = f"It is a way round a bug that is not there with {other.change}"
    elif crash.kind == "hang" or not culprit or belongs_to(culprit.module, ONE_THREAD_ONLY):
        return cures
    elif (name := culprit.package or (is_python_library(culprit.module) and "Python")) and _is_others(crash):
        blame = f"Unless the manual of {name} forbids what the job did, this is a way round its bug"
    else:
        return cures
    return [
        replace(cure, note=". ".join(filter(None, [cure.note, blame]))) if cure.kind == "code" else cure
        for cure in cures
    ]


def _is_others(crash: Report) -> bool:
    """Whether the code that crashed is neither the user's own nor a system library that only did as it was told."""
    module = crash.module_at(crash.culprit.module if crash.culprit else None)
    return bool(
        module and (is_python_library(module.path) or (module.installer in ("pip", "conda") and not module.editable))
    )

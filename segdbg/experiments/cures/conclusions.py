"""What the cures tell of the cause, and of who is at fault."""

from msgspec.structs import replace

from segdbg.analysis.later_advice import without_investigate
from segdbg.experiments import patches
from segdbg.frames.libraries import ONE_THREAD_ONLY, belongs_to, is_python_library, library_name
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.investigation import Cure, Investigation
from segdbg.model.report import Finding, Report

_POINTS_TO = {
    patches.ONE_AT_A_TIME: Cause.CONCURRENT_ENTRY,
    patches.ONE_WORKER: Cause.CONCURRENT_ENTRY,
    patches.WAIT_AT_EXIT: Cause.DURING_SHUTDOWN,
    patches.COLLECT_IN_MAIN: Cause.DURING_GC,
}


def with_findings(report: Report, investigation: Investigation, shown: list[Finding]) -> Report:
    """What the steps have `shown` comes first, and then the finding that a cure bears out."""
    findings = {each.id: each for each in report.findings}
    cure = next((each for each in investigation.cures if each.kind == "code" and each.name in _POINTS_TO), None)
    cause = _POINTS_TO[cure.name or ""] if cure and report.kind == "crash" else None
    borne_out = findings.get(cause.id) if cause else None
    if cure and cause is Cause.CONCURRENT_ENTRY and not (borne_out and borne_out.level in (LIKELY, CERTAIN)):
        borne_out = _race(report, cure, borne_out)
    if (lost := findings.get(Cause.REFERENCE_COUNT.id)) and (told := without_investigate(lost)) is not lost:
        shown = [*shown, told]
    first = {each.id: each for each in [*shown, *filter(None, [borne_out])]}
    return replace(report, findings=[*first.values(), *(each for each in report.findings if each.id not in first)])


def _race(report: Report, cure: Cure, suspected: Finding | None) -> Finding:
    """It is not certain, since taking turns also changes the timing of everything else."""
    module = report.culprit.module if report.culprit else None
    where = (
        (report.package_at(module) or library_name(module)) if module and not is_python_library(module) else "this code"
    )
    return Finding(
        id=Cause.CONCURRENT_ENTRY.id,
        confidence=str(LIKELY),
        summary=f"two threads must not be in {where} at once",
        evidence=[f"no run crashed with {cure.change}", *(suspected.evidence if suspected else ())],
        advice="Let one thread in at a time, wherever else the job calls it too.",
    )


def with_blame(cures: list[Cure], crash: Report) -> list[Cure]:
    """A patch to the user's code does not show that the bug is theirs."""
    culprit = crash.culprit
    other = next((cure for cure in cures if cure.kind in ("version", "python") and not cure.note), None)
    if other:
        blame = f"It is likely a way round a bug, since the job also ends well with {other.change}"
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

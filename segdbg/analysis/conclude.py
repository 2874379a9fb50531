"""Runs every rule and every other step of the analysis over the facts, and makes the report."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import structs

import segdbg.analysis.rules  # noqa: F401 (it fills RULES)
from segdbg import debug_log
from segdbg.analysis.culprit import find_culprit
from segdbg.analysis.diagnosis import RULES, Diagnosis
from segdbg.analysis.location import find_python_location
from segdbg.analysis.signature import find_signature
from segdbg.analysis.told_causes import told_causes
from segdbg.model.causes import LIKELY, Cause, Trait
from segdbg.model.facts import GUESSED_STACK, Facts, Gap
from segdbg.model.printable import storable
from segdbg.model.report import Finding, Report

T = TypeVar("T")

_GAP_PREFIX = "analysis: "


def analyse(facts: Facts) -> Report:
    """Draw every conclusion afresh. `facts` may be a report, whose old conclusions are dropped."""
    gaps = [gap for gap in facts.gaps if not gap.what.startswith(_GAP_PREFIX)]

    def attempt(name: str, step: Callable[[Facts], T]) -> T | None:
        try:
            return step(facts)
        except Exception as error:  # one failed conclusion must not cost the report
            debug_log.note_failure(_GAP_PREFIX + name)
            why = storable(f"{type(error).__name__}: {error}")
            gaps.append(Gap(what=_GAP_PREFIX + name, why=why, remedy="this is a bug in segdbg: please report it"))
            return None

    tried = {cause: attempt(RULES[cause].__name__.replace("_", " "), RULES[cause]) for cause in Cause}
    tried |= attempt("told causes", partial(told_causes, tried=tried)) or {}
    found = _with_one_fault({cause: diagnosis for cause, diagnosis in tried.items() if diagnosis})
    if Cause.REFERENCE_COUNT in found and found[Cause.REFERENCE_COUNT].leads:
        found = _after_a_lost_reference(found, was_caught=facts.caught_misuse is not None)
    if any(gap.what == GUESSED_STACK for gap in gaps):
        found = {cause: each._replace(confidence=min(each.confidence, LIKELY)) for cause, each in found.items()}
    confident = {cause for cause in found if found[cause].confidence >= LIKELY}
    findings = _findings(found, is_explained=any(Trait.EXPLAINS in cause.traits for cause in confident))
    location = attempt("Python location", find_python_location)
    culprit = attempt("culprit", find_culprit)
    signature = attempt("signature", partial(find_signature, causes=confident))
    fields = structs.asdict(facts)
    fields.update(gaps=gaps, python_location=location, culprit=culprit, findings=findings, signature=signature)
    return Report(**fields)


def _with_one_fault(found: dict[Cause, Diagnosis]) -> dict[Cause, Diagnosis]:
    """Keep only the first confident account of the fault, or all the possible ones if none is confident."""
    faults = [cause for cause in found if Trait.FAULT in cause.traits]
    kept = [cause for cause in faults if found[cause].confidence >= LIKELY][:1] or faults
    return {cause: found[cause] for cause in found if cause in kept or cause not in faults}


def _after_a_lost_reference(found: dict[Cause, Diagnosis], *, was_caught: bool) -> dict[Cause, Diagnosis]:
    """Where and when it crashed is chance, and gives no advice. Under the guard, the fault is the guard's doing."""
    kept = {cause: each for cause, each in found.items() if not (was_caught and Trait.FAULT in cause.traits)}
    return {cause: each if each.leads else each._replace(advice=None) for cause, each in kept.items()}


def _findings(found: dict[Cause, Diagnosis], *, is_explained: bool) -> list[Finding]:
    """The most specific first, then the surest. No advice is given twice, and none for an explained bad pointer."""
    findings: list[Finding] = []
    is_vague = any(Trait.SYMPTOM in cause.traits or cause is Cause.HEAP_CORRUPTION for cause in found)

    def is_specific(cause: Cause) -> bool:
        """Whether it says why a pointer was bad, where the fault says only that it was."""
        says_why = Trait.EXPLAINS in cause.traits and Trait.FOUND_LATE not in cause.traits
        return is_vague and (found[cause].advises_first or (says_why and found[cause].confidence >= LIKELY))

    def is_aside(cause: Cause) -> bool:
        """Whether it only says when it happened, and has nothing to advise."""
        return cause in (Cause.DURING_GC, Cause.DURING_IMPORT) and found[cause].advice is None

    is_led_by_why = is_explained and any(map(is_specific, found))
    is_led = any(diagnosis.leads for diagnosis in found.values())
    for cause in sorted(
        found,
        key=lambda cause: (not found[cause].leads, not is_specific(cause), is_aside(cause), -found[cause].confidence),
    ):
        confidence, summary, evidence, advice, leads, _ = found[cause]
        if is_led and not leads and Trait.FAULT in cause.traits:
            advice = None
        if (is_explained and Trait.SYMPTOM in cause.traits) or (is_led_by_why and cause is Cause.DURING_IMPORT):
            advice = None
        if advice and is_vague and Trait.FAULT in cause.traits and Cause.CONCURRENT_ENTRY in found:
            advice = f"Try it with one thread first. {advice}"
        if any(each.advice == advice for each in findings):
            advice = None
        findings.append(
            Finding(id=cause.id, confidence=str(confidence), summary=summary, evidence=list(evidence), advice=advice)
        )
    return findings

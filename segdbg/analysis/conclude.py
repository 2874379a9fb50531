"""Facts in, report out."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import structs

from segdbg.analysis.culprit import find_culprit
from segdbg.analysis.location import find_python_location
from segdbg.analysis.rules import CIRCUMSTANCES, FAULTS, Rule
from segdbg.analysis.signature import find_signature
from segdbg.model.facts import Facts, Gap
from segdbg.model.printable import storable
from segdbg.model.report import Finding, Report

T = TypeVar("T")

_GAP_PREFIX = "analysis: "
_SYMPTOMS = {"null-dereference", "wild-address"}
_EXPLANATIONS = {"missing-gil", "toolkit-mismatch", "preloaded-library", "duplicate-runtime", "after-fork", "during-gc"}
_RANK = {"certain": 0, "likely": 1, "possible": 2}


def analyse(facts: Facts) -> Report:
    """Draw every conclusion afresh. `facts` may be a report, whose old conclusions are dropped."""
    gaps = [gap for gap in facts.gaps if not gap.what.startswith(_GAP_PREFIX)]

    def attempt(name: str, step: Callable[[Facts], T]) -> T | None:
        try:
            return step(facts)
        except Exception as error:  # one failed conclusion must not cost the report
            why = storable(f"{type(error).__name__}: {error}")
            gaps.append(Gap(what=_GAP_PREFIX + name, why=why, remedy="this is a bug in segdbg: please report it"))
            return None

    def apply(rules: tuple[Rule, ...]) -> list[Finding]:
        return [finding for rule in rules if (finding := attempt(rule.__name__.replace("_", " "), rule))]

    findings = _without_general_advice(_one_fault(apply(FAULTS)) + apply(CIRCUMSTANCES))
    findings.sort(key=lambda finding: _RANK[finding.confidence])
    findings = _without_repeated_advice(findings)
    location = attempt("Python location", find_python_location)
    culprit = attempt("culprit", find_culprit)
    signature = attempt("signature", partial(find_signature, findings=findings))
    fields = structs.asdict(facts)
    fields.update(gaps=gaps, python_location=location, culprit=culprit, findings=findings, signature=signature)
    return Report(**fields)


def _one_fault(faults: list[Finding]) -> list[Finding]:
    """The first confident account of the fault stands alone: the rules go from the specific to the general."""
    return [finding for finding in faults if finding.confidence != "possible"][:1] or faults


def _without_general_advice(findings: list[Finding]) -> list[Finding]:
    """Once a bad pointer is explained, the usual advice for one only distracts."""
    if not any(finding.id in _EXPLANATIONS and finding.confidence != "possible" for finding in findings):
        return findings
    return [structs.replace(finding, advice=None) if finding.id in _SYMPTOMS else finding for finding in findings]


def _without_repeated_advice(findings: list[Finding]) -> list[Finding]:
    advice = [finding.advice for finding in findings]
    return [
        structs.replace(finding, advice=None) if finding.advice in advice[:index] else finding
        for index, finding in enumerate(findings)
    ]

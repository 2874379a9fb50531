"""What a rule returns, and how it says which finding it makes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from segdbg.model.causes import Cause, Confidence
from segdbg.model.facts import Facts


class Diagnosis(NamedTuple):
    confidence: Confidence
    summary: str
    evidence: Sequence[str] = ()
    advice: str | None = None
    leads: bool = False
    """Whether the fault is only how this made the process end. It then comes first, and the fault gives no advice."""
    advises_first: bool = False
    """Whether its remedy is worth trying before the fault's, even if it is only possible."""


Rule = Callable[[Facts], Diagnosis | None]
RULES: dict[Cause, Rule] = {}


def finds(cause: Cause) -> Callable[[Rule], Rule]:
    """Make the decorated function the rule for `cause`."""

    def register(rule: Rule) -> Rule:
        assert cause not in RULES, f"{cause.id} has a rule already"
        RULES[cause] = rule
        return rule

    return register

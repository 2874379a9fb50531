"""One small pure rule per finding."""

from collections.abc import Callable

from segdbg.model.facts import Facts
from segdbg.model.report import Finding

Rule = Callable[[Facts], Finding | None]

FAULTS: tuple[Rule, ...] = ()
CIRCUMSTANCES: tuple[Rule, ...] = ()

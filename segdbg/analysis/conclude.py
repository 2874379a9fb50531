"""Facts in, report out."""

from msgspec import structs

from segdbg.model.facts import Facts
from segdbg.model.report import Report


def analyse(facts: Facts) -> Report:
    """Draw every conclusion afresh. `facts` may be a report, whose old conclusions are dropped."""
    return Report(**{field.name: getattr(facts, field.name) for field in structs.fields(Facts)})

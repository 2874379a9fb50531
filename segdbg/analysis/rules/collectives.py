"""One rank of a distributed job gave up waiting for the others."""

import re

from segdbg.analysis import faults
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts

_TIMED_OUT = re.compile(
    r"(?P<said>Watchdog caught collective operation timeout)"
    r"(?:: Work\w+\(SeqNum=(?P<number>\d+), OpType=(?P<name>\w+))?"
    r"|Timed out waiting \d+ms for (?:recv|send) operation"
)
_LINES_BEFORE = 20
_ADVICE = (
    "Look at the other ranks' logs for one that crashed, is stuck or skipped this call, as under `if rank == 0`. "
    "If one is only slow, raise the timeout of init_process_group."
)


@finds(Cause.COLLECTIVE_TIMEOUT)
def collective_timeout(facts: Facts) -> Diagnosis | None:
    if not faults.ended_itself(facts):
        return None
    words = faults.last_words(facts)
    told = _TIMED_OUT.search(words)
    # The watchdog logs the timeout before it throws, so the output stands in for words that were lost.
    lacks_words = not words or (words.startswith("terminate called") and "what()" not in words)
    found = told or (_TIMED_OUT.search("\n".join(facts.output_tail[-_LINES_BEFORE:])) if lacks_words else None)
    if not found:
        return None
    operation = f"{found['name']} (collective {found['number']})" if found["name"] else "a collective operation"
    summary = f"this rank gave up waiting in {operation}: another rank is late or dead, or the link to it is down"
    return Diagnosis(
        CERTAIN if told else LIKELY, summary, [f"it says: {found['said'] or found[0]}"], _ADVICE, leads=True
    )

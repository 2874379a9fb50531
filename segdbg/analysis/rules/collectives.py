"""The ranks of a distributed job wait in different calls, or one gave up waiting for the others."""

import re

from segdbg.analysis import faults
from segdbg.analysis.comparison import world_size
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames.collective_calls import is_transfer, where_ranks_are
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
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


@finds(Cause.COLLECTIVE_MISMATCH)
def collective_mismatch(facts: Facts) -> Diagnosis | None:
    """A rank that is in no such call may be only slow. So may one that was not seen, as on another host."""
    peers = facts.peers
    if len(peers) < 2 or any(group.moving or not group.call for group in peers):
        return None
    seen, size = sum(len(group.pids) for group in peers), world_size(facts)
    calls = {group.call for group in peers if group.call and not is_transfer(group.call)}
    evidence = ["none of them went on while it was watched"]
    evidence += [f"only {seen:,} of the job's {size:,} ranks were seen"] if size and seen < size else []
    advice = (
        "Every rank must make the same collective calls in the same order. Look for an `if` on the rank, an exception "
        "that one rank caught, or a loop that is shorter on one."
    )
    # A send beside a receive is how one long transfer looks.
    names = " ".join(group.call or "" for group in peers).lower()
    is_one_transfer = not calls and "send" in names and "recv" in names
    confidence = LIKELY if len(calls) > 1 or (seen == size and not is_one_transfer) else POSSIBLE
    return Diagnosis(confidence, where_ranks_are(peers), evidence, advice)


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

"""The ranks of a distributed job wait in different calls or for a late one, or a rank ended because of another."""

import re

from segdbg.analysis import faults
from segdbg.analysis.comparison import world_size
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames.collective_calls import is_transfer, where_ranks_are, who
from segdbg.frames.lost_peers import LOST_PEER, lost_peers_in
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Peers

_TIMED_OUT = re.compile(
    r"(?P<said>Watchdog caught collective operation timeout)"
    r"(?:: Work\w+\(SeqNum=(?P<number>\d+), OpType=(?P<name>\w+))?"
    r"|Timed out waiting \d+ms for (?:recv|send) operation"
)
_LINES_BEFORE = 20
_MOST_RANKS = 1 << 20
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


@finds(Cause.LATE_RANK)
def late_rank(facts: Facts) -> Diagnosis | None:
    """Only once the job has been called hung: at any moment of a healthy one, some ranks wait for others."""
    peers = facts.peers
    if facts.kind != "hang" or not peers or any(group.moving for group in peers) or collective_mismatch(facts):
        return None
    waiting, late = [group for group in peers if group.call], [group for group in peers if not group.call]
    unseen, where = _unseen(facts), where_ranks_are(peers)
    not_seen = f"{who(unseen)} {'was' if len(unseen.ranks) == 1 else 'were'} not seen" if unseen else ""
    if waiting and late:
        outside = Peers(ranks=[n for each in late for n in each.ranks], pids=[n for each in late for n in each.pids])
        evidence = [not_seen] if unseen else []
        # A rank may wait where that cannot be told, as in `.item()` after a collective on a GPU.
        if len(outside.pids) > sum(len(each.pids) for each in waiting) or not all(each.place for each in late):
            advice = "Read both stacks. A rank may have skipped a call, made one too many, or be slow."
            return Diagnosis(POSSIBLE, f"the ranks are out of step: {where}", evidence, advice)
        advice = f"Read the stack of {who(outside)}, not of those that wait. If it is only slow, allow more time."
        return Diagnosis(LIKELY, f"{who(outside)} did not join the others: {where}", evidence, advice)
    if not unseen:
        advice = "Check the network between the hosts, and that every rank passes tensors of the same size."
        return Diagnosis(POSSIBLE, f"the call itself does not end: {where}", [], advice) if waiting else None
    if late:
        return Diagnosis(POSSIBLE, f"{where}; {not_seen}, and may be waiting for that")
    advice = (
        "Read the other hosts' reports, and look for a rank that is in another call or in none. With --out on a shared "
        "folder, segdbg compares them. If all are in this call, check the network."
    )
    return Diagnosis(LIKELY, f"the ranks here only wait, and {not_seen}: {where}", [], advice)


def _unseen(facts: Facts) -> Peers | None:
    seen = {rank for group in facts.peers for rank in group.ranks}
    ranks = [rank for rank in range(min(world_size(facts) or 0, _MOST_RANKS)) if rank not in seen] if seen else []
    return Peers(ranks=ranks, pids=[]) if ranks else None


@finds(Cause.PEER_LOST)
def peer_lost(facts: Facts) -> Diagnosis | None:
    """The error may end the rank from a native thread, or as a Python exception after which its exit crashes."""
    told = LOST_PEER.search(faults.last_words(facts))
    rank, is_exiting = facts.process.rank, bool(facts.interpreter and facts.interpreter.finalizing)
    earlier = lost_peers_in(facts.output_tail, rank) if is_exiting and rank is not None else []
    found = told or next(iter(earlier), None)
    if not found:
        return None
    peer = f"another rank, at {found['address']}" if found["address"] else "another rank"
    return Diagnosis(
        faults.trust_in_words(facts) if told else LIKELY,
        f"this rank ended after it lost its connection to {peer}",
        [] if told else ["it was already exiting, with that error"],
        "Look for a rank that ended before it, in each host's output and `segdbg list`. If none, check the network.",
        leads=True,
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

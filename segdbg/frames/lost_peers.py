"""What gloo and NCCL say when another rank has gone."""

import re
from collections.abc import Sequence

LOST_PEER = re.compile(
    # A transfer also fails for this rank's own bad buffer, with "Bad address".
    r"(?:gloo/[\w/.]{1,80}:\d+\] (?:Read|Write) error(?=.{0,80}: (?:Connection|Broken pipe|No route|Network is))"
    r"|Connection closed by peer(?= \[))"
    r"(?: \[(?P<address>\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f:]+)\])?"
    r"|remote process exited or there was a network error"
)
# torch puts the rank before each line of an uncaught exception.
_EXCEPTION = re.compile(r"\[rank(\d+)\]: [\w.]+(?:Error|Exception|Interrupt)\b")


def lost_peers_in(lines: Sequence[str], rank: int | None = None) -> list[re.Match[str]]:
    """The exceptions that ended the ranks, or that rank, if every one of them is about a peer that had gone."""
    ended = (found for found in map(_EXCEPTION.match, lines) if found and (rank is None or found[1] == str(rank)))
    losses = [LOST_PEER.search(found.string) for found in ended]
    return list(filter(None, losses)) if all(losses) else []

"""torchrun names a rank of its own as the root cause on every host, even where that rank only lost another."""

import errno
import socket
from collections.abc import Sequence

from segdbg.frames.lost_peers import lost_peers_in


def failed_elsewhere(lines: Sequence[str]) -> str | None:
    """What to say of a job that has failed with this last output, and with no crash."""
    addresses = [found["address"] for found in lost_peers_in(lines) if found["address"]]
    if remote := next(filter(_is_of_another_host, addresses), None):
        # Not "on this host": a segdbg inside one rank does not see the ranks beside it.
        return f"saw no crash in this command. A rank lost its connection to\n  {remote}, so read that host's output"
    return None


def _is_of_another_host(address: str) -> bool:
    """Binding sends nothing, and works only for an address of this host."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.inet_pton(family, address)  # bind would look anything else up as a name
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError as error:
        return error.errno == errno.EADDRNOTAVAIL
    return False

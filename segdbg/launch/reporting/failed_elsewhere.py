"""torchrun names a rank of its own as the root cause on every host, even where that rank only lost another."""

import socket
from collections.abc import Sequence

from segdbg.frames.lost_peers import lost_peers_in


def failed_elsewhere(lines: Sequence[str]) -> str | None:
    """What to say of a job that has failed with this last output, and with no crash."""
    addresses = [found["address"] for found in lost_peers_in(lines) if found["address"]]
    if remote := next((address for address in addresses if not _is_own(address)), None):
        return f"nothing crashed on this host. A rank lost its connection to\n  {remote}, so read that host's output"
    return None


def _is_own(address: str) -> bool:
    """Binding sends nothing, and works only for an address of this host."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True

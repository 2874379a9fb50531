"""What a sandbox is made of. A machine allows some of the parts, and `choice.py` finds out which."""

from enum import Enum
from typing import NamedTuple


class Kind(str, Enum):
    """What becomes of the files that a job writes."""

    LAYER = "layer"
    COPY = "copy"
    NONE = "none"


class Means(NamedTuple):
    kind: Kind
    own_mounts: bool = False
    """Namespaces for mounts and IPC, so the job keeps its paths. Without them, a copy is at another path."""
    own_processes: bool = False
    own_network: bool = False
    in_memory: bool = False
    """Whether what the job writes goes to a tmpfs, and not to the disk."""
    has_gate: bool = False
    """Whether segdbg is asked about system calls. It notes refusals, and refuses what no namespace does."""
    reaches_out: bool = False
    """Whether the job may use servers and sockets outside."""


IN_PLACE = Means(Kind.NONE, reaches_out=True)

"""What a sandbox is made of. A machine allows some of the parts, and `choice.py` finds out which."""

from enum import Enum, IntEnum
from typing import NamedTuple


class Kind(str, Enum):
    """What becomes of the files that a job writes."""

    LAYER = "layer"
    COPY = "copy"
    NONE = "none"


class Care(IntEnum):
    """More care finds more of what a job is refused, and refuses less. But it is slower, and changes the timing."""

    USUAL = 0
    CLOSE = 1
    """The gate sees every use of a file."""
    FULL = 2
    """And far more of the working folder and the cache folder is copied."""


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
    watches_files: bool = False
    """Whether the gate is asked about every change of a file. It must be, in a copy."""
    watches_reading: bool = False
    """Whether it is asked about every open, so as to keep a job from a real pipe or device."""

    def with_care(self, care: Care) -> "Means":
        is_copy, is_close = self.kind is Kind.COPY, care >= Care.CLOSE
        return self._replace(watches_files=is_copy or is_close, watches_reading=is_copy and is_close)


IN_PLACE = Means(Kind.NONE, reaches_out=True)

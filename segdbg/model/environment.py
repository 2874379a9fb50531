"""The machine and the installation that the job ran in."""

import re

from msgspec import Struct, field

MACOS, WINDOWS = "macOS", "Windows"
"""The `os` of a log from one of those systems, where `segdbg run` does not work."""


class Usage(Struct, frozen=True, kw_only=True):
    used: int | None = None
    limit: int | None = None
    """Null where there is none."""


class GpuStack(Struct, frozen=True, kw_only=True):
    """Toolkits are written `CUDA 12.4` or `ROCm 6.2.4`, with as many parts of the version as the files tell."""

    driver: str | None = None
    """The NVIDIA kernel driver's version: `550.54.15`."""
    runtimes: dict[str, str] = {}
    """The toolkit of each loaded CUDA or HIP runtime library, by its path."""
    framework: str | None = None
    """The loaded framework's distribution: `torch`."""
    framework_built_for: str | None = None
    installed: dict[str, str] = {}
    """The toolkits that would compile an extension now, by their folder."""


class Environment(Struct, frozen=True, kw_only=True):
    """Null or empty where unknown: a core or a log says little about its machine."""

    os: str | None = None
    kernel: str | None = None
    machine: str | None = None
    libc: str | None = None
    cpu: str | None = None
    cpu_count: int | None = None
    cpu_flags: list[str] = []
    limits: dict[str, int | None] = {}
    """Soft limits by their lower-case RLIMIT name (`stack`, `as`, `nproc`); null is unlimited."""
    usage: dict[str, Usage] = {}
    """What can run out. In bytes: `memory` (the cgroup's, less its file cache), `shm` (/dev/shm), `as` and `data`.
    Counts: `pids` (the cgroup's threads), `nproc` (this process's threads; the limit is for all of the user's),
    `nofile` and `maps` (against vm.max_map_count)."""
    gpu: GpuStack = field(default_factory=GpuStack)
    packages: dict[str, str | None] = {}
    """Installed distributions and their versions."""
    variables: dict[str, str] = {}
    """Only those on the allow-list."""


def normalised(name: str) -> str:
    """A distribution's name in the form in which names are compared (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()

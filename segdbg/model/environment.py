"""The machine and the installation that the job ran in."""

from msgspec import Struct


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
    packages: dict[str, str | None] = {}
    """Installed distributions and their versions."""
    variables: dict[str, str] = {}
    """Only those on the allow-list."""

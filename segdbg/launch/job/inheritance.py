"""All that a job starts with."""

from segdbg.model.light_typing import NamedTuple


class Launch(NamedTuple):
    argv: list[bytes]
    environment: list[bytes]
    descriptors: dict[int, int]
    """For each descriptor that the job gets, the one that holds it now. No other is in its way."""
    ignored_signals: list[int]
    blocked_signals: list[int]
    process_group: int
    open_files_limit: tuple[int, int]

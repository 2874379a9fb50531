"""A task as it is found in memory, before its frames are described."""

from msgspec import Struct

from segdbg.capture.cpython.stack.links import Call

MAX_TASKS = 100_000


class Suspended(Struct, kw_only=True, gc=False):
    kind: str
    address: int
    name: str | None
    thread_id: int | None
    """The `pthread_t` of the thread that runs it."""
    calls: list[Call]
    """Innermost first."""
    awaits: str | None = None
    blocked_by: list[int] = []

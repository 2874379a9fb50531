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
    lock: int | None = None
    """The lock that it waits for, if `blocked_by` is only the task that is inside a `with` on that."""
    has_time_limit: bool = False
    may_be_cancelled: bool = False
    cancels: list[int] = []
    """The tasks that are cancelled with it."""
    loop: int = 0

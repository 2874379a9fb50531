"""Waiting for one descriptor. `select` cannot take one above 1023, which segdbg gets if the job inherits many."""

import select


def is_ready(descriptor: int, event: int, timeout: float | None = None) -> bool:
    """`event` is POLLIN or POLLOUT. An error or a closed other end counts as ready."""
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(None if timeout is None else timeout * 1000))

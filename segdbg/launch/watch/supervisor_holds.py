"""Keeps a supervisor still while a worker that it has signalled is copied, and then for that worker's grace."""

import time

from segdbg.launch.watch.tracer import Tracer
from segdbg.linux import proc
from segdbg.model.stop import Reason

_CHECK = 0.02


class SupervisorHolds:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._until: dict[int, dict[int, float]] = {}
        """By supervisor and worker: when the supervisor may go on."""

    def begin(self, supervisor: int, worker: int) -> None:
        if supervisor in self._until or self._tracer.hold(supervisor, Reason.WAITS_FOR_WORKER):
            self._until.setdefault(supervisor, {})[worker] = float("inf")

    def end_after(self, worker: int, grace: float) -> None:
        for workers in self._until.values():
            if worker in workers:
                workers[worker] = time.monotonic() + grace

    def work(self) -> float:
        """Returns how long the caller may sleep."""
        for supervisor, workers in list(self._until.items()):
            if not any(time.monotonic() < until and proc.has_running_thread(pid) for pid, until in workers.items()):
                del self._until[supervisor]
                self._tracer.release(supervisor)
        return _CHECK if self._until else float("inf")

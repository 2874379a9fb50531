"""One process of a traced tree, held still while the others run."""

import time
from collections.abc import Callable
from contextlib import suppress

from segdbg.linux import proc, ptrace
from segdbg.model.stop import Context, Fault, Reason

STOP_PATIENCE = 1.0
"""A thread in a disk or GPU driver wait, or in vfork, cannot stop; it is then left out."""


class Hold:
    def __init__(self, pid: int, reason: Reason, fatal: Fault | None = None, suspects: tuple[Fault, ...] = ()) -> None:
        self.pid, self.reason, self.fatal, self.suspects = pid, reason, fatal, suspects
        self.time = time.time()
        self.contexts: dict[int, Context] = {}
        self.stopped: dict[int, int] = {}
        """Each stopped thread's wait status."""
        self._awaited: set[int] = set()
        self._deadline = time.monotonic() + STOP_PATIENCE

    def stop_other_threads(self, interrupt: Callable[[int], None]) -> None:
        with suppress(OSError):
            for tid in proc.threads(self.pid):
                if tid not in self.stopped and proc.is_running(tid):
                    with suppress(OSError):
                        interrupt(tid)
                        self._awaited.add(tid)

    def keep(self, tid: int, status: int) -> None:
        """Leave a thread in the stop that it has reported. If it is now killed, it stops once more on its way out."""
        taken = ptrace.take(tid, exit_too=False)
        self.stopped[tid] = taken.si_status if taken else status
        self._awaited.discard(tid)
        with suppress(ProcessLookupError):
            self.contexts.setdefault(tid, ptrace.context(tid))

    def note_exit(self, tid: int) -> None:
        self._awaited.discard(tid)
        self.stopped.pop(tid, None)

    @property
    def is_still(self) -> bool:
        return not self._awaited or time.monotonic() > self._deadline

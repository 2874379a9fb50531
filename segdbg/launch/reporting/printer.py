"""Writes segdbg's own text from a thread, so that a full pipe or a paused terminal never stalls the wait loop."""

import _thread  # `threading` and `queue` would slow the start of every job
import fcntl
import os
import select
import signal
from _queue import SimpleQueue
from collections.abc import Callable
from contextlib import suppress

from segdbg.linux.readiness import is_ready

_USUAL_WAIT = 0.2
_MOST_STILL_TO_COME = 384 << 10
"""Bytes: the relay's pipe and its buffer, twice over since whole lines leave a pipe's pages half full, and a report."""


class Printer:
    """Errors are ignored, because a closed pipe must not end the watch."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._steps: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._has_thread = False
        self.bytes_begun = 0
        """Counted before they are written, so that they are never taken for the job's."""

    def write(self, text: str) -> None:
        self.then(lambda: self.write_now(text))

    def write_now(self, text: str) -> None:
        """For a step that is already on the thread."""
        data = text.encode(errors="backslashreplace")
        self.bytes_begun += len(data)
        with suppress(OSError):
            while data:
                is_ready(self.descriptor, select.POLLOUT)  # its owner may have made it non-blocking
                with suppress(BlockingIOError):
                    data = data[os.write(self.descriptor, data) :]

    def then(self, step: Callable[[], object]) -> None:
        """Do `step` on the thread, after all that was asked for before."""
        self._steps.put(step)
        if not self._has_thread:
            # The thread inherits this mask, which leaves every signal to the wait loop.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            with suppress(RuntimeError):  # out of threads, which may be why the job crashed: `finish` does the steps
                _thread.start_new_thread(self._work, ())
                self._has_thread = True
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def finish(self, patience: float | None) -> None:
        """Wait until everything is written.

        A caller may wait for segdbg before it reads. The job's output would have fitted in that caller's pipe, while
        the same output through the relay, and a report after it, may not. So a pipe that stays full is enlarged.
        """
        pending = _thread.allocate_lock()
        pending.acquire()
        self.then(pending.release)
        while not self._has_thread and pending.locked():
            self._steps.get()()
        if not pending.acquire(timeout=_USUAL_WAIT):
            with suppress(OSError):
                size = fcntl.fcntl(self.descriptor, fcntl.F_GETPIPE_SZ)
                fcntl.fcntl(self.descriptor, fcntl.F_SETPIPE_SZ, size + _MOST_STILL_TO_COME)
            pending.acquire(timeout=-1 if patience is None else patience)

    def _work(self) -> None:
        while True:
            self._steps.get()()

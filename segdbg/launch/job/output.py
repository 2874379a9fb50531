"""Decides how the job's output is heard, and gives its tail at a crash."""

import os
import stat
from contextlib import suppress

from segdbg.launch.job.inheritance import Inheritance
from segdbg.launch.job.relay import Relay
from segdbg.launch.job.tail import as_lines, file_tail
from segdbg.model.stop import Tail

_STDOUT, _STDERR = 1, 2
_FLUSH_PATIENCE = 1.0


class JobOutput:
    """Where segdbg's stderr is not the job's, as under attach, it finds only what goes to a file."""

    def __init__(self, *, is_shared_with_job: bool = True) -> None:
        self._is_shared = is_shared_with_job
        self._relay: Relay | None = None
        self._stderr_at_start = os.fstat(_STDERR)

    def relay_for(self, inheritance: Inheritance) -> None:
        """Relay a pipe or a terminal. A file is read at the crash, and anything else is left alone."""
        if not (os.isatty(_STDERR) or stat.S_ISFIFO(self._stderr_at_start.st_mode)):
            return
        try:
            self._relay = Relay(_STDERR)
        except OSError:
            return  # out of ptys or processes: the job matters more than its tail
        inheritance.redirect(_STDERR, self._relay.inlet)
        if os.path.sameopenfile(_STDOUT, _STDERR):
            inheritance.redirect(_STDOUT, self._relay.inlet)  # one relay for both keeps their order
        os.close(self._relay.inlet)

    @property
    def position(self) -> int:
        """How far the job's output has come."""
        return self._relay.ring.written if self._relay else os.fstat(_STDERR).st_size

    def flush(self, timeout: float | None = _FLUSH_PATIENCE) -> None:
        if self._relay:
            self._relay.flush(timeout)

    def resize(self) -> None:
        if self._relay:
            self._relay.resize()

    def tail(self, tid: int | None, since: int) -> Tail:
        """The output before a crash. What came before the position `since` was said by an earlier one."""
        shared = self._shared(0)
        own = f"/proc/{tid}/fd/2"
        with suppress(OSError):
            if tid is not None and not (self._is_shared and os.path.samestat(os.stat(own), self._stderr_at_start)):
                # Its own file, such as pytest's capture.
                if (private := file_tail(own)) is not None:
                    return Tail(as_lines(shared + private), as_lines(private))
                if os.path.samefile(own, os.devnull):
                    return Tail(as_lines(shared), [])
                return Tail(as_lines(shared), as_lines(self._shared(since)), is_indirect=True)
        return Tail(as_lines(shared), as_lines(self._shared(since)))

    def _shared(self, since: int) -> bytes:
        if not self._is_shared:
            return b""
        self.flush()
        if self._relay:
            return self._relay.ring.since(since)
        return file_tail(f"/proc/self/fd/{_STDERR}", max(since, self._stderr_at_start.st_size)) or b""

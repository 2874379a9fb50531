"""The job's stderr: relayed or read from its file, so that a report can hold its last lines."""

import os
import stat
from contextlib import suppress

from segdbg import debug_log
from segdbg.launch.job.relay import Relay
from segdbg.launch.job.streams import Streams
from segdbg.launch.job.tail import as_lines, file_tail
from segdbg.model.stop import Tail

_STDOUT, _STDERR = 1, 2
_FLUSH_PATIENCE = 1.0


class JobOutput:
    """Without `streams`, as under attach, it finds only the output that a process sends to a file."""

    def __init__(self, streams: Streams | None = None, *, relays: bool = False) -> None:
        """Only a pipe or a terminal is relayed, and signals must be blocked for that. A file is read at the crash."""
        self._stderr = streams.sources.get(_STDERR) if streams else None
        self._relay: Relay | None = None
        if streams is None or self._stderr is None:
            return
        self._stderr_at_start = os.fstat(self._stderr)
        if relays and (os.isatty(self._stderr) or stat.S_ISFIFO(self._stderr_at_start.st_mode)):
            try:
                self._relay = Relay(self._stderr)
            except OSError:
                debug_log.note_failure("starting the relay")
                return  # out of ptys or processes: the job matters more than its tail
            for number in (_STDOUT, _STDERR):  # if they go to one place, one relay for both keeps their order
                if number in streams.sources and os.path.sameopenfile(streams.sources[number], self._stderr):
                    streams.redirect(number, self._relay.inlet)
            os.close(self._relay.inlet)

    @property
    def position(self) -> int:
        """How far the job's output has come."""
        if self._relay:
            return self._relay.ring.written
        return 0 if self._stderr is None else os.fstat(self._stderr).st_size

    def flush(self, timeout: float | None = _FLUSH_PATIENCE) -> None:
        if self._relay:
            self._relay.flush(timeout)

    def resize(self) -> None:
        if self._relay:
            self._relay.resize()

    def tail(self, tid: int | None, since: int) -> Tail:
        """The output before a crash. What lies before the position `since` belongs to an earlier crash."""
        shared = self._shared(0)
        own = f"/proc/{tid}/fd/2"
        with suppress(OSError):
            if tid is not None and (self._stderr is None or not os.path.samestat(os.stat(own), self._stderr_at_start)):
                # The process has a stderr of its own, such as pytest's capture file.
                if (private := file_tail(own)) is not None:
                    return Tail(as_lines(shared + private), as_lines(private))
                if os.path.samefile(own, os.devnull):
                    return Tail(as_lines(shared), [])
                return Tail(as_lines(shared), as_lines(self._shared(since)), is_indirect=True)
        return Tail(as_lines(shared), as_lines(self._shared(since)))

    def _shared(self, since: int) -> bytes:
        if self._stderr is None:
            return b""
        self.flush()
        if self._relay:
            return self._relay.ring.since(since)
        return file_tail(f"/proc/self/fd/{self._stderr}", max(since, self._stderr_at_start.st_size)) or b""

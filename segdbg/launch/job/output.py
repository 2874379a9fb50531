"""The job's stderr: relayed or read from its file, so that a report can hold its last lines."""

import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from segdbg import debug_log
from segdbg.launch.job.relay import Relay
from segdbg.launch.job.streams import Streams
from segdbg.launch.job.tail import as_lines, file_tail
from segdbg.model.stop import Tail

_STDOUT, _STDERR = 1, 2
_FLUSH_PATIENCE = 1.0
_CRASH_PATIENCE = 0.05
"""The same for the wait loop, which must not stall if the relay's own reader has."""
_TOGETHER = 1.0
"""Processes that crash within this many seconds of each other may have printed their words in any order."""


class Window(NamedTuple):
    """Positions in the job's output, for one crash. See `Tail`."""

    shared_from: int = 0
    start: int = 0
    end: int | None = None
    rivals: int = 0


class JobOutput:
    """Without `streams`, as under attach, it finds only the output that a process sends to a file."""

    def __init__(self, streams: Streams | None = None, *, relays: bool = False) -> None:
        """Only a pipe or a terminal is relayed, and signals must be blocked for that. A file is read at the crash."""
        self._stderr = streams.sources.get(_STDERR) if streams else None
        self._relay: Relay | None = None
        self._last_window, self._last_position, self._last_crash_at = Window(), 0, float("-inf")
        if streams is None or self._stderr is None:
            return
        self._stderr_at_start = self._jobs_stderr = os.fstat(self._stderr)
        if relays and (os.isatty(self._stderr) or stat.S_ISFIFO(self._stderr_at_start.st_mode)):
            try:
                self._relay = Relay(self._stderr)
            except OSError:
                debug_log.note_failure("starting the relay")
                return  # out of ptys or processes: the job matters more than its tail
            for number in (_STDOUT, _STDERR):  # if they go to one place, one relay for both keeps their order
                if number in streams.sources and os.path.sameopenfile(streams.sources[number], self._stderr):
                    streams.redirect(number, self._relay.inlet)
            self._jobs_stderr = os.fstat(self._relay.inlet)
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

    def note_crash(self, *, is_deliberate: bool, has_rival_waiting: bool) -> Window:
        """Call it as a process stops at its crash, so that no other process is given its dying words."""
        now, last = time.monotonic(), self._last_window
        is_known = self._relay is None or self._relay.flush(_CRASH_PATIENCE)
        if now - self._last_crash_at > _TOGETHER:
            last = last._replace(shared_from=self._last_position, rivals=0)
        # If the relay was behind at a rival's crash, that one's words may lie after its position.
        start = self.position if last.rivals and last.end is None else self._last_position
        window = Window(last.shared_from, start, self.position if is_known else None, last.rivals)
        self._last_window = window._replace(rivals=window.rivals + is_deliberate)
        self._last_crash_at, self._last_position = now, self.position
        return window._replace(start=self.position, rivals=window.rivals + 1) if has_rival_waiting else window

    def tail(self, tid: int | None, window: Window | None = None) -> Tail:
        window = window or Window(self._last_position, self._last_position)
        if window.end is None:
            self.flush()
        lines, is_indirect, own = self._read(0, None), False, f"/proc/{tid}/fd/2"
        with suppress(OSError):
            if tid is not None and (self._stderr is None or not os.path.samestat(os.stat(own), self._jobs_stderr)):
                # The process has a stderr of its own, such as pytest's capture file.
                if (private := file_tail(own)) is not None:
                    return Tail(as_lines(lines + private), as_lines(private))
                if os.path.samefile(own, os.devnull):
                    return Tail(as_lines(lines), [])
                is_indirect = True
        # What goes through another process may still have been on its way at the stop.
        recent = self._read(window.start, None if is_indirect else window.end)
        shared = self._read(window.shared_from, window.start)
        return Tail(as_lines(lines), as_lines(recent), is_indirect, as_lines(shared), window.rivals)

    def _read(self, start: int, end: int | None) -> bytes:
        if self._stderr is None:
            return b""
        if self._relay:
            return self._relay.ring.between(start, end)
        return file_tail(f"/proc/self/fd/{self._stderr}", max(start, self._stderr_at_start.st_size), end) or b""

"""The job's stderr: relayed or read from its file, so that a report can hold its last lines."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from segdbg import debug_log
from segdbg.launch.job.relay import Relay
from segdbg.launch.job.streams import Streams
from segdbg.launch.job.tail import as_lines, file_tail
from segdbg.model.light_typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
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

    def __init__(self, streams: Streams | None = None, *, relays: bool = False, counts_all: bool = False) -> None:
        """Only a pipe or a terminal is relayed, and signals must be blocked for that. A file is read at the crash.

        `counts_all` is for `has_written`. It relays stdout too, and all that is not a file.
        """
        self._stderr = streams.sources.get(_STDERR) if streams else None
        self._relay: Relay | None = None
        self._relays: list[Relay] = []
        self._files: list[int] = []
        self._most_written = self._last_size = 0
        self._last_window, self._last_position, self._last_crash_at = Window(), 0, float("-inf")
        if streams is None:
            return
        if self._stderr is not None:
            self._stderr_at_start = os.fstat(self._stderr)
            is_stream = os.isatty(self._stderr) or stat.S_ISFIFO(self._stderr_at_start.st_mode)
            if relays and (is_stream or (counts_all and not is_file(self._stderr))):
                self._relay = self._start_relay(streams, self._stderr)
            self._jobs_stderr = os.fstat(streams.holders[_STDERR])
        if counts_all:
            self._count_the_rest(streams)

    def _start_relay(self, streams: Streams, destination: int) -> Relay | None:
        try:
            relay = Relay(destination)
        except OSError:
            debug_log.note_failure("starting the relay")
            return None  # out of ptys or processes: the job matters more than its tail
        for number in (_STDOUT, _STDERR):  # if they go to one place, one relay for both keeps their order
            if number in streams.sources and os.path.sameopenfile(streams.sources[number], destination):
                streams.redirect(number, relay.inlet)
        os.close(relay.inlet)
        self._relays.append(relay)
        return relay

    def _count_the_rest(self, streams: Streams) -> None:
        stdout, stderr = streams.sources.get(_STDOUT), self._stderr
        self._files += [stderr] if stderr is not None and is_file(stderr) else []
        if stdout is not None and not (stderr is not None and os.path.sameopenfile(stdout, stderr)):
            if is_file(stdout):
                self._files.append(os.dup(stdout))  # segdbg gives its own stdout up
            else:
                self._start_relay(streams, stdout)
        self.has_written(lambda: 0)

    def has_written(self, own_bytes: Callable[[], int]) -> bool:
        """Since the last call. `own_bytes` tells how much segdbg itself has sent to stderr."""
        size = sum(os.fstat(file).st_size for file in self._files)
        written = size + sum(relay.ring.written for relay in self._relays)
        written -= own_bytes() if self._stderr in self._files else 0
        has_changed = written > self._most_written or size < self._last_size  # a log may be cut back
        self._last_size, self._most_written = size, written if has_changed else self._most_written
        return has_changed

    @property
    def position(self) -> int:
        """How far the job's output has come."""
        if self._relay:
            return self._relay.ring.written
        return 0 if self._stderr is None else os.fstat(self._stderr).st_size

    def flush(self, timeout: float | None = _FLUSH_PATIENCE) -> None:
        for relay in self._relays:
            relay.flush(timeout)

    def resize(self) -> None:
        for relay in self._relays:
            relay.resize()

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

    def tail(self, tid: int | None, window: Window | None = None) -> "Tail":
        from segdbg.model.stop import Tail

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


def is_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)

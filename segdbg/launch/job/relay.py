"""Passes one of the job's streams on, keeping its tail. It is a process of its own, so that it outlives segdbg."""

import os
import select
from contextlib import suppress

from segdbg.launch.job import terminal
from segdbg.launch.job.tail import Ring
from segdbg.linux import forking
from segdbg.linux.readiness import is_ready

_CHUNK = 1 << 16
_CHUNKS_PER_FLUSH = 32  # more than a pipe or a pty holds, yet finite beside a job that never stops writing
_TERMINAL_CHECK_MS = 100


class Relay:
    """Create it with signals blocked: the relay inherits that, and ends only with its last writer or its reader."""

    def __init__(self, destination: int) -> None:
        self.ring = Ring()
        self._destination = destination
        on_terminal = os.isatty(destination)
        source, self.inlet = terminal.open_stand_in(destination) if on_terminal else os.pipe()
        os.set_blocking(self.inlet, os.get_blocking(destination))
        self._stand_in = os.ttyname(self.inlet) if on_terminal else None
        mirror = terminal.ModeMirror(source, destination) if on_terminal else None
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        os.set_blocking(self._answers, False)
        forking.fork("output-relay", _Pump(source, destination, self.ring, mirror, requests, answers).run)
        for descriptor in (source, requests, answers):
            os.close(descriptor)

    def flush(self, timeout: float | None) -> bool:
        """Wait until all that the job has written so far is passed on. False if the time ran out first."""
        with suppress(BlockingIOError):
            os.read(self._answers, _CHUNK)  # drop the late answers to earlier requests
        with suppress(BrokenPipeError):
            os.write(self._requests, b".")
            return is_ready(self._answers, select.POLLIN, timeout)
        return True

    def resize(self) -> None:
        """Copy the terminal's size at once, because the job will ask for it as soon as it gets its SIGWINCH."""
        if self._stand_in:
            with suppress(OSError):
                stand_in = os.open(self._stand_in, os.O_WRONLY | os.O_NOCTTY)
                terminal.copy_size(self._destination, stand_in)
                os.close(stand_in)


class _Pump:
    def __init__(
        self, source: int, destination: int, ring: Ring, mirror: terminal.ModeMirror | None, requests: int, answers: int
    ) -> None:
        self._source, self._destination, self._ring, self._mirror = source, destination, ring, mirror
        self._requests, self._answers = requests, answers

    def run(self) -> None:
        os.setsid()
        os.chdir("/")
        forking.close_all_but(self._source, self._destination, self._requests, self._answers)
        os.set_blocking(self._source, False)
        # Ending closes the source, so a job whose reader has gone gets its SIGPIPE, or EIO from a terminal.
        with suppress(OSError, EOFError):
            self._pump()
        if self._mirror:
            self._mirror.update()

    def _pump(self) -> None:
        events = select.poll()
        events.register(self._source, select.POLLIN)
        events.register(self._requests, select.POLLIN)
        events.register(self._destination, 0)  # errors only
        while True:
            ready = dict(events.poll(_TERMINAL_CHECK_MS if self._mirror else None))
            if self._destination in ready:
                return
            if self._mirror:
                self._mirror.update()
            if self._source in ready:
                self._move()
            if self._requests in ready and not self._answer_flush():
                events.unregister(self._requests)

    def _answer_flush(self) -> bool:
        """False once segdbg has gone."""
        asked = os.read(self._requests, _CHUNK)
        for _ in range(_CHUNKS_PER_FLUSH):
            if not self._move():
                break
        with suppress(BrokenPipeError):
            os.write(self._answers, asked)
        return bool(asked)

    def _move(self) -> bool:
        try:
            data = os.read(self._source, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            raise EOFError
        self._ring.append(data)
        start = 0
        while start < len(data):
            # Whole lines, no more than a pipe takes at once, so that another writer cannot land inside one.
            end = start + select.PIPE_BUF
            if end < len(data):
                end = data.rfind(b"\n", start, end) + 1 or data.find(b"\n", end) + 1 or len(data)
            try:
                start += os.write(self._destination, data[start:end])
            except BlockingIOError:
                is_ready(self._destination, select.POLLOUT)
        return True

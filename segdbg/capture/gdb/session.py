"""A conversation with gdb over MI. Every wait for an answer has a time limit."""

import json
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from segdbg import debug_log
from segdbg.capture.gdb.invocation import RETRY, script_command, start_mi
from segdbg.errors import CommandFailed, GdbError
from segdbg.gdb_scripts.calls import REPLY_MARK
from segdbg.linux import proc
from segdbg.linux.readiness import is_ready

# Large debug info keeps gdb busy for a long time, while a gdb that has hung mostly sleeps.
_IDLE_PATIENCE = 10  # seconds
_BUSY_PATIENCE = 60
_MOMENT = 0.003
"""Seconds to wait for gdb before doing something else."""
_CHUNK = 1 << 16
_BARE_RESULTS = (b"^done", b"^connected")

Record = dict[str, Any]


class Session:
    def __init__(self, process: "subprocess.Popen[bytes]", patience: float = _BUSY_PATIENCE) -> None:
        assert process.stdin and process.stdout
        self._patience = patience
        self.pid = process.pid
        self._process, self._input, self._output = process, process.stdin.fileno(), process.stdout.fileno()
        self._unread = bytearray()
        os.set_blocking(self._input, False)
        self._stops: deque[bytes] = deque()
        self._last_words = ""
        self._reply: Any = None
        self._failure: GdbError | None = None
        self.has_died = False
        self.chores: deque[Callable[[], object]] = deque()
        """Work to do whenever gdb is slow to answer."""

    def command(self, text: str, shown_as: str | None = None) -> Record:
        """Run one MI command, and return its result. `shown_as` stands for it in the debug log."""
        with debug_log.step(f"gdb {self.pid}: {shown_as or text}"):
            return self._ask(text)

    def _ask(self, text: str) -> Record:
        if self._failure:
            raise self._failure
        unsent = text.encode() + b"\n"
        started = active = time.monotonic()
        ticks = None
        while True:
            with suppress(BlockingIOError, BrokenPipeError):
                unsent = unsent[os.write(self._input, unsent) :]
            record = self._read(_MOMENT if unsent or self.chores else 1)
            if record is None and self.chores and not unsent:
                self.chores.popleft()()
                started = active = time.monotonic()  # that time was not gdb's
            if record and record["type"] == "result":
                if record["message"] == "error":
                    raise CommandFailed(f"gdb said: {record['payload']['msg']}", RETRY)
                return record["payload"] or {}
            now = time.monotonic()
            with suppress(OSError):
                if record is None and ticks != (ticks := proc.cpu_ticks(self.pid)):
                    active = now
            if now - active > _IDLE_PATIENCE or now - started > self._patience:
                raise self._give_up(f"gdb hung: it gave no answer for {now - started:.0f} s")

    def console(self, text: str, shown_as: str | None = None) -> None:
        self.command(f"-interpreter-exec console {json.dumps(text)}", shown_as or text)

    def call(self, name: str, **arguments: object) -> Any:
        """Run `module.function` of gdb_scripts inside gdb."""
        self.console(script_command("answer", name, arguments), f"{name} {arguments!s:.300}")
        return self._reply

    def next_stop(self, timeout: float) -> Record | None:
        """Why the inferior has stopped, if it does so in time."""
        while not self._stops and self._read(timeout):
            pass
        return (_parsed(self._stops.popleft())["payload"] or {}) if self._stops else None

    def another(self) -> "Session":
        """A new one with the same gdb."""
        return Session(start_mi(cast(list[str], self._process.args)[0]), self._patience)

    def end(self) -> None:
        """It does not wait. Asked to quit, gdb would first spend a while freeing its symbols."""
        with suppress(ProcessLookupError):
            if self._process.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.end()
        self._process.wait()

    def _read(self, timeout: float) -> Record | None:
        if b"\n" not in self._unread:
            if not is_ready(self._output, select.POLLIN, timeout):
                return None
            if not (data := os.read(self._output, _CHUNK)):
                self.has_died = True
                raise self._give_up(f"gdb died, saying: {self._last_words}" if self._last_words else "gdb died")
            self._unread += data
        end = self._unread.find(b"\n") + 1  # 0, and so no line, while the rest of it is still to come
        line = bytes(self._unread[:end]).rstrip()
        del self._unread[:end]
        if line.startswith(REPLY_MARK):
            self._reply = json.loads(line[len(REPLY_MARK) :])
            return {"type": "reply"}
        if line.startswith(b"^"):
            return {"type": "result", "message": "done", "payload": None} if line in _BARE_RESULTS else _parsed(line)
        if line.startswith(b"*stopped"):
            self._stops.append(line)
        elif line and not line.startswith((b"(gdb)", b"=", b"*", b"~", b"&")):
            self._last_words = line.decode(errors="replace").strip()[:200]
        return {"type": "chatter"}

    def _give_up(self, cause: str) -> GdbError:
        self.close()
        self._failure = GdbError(cause, RETRY)
        return self._failure


def _parsed(line: bytes) -> Record:
    from pygdbmi.gdbmiparser import parse_response  # slow to import, and most captures get only bare results

    return parse_response(line.decode("ascii", "replace"))

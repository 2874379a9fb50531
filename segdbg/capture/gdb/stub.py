"""Serves registers and memory to gdb as a read-only remote target.

This way gdb never traces the job. So the job comes to no harm if gdb dies, and Yama has nothing to refuse.
gdb connects through a pty, because gdb 8.2 cannot use a Unix socket and any local user could use a TCP port.
"""

import os
import re
import signal
import termios
import tty
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from segdbg.capture.target import Target
from segdbg.linux import forking
from segdbg.model.stop import Context
from segdbg.native.arch import cpus
from segdbg.native.memory import Memory, read_available

_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_PACKET_SIZE = 0x8000
_THREADS_PER_PACKET = 1000
_PYTHON_VALUE = "qsegdbg.repr:"  # sent by gdb_scripts/printers.py
_OK, _REFUSED, _UNSUPPORTED = "OK", "E01", ""


class Values(NamedTuple):
    """What gdb needs in order to show variables, beyond what it needs for unwinding."""

    floats: Mapping[int, bytes]
    """By thread id."""
    python_repr: Callable[[int], str]
    """Of the object at an address, or empty."""


class Stub:
    """The remote protocol's answers. gdb starts on the first thread of `contexts`."""

    def __init__(self, contexts: Mapping[int, Context], memory: Memory, values: Values | None = None) -> None:
        self._contexts, self._memory, self._values = contexts, memory, values
        self._first = self._selected = next(iter(contexts))
        self._unlisted: list[int] = []

    def answer(self, packet: str) -> str:
        kind, rest = packet[:1], packet[1:]
        if kind == "m":
            address, size = (int(number, 16) for number in rest.split(","))
            return read_available(self._memory, address, min(size, _PACKET_SIZE // 2)).hex() or _REFUSED
        if kind == "g":
            context = self._contexts[self._selected]
            cpu, values = cpus.of_registers(context.registers), self._values
            floats = cpu.float_registers_for_gdb(values.floats.get(self._selected, b"")) if values else ""
            return cpu.registers_for_gdb(context).hex() + floats
        if packet.startswith(_PYTHON_VALUE) and self._values:
            return self._values.python_repr(int(packet.removeprefix(_PYTHON_VALUE), 16)).encode().hex()
        if kind == "H":
            if rest[0] == "g" and int(rest[1:], 16) in self._contexts:
                self._selected = int(rest[1:], 16)
            return _OK
        if kind == "T":
            return _OK if int(rest, 16) in self._contexts else _REFUSED
        if kind in ("?", "c", "C", "s", "S"):  # nothing may run, so the answer is always that it has stopped
            return f"T00thread:{self._first:x};"
        if kind in ("G", "P", "M", "X"):
            return _REFUSED
        if packet in ("qfThreadInfo", "qsThreadInfo"):
            return self._list_threads(from_start=packet == "qfThreadInfo")
        return {
            "qSupported": f"PacketSize={_PACKET_SIZE:x};QStartNoAckMode+",
            "QStartNoAckMode": _OK,
            "qAttached": "1",
            "qC": f"QC{self._first:x}",
            "D": _OK,
        }.get(packet.partition(":")[0], _UNSUPPORTED)

    def _list_threads(self, *, from_start: bool) -> str:
        if from_start:
            self._unlisted = list(self._contexts)
        batch, self._unlisted = self._unlisted[:_THREADS_PER_PACKET], self._unlisted[_THREADS_PER_PACKET:]
        return "m" + ",".join(f"{tid:x}" for tid in batch) if batch else "l"

    def serve(self, line: int) -> None:
        received, acknowledgement = b"", b"+"
        with suppress(OSError), open(line, "wb", closefd=False) as replies:
            while data := os.read(line, _PACKET_SIZE):
                received += data
                while packet := _PACKET.search(received):
                    received = received[packet.end() :]
                    reply = self.answer(packet[1].decode("latin-1")).encode()
                    replies.write(b"%s$%s#%02x" % (acknowledgement, reply, sum(reply) % 256))
                    replies.flush()
                    if packet[1] == b"QStartNoAckMode":
                        acknowledgement = b""


@contextmanager
def served(contexts: Mapping[int, Context], target: Target, values: Values | None = None) -> Iterator[str]:
    """Yields the device for `target remote`. The stub is a process, so that it never waits for our GIL."""
    line, device = os.openpty()
    tty.setraw(device, termios.TCSANOW)  # gVisor refuses the default, which flushes

    def serve() -> None:
        os.close(device)  # so that the line hangs up when segdbg and gdb have gone
        forking.close_streams()
        Stub(*target.cpu.view_for_gdb(contexts, target.memory, target.regions), values).serve(line)

    pid = forking.fork("gdb-stub", serve)
    os.close(line)
    try:
        yield os.ttyname(device)
    finally:
        os.close(device)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

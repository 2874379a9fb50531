"""A child interpreter that has parked itself, read through /proc/PID/mem."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

from segdbg.capture.cpython.state import read_state
from segdbg.errors import UnreadableMemory
from segdbg.native.elf.elf_file import ElfFile

PROGRAMS = Path(__file__).with_name("programs")


class Child:
    def __init__(self, process, told):
        self.process = process
        self.told = told
        """What the child said of itself before it parked."""
        self._memory = os.open(f"/proc/{process.pid}/mem", os.O_RDONLY)
        self._elf, self._bias = _interpreter_module(process.pid)

    def read(self, address, size):
        try:
            data = os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            raise UnreadableMemory(address) from None
        if len(data) < size:
            raise UnreadableMemory(address)
        return data

    def lookup(self, name):
        symbol = self._elf.exported(name)
        return symbol and self._bias + symbol.address

    def state(self, *, with_locals=False):
        return read_state(self, self.lookup, with_locals=with_locals)

    def close(self):
        os.close(self._memory)
        self._elf.close()


@contextlib.contextmanager
def parked(python, *arguments, folder=PROGRAMS):
    """Run Python until the program writes a line of JSON and stops itself (see programs/parking.py)."""
    environment = {"PYTHONPATH": str(folder), "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
    command = [python, "-SB", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        try:
            told = json.loads(process.stdout.readline())
            assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_status == signal.SIGSTOP
            with contextlib.closing(Child(process, told)) as child:
                yield child
        finally:
            process.kill()


def frames_of(thread):
    return [frame for group in thread.groups for frame in group.frames]


def places(thread):
    return [[frame.file, frame.line, frame.function] for frame in frames_of(thread)]


def _interpreter_module(pid):
    """The file that holds the interpreter, and how far from its own addresses it was loaded."""
    starts = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        extent, *_, path = line.split(maxsplit=5)
        starts.setdefault(path, int(extent.partition("-")[0], 16))
    path = next((path for path in starts if "/libpython3." in path), os.readlink(f"/proc/{pid}/exe"))
    elf = ElfFile(path)
    return elf, starts[path] - elf.loads[0].address

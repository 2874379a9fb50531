"""The bytes that decoding reads from a parked programs/tour.py, kept so that every build is tested everywhere.

To record them again, as a change in what is read needs: `python -m tests.capture.cpython.recorded [PYTHON...]`.
"""

import json
import lzma
import shutil
import sys
import tempfile
from pathlib import Path

from segdbg.capture.cpython.state import read_state
from segdbg.errors import UnreadableMemory
from tests.capture.cpython.live import PROGRAMS, parked
from tests.harness import ROOT
from tests.interpreters import found_interpreters

RECORDINGS = Path(__file__).with_name("recordings")
BUILDS = sorted(path.name.removesuffix(".json.xz") for path in RECORDINGS.glob("*.json.xz"))


class Recording:
    def __init__(self, build):
        saved = json.loads(lzma.decompress((RECORDINGS / f"{build}.json.xz").read_bytes()))
        self.told = saved["told"]
        self.symbols = saved["symbols"]
        self.lookup = self.symbols.get
        self.bytes = {
            start + step: byte for start, run in saved["runs"] for step, byte in enumerate(bytes.fromhex(run))
        }

    def read(self, address, size):
        try:
            return bytes(map(self.bytes.__getitem__, range(address, address + size)))
        except KeyError:
            raise UnreadableMemory(address) from None

    def state(self, *, with_locals=False):
        return read_state(self, self.lookup, with_locals=with_locals)


class Overwritten:
    """A target with other bytes at some addresses."""

    def __init__(self, target, patches):
        self._target = target
        self._patches = patches

    def read(self, address, size):
        data = bytearray(self._target.read(address, size))
        for start, patch in self._patches.items():
            for position in range(max(start, address), min(start + len(patch), address + size)):
                data[position - address] = patch[position - start]
        return bytes(data)

    def state(self, *, with_locals=False):
        return read_state(self, self._target.lookup, with_locals=with_locals)


def parked_thread(target, state):
    (thread,) = [thread for thread in state.threads if thread.thread_id == target.told["parked"]]
    return thread


def smashed(target, count):
    """The target after an overflow that ran over the C frames of the parked thread's innermost eval loops."""
    anchors = [group.anchor for group in parked_thread(target, target.state()).groups if group.anchor]
    return Overwritten(target, dict.fromkeys(anchors[:count], b"A" * 96))


class _Recorder:
    def __init__(self, child):
        self._child = child
        self.told = child.told
        self.symbols = {}
        self.bytes = {}

    def lookup(self, name):
        self.symbols[name] = self._child.lookup(name)
        return self.symbols[name]

    def read(self, address, size):
        data = self._child.read(address, size)
        self.bytes.update(enumerate(data, address))
        return data

    def state(self, *, with_locals=False):
        return read_state(self, self.lookup, with_locals=with_locals)

    def runs(self):
        found = []
        for address in sorted(self.bytes):
            if address - 1 not in self.bytes:
                found.append((address, bytearray()))
            found[-1][1].append(self.bytes[address])
        return found


def record(python):
    with tempfile.TemporaryDirectory(prefix="job-", dir="/tmp") as folder:
        shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
        with parked(python, "tour.py", folder=folder) as child:
            recorder = _Recorder(child)
            state = recorder.state(with_locals=True)
            smashed(recorder, 1).state()
            smashed(recorder, 100).state()
    runs = recorder.runs()
    for private in (ROOT, Path.home(), Path(python).parent.parent):
        assert not any(bytes(private) + b"/" in run for _, run in runs), f"{private} would be recorded"
    saved = {"told": child.told, "symbols": recorder.symbols, "runs": [(start, run.hex()) for start, run in runs]}
    build = ".".join(state.version.split(".")[:2]) + "t" * state.free_threaded
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{build}.json.xz").write_bytes(lzma.compress(json.dumps(saved).encode()))


if __name__ == "__main__":
    for interpreter in sys.argv[1:] or found_interpreters():
        record(interpreter)

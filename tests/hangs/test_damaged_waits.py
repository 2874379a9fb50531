"""A crashed process's heap may be corrupt, and its tasks and locks are read all the same."""

import random
from contextlib import closing

import pytest

from segdbg.capture.live_target import live_target
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.python_waits import PythonWaits
from segdbg.capture.threads.thread_facts import Threads
from segdbg.launch.watch.pause import paused
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.options import PythonFrames
from segdbg.model.stop import Reason
from tests.hangs.scenes import hung, needs_attach


class Scribbled:
    """A few reads of a word on the heap give another word that was read, or noise."""

    def __init__(self, target, memory, seed):
        self._target, self._memory, self._random, self._seen = target, memory, random.Random(seed), [bytes(8)]

    def read(self, address, size):
        data = self._memory.read(address, size)
        if size == 8 and not self._target.region_at(address).path.startswith("/"):
            self._seen.append(data)
            if self._random.random() < 0.01:
                return self._random.choice([self._random.choice(self._seen), self._random.randbytes(8), bytes(8)])
        return data


@needs_attach
@pytest.mark.parametrize(
    "scene", [("tasks.py", "through_gather"), ("tasks.py", "opposite_locks"), ("locks.py", "through_contextmanager")]
)
def test_damage_loses_facts_and_raises_nothing(segdbg, scene):
    pid, found = hung(segdbg, *scene), set()
    with paused(pid, Reason.SNAPSHOT) as stop, closing(ProcessMemory(pid)) as memory:
        target = live_target(stop, memory, pid)
        python, whole = Python(target, PythonFrames.memory, with_locals=False), target.memory
        waits = Threads(target, python).waits
        for seed in range(80):
            target.memory = Scribbled(target, whole, seed)
            read = PythonWaits(target, python, waits, with_locals=False)
            found.add(str(read.tasks) + str(read._waits))
    assert len(found) > 1

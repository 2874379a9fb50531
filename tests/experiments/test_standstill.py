"""Which quiet jobs have hung, on recorded facts."""

import math

import pytest

from segdbg.experiments.standstill import WITH_A_DEADLOCK, WITHOUT_PROOF, Standstill
from segdbg.model.facts import Module, Process, Thread, Wait
from tests.analysis.builders import EXT, PID, SITE, called_from, conclude, found, hang, native, python

FOR_GOOD, FOR_A_WHILE, SLEEP = Wait(on="futex"), Wait(on="futex", timed=True), Wait(on="sleep", timed=True)
USERS, IN_QUEUE = [python("main")], [python("get", "/usr/lib/python3.12/queue.py"), python("main")]
MONITOR, IN_LIBRARY = [python("run", f"{SITE}/bar/monitor.py")], [python("poll", f"{SITE}/pool.py"), python("main")]
TASK = [python("run", "/usr/lib/python3.12/concurrent/futures/thread.py")]
NATIVE = [native("background")]


def standstill(*threads, **fields):
    """The first is the main thread."""
    made = [Thread(tid=PID + at, frames=frames, wait=wait) for at, (frames, wait) in enumerate(threads)]
    return Standstill([conclude(hang(*made))], **fields)


def polling(*threads):
    return standstill(*threads, polling=range(PID, PID + len(threads)))


CYCLE = [(USERS, Wait(on="mutex", owner=PID + 2)), (USERS, Wait(on="mutex", owner=PID + 1))]


@pytest.mark.parametrize(
    ("job", "patience"),
    [
        (standstill((USERS, FOR_GOOD), (IN_QUEUE, FOR_GOOD)), 0),
        (standstill((USERS, Wait(on="io", call="read"))), 0),
        (standstill((USERS, FOR_GOOD), (USERS, None)), math.inf),
        (standstill((USERS, SLEEP)), math.inf),
        (standstill((USERS, FOR_GOOD), (MONITOR, FOR_A_WHILE)), math.inf),
        (standstill((USERS, FOR_GOOD), (NATIVE, SLEEP)), math.inf),
        (standstill((USERS, Wait(on="io", call="recvfrom")), has_outside=True), math.inf),
        (standstill((USERS, Wait(on="io", call="flock"))), math.inf),
        (standstill((USERS, Wait(on="signal")), has_alarm=True), math.inf),
        (polling((USERS, SLEEP)), math.inf),
        (polling((IN_QUEUE, FOR_GOOD), (TASK, SLEEP)), math.inf),
        (polling((USERS, FOR_GOOD), (USERS, SLEEP)), math.inf),
        (polling((IN_LIBRARY, SLEEP), (IN_QUEUE, FOR_GOOD)), math.inf),
        (standstill((USERS, FOR_GOOD), has_alarm=True), math.inf),
        (polling((IN_LIBRARY, SLEEP), (USERS, Wait(on="futex", lock="Lock"))), math.inf),
        (standstill((USERS, FOR_GOOD), (NATIVE, FOR_A_WHILE)), math.inf),
        (polling((USERS, FOR_GOOD), (NATIVE, FOR_A_WHILE)), WITHOUT_PROOF),
        (polling((USERS, FOR_GOOD), (MONITOR, FOR_A_WHILE)), WITHOUT_PROOF),
        (polling((IN_LIBRARY, SLEEP), (USERS, FOR_GOOD)), WITHOUT_PROOF),
        (polling((USERS, SLEEP), *CYCLE), WITH_A_DEADLOCK),
    ],
)
def test_how_long_a_quiet_job_is_given(job, patience):
    assert job.patience == patience


def test_a_run_is_like_a_known_hang_only_if_nothing_else_will_wake():
    stuck, monitor = (USERS, FOR_GOOD), (MONITOR, FOR_A_WHILE)
    known = polling(stuck, monitor).places
    assert standstill(stuck, monitor, (NATIVE, FOR_A_WHILE)).is_like(known)
    assert not standstill(stuck, monitor, (USERS, SLEEP)).is_like(known)
    assert not standstill(stuck, monitor, (NATIVE, SLEEP)).is_like(known)
    assert not standstill(stuck, monitor, (NATIVE, None)).is_like(known)


@pytest.mark.parametrize(("library", "causes"), [(EXT, {"after-fork": "likely"}), ("/usr/lib/_multiprocessing.so", {})])
def test_a_forked_child_that_waits_alone_inside_a_package(library, causes):
    waiting = Thread(tid=PID, frames=[native("latch::wait", library), *called_from()], wait=FOR_GOOD)
    process = Process(pid=PID, forked=True, parent_threads=4)
    assert found(hang(waiting, process=process, modules=[Module(path=library, package="pkg")])) == causes

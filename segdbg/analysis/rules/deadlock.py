"""Threads that will wait for each other for ever."""

from segdbg.analysis import wording
from segdbg.analysis.culprit import working_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.waits import awaited_thread, find_cycle, wants_gil
from segdbg.frames.libraries import base_name
from segdbg.frames.origins import Origin, python_origin, users_frame
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import python_frames
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Thread

_RELEASE_THE_GIL = (
    "The native code must release the GIL before it waits (Py_BEGIN_ALLOW_THREADS, py::gil_scoped_release, or ctypes' "
    "CDLL for PyDLL). Until it does, call it from one thread only."
)


@finds(Cause.DEADLOCK)
def deadlock(facts: Facts) -> Diagnosis | None:
    if facts.kind == "crash" or (facts.signal is not None and facts.kind != "log"):
        return None
    cycle = find_cycle(facts)
    if not cycle:
        return _holder_is_blocked(facts) or _all_wait_for_locks(facts)
    if len(cycle) == 1:
        summary = f"{wording.thread_name(cycle[0])} waits for a mutex that it holds itself"
        advice = "Do not call into the library from a callback or signal handler that runs inside it."
    elif any(map(wants_gil, cycle)):
        summary, advice = "the thread that holds the GIL waits for one that needs the GIL", _RELEASE_THE_GIL
    else:
        summary = f"{len(cycle)} threads wait for each other"
        advice = "Have every thread take the locks in the same order, and hold none while it joins a thread."
    return Diagnosis(CERTAIN, summary, [_wait_of(thread, facts) for thread in cycle], advice)


def _holder_is_blocked(facts: Facts) -> Diagnosis | None:
    """A condition or a semaphore has no owner to follow, so no cycle can be shown."""
    holder = next((thread for thread in facts.threads if thread.gil == "held"), None)
    waiters = [thread for thread in facts.threads if thread.gil == "waiting"]
    if holder is None or not waiters or not _waits_for_a_thread(holder):
        return None
    # Any thread that runs, sleeps or reads may yet wake the holder.
    others = [thread for thread in facts.threads if thread is not holder and thread.gil != "waiting"]
    owner = next((thread for thread in others if holder.wait and thread.tid == holder.wait.owner), None)
    if owner and not _waits_for_a_thread(owner):
        return None
    confidence = LIKELY if all(map(_waits_for_a_thread, others)) else POSSIBLE
    summary = "a deadlock: the thread that holds the GIL waits, with no time limit, while others need the GIL"
    evidence = [_wait_of(thread, facts) for thread in (holder, *waiters[:2])]
    return Diagnosis(confidence, summary, evidence, _RELEASE_THE_GIL)


def _all_wait_for_locks(facts: Facts) -> Diagnosis | None:
    """Python's own locks record no owner, and another process or a signal may be what they all wait for."""
    in_python = [thread for thread in facts.threads if python_frames(thread)]
    if len(in_python) < 2 or not all(map(_waits_for_a_thread, facts.threads)):
        return None
    # A wait inside threading or queue is for an event, a result or work, which is how idle programs look.
    acquiring = [thread for thread in in_python if python_origin(python_frames(thread)[0].file) is not Origin.STDLIB]
    if len(acquiring) < 2:
        return None
    summary = "a deadlock: every thread waits for a lock with no time limit, so none is left to release one"
    advice = "Unless they wait for another process, have every thread take the locks in the same order."
    return Diagnosis(POSSIBLE, summary, [_wait_of(thread, facts) for thread in acquiring[:3]], advice)


def _waits_for_a_thread(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.on in ("mutex", "thread", "futex") and not thread.wait.timed


def _wait_of(thread: Thread, facts: Facts) -> str:
    on, owner = thread.wait.on if thread.wait else None, awaited_thread(thread, facts)
    if on == "thread":
        what = f"thread {owner} to end" if owner else "a thread to end"
    else:
        what = "the GIL" if wants_gil(thread) else "a mutex" if on == "mutex" else "a lock"
        what += f", held by {owner}" if owner else ""
    holds = " holds the GIL and" if thread.gil == "held" else ""
    return f"{wording.thread_name(thread)}{holds} waits for {what}{_place(thread, facts)}"


def _place(thread: Thread, facts: Facts) -> str:
    frame = working_frame(thread, facts)
    places = [wording.code_name(frame)] if frame and not is_plumbing(frame, facts) else []
    if frames := python_frames(thread):
        line = users_frame(frames)
        places.append(f"{base_name(line.file or '?')}:{line.line}")
    return f" (in {', from '.join(places)})" if places else ""

"""Threads, or tasks, that will wait for each other for ever."""

from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.wait_words import lock_name, task_name, task_wait, thread_name, thread_wait
from segdbg.analysis.waits import find_cycle, find_task_cycle, wants_gil
from segdbg.frames.origins import Origin, python_origin
from segdbg.frames.stacks import python_frames
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Thread

_LINKS_TOLD = 10
_RELEASE_THE_GIL = (
    "The native code must release the GIL before it waits (Py_BEGIN_ALLOW_THREADS, py::gil_scoped_release, or ctypes' "
    "CDLL for PyDLL). Until it does, call it from one thread only."
)


@finds(Cause.DEADLOCK)
def deadlock(facts: Facts) -> Diagnosis | None:
    signal = facts.signal
    if facts.kind == "killed" or (signal and signal.sender_pid not in (None, facts.process.pid)):
        return _among_threads(facts) or _among_tasks(facts)  # a watchdog may have ended it for that
    if facts.kind == "crash" or (signal is not None and facts.kind != "log"):
        return None
    rules = (_among_threads, _among_tasks, _owner_has_ended, _holder_is_blocked, _all_wait_for_locks)
    return next(filter(None, (rule(facts) for rule in rules)), None)


def _among_threads(facts: Facts) -> Diagnosis | None:
    cycle, confidence = find_cycle(facts), CERTAIN
    if not cycle:
        return None
    first = cycle[0]
    if len(cycle) == 1:
        summary = f"{thread_name(first)} waits for {lock_name(first)} that it holds itself"
        advice = "Do not call into the library from a callback or signal handler that runs inside it."
        if first.wait and first.wait.lock == "Lock":
            confidence = LIKELY  # another thread may release a plain Lock, as a signal
            advice = "Use an RLock, which its holder may take again. Never hold a thread's lock across an `await`."
    elif any(map(wants_gil, cycle)):
        summary, advice = "the thread that holds the GIL waits for one that needs the GIL", _RELEASE_THE_GIL
    else:
        summary = f"{len(cycle)} threads wait for each other"
        advice = "Have every thread take the locks in the same order, and hold none while it joins a thread."
    return Diagnosis(confidence, summary, [thread_wait(thread, facts) for thread in cycle], advice)


def _among_tasks(facts: Facts) -> Diagnosis | None:
    cycle = find_task_cycle(facts)
    if not cycle:
        return None
    noun = "greenlets" if cycle[0].kind == "greenlet" else "tasks"
    summary = f"{len(cycle):,} {noun} wait for each other" if cycle[1:] else f"{task_name(cycle[0])} waits for itself"
    evidence = list(map(task_wait, cycle[:_LINKS_TOLD], [*cycle[1:], cycle[0]]))
    if any(task.is_on_lock for task in cycle):
        advice = "Have every task take the locks in the same order, once each, and hold none while it awaits a task."
    else:
        advice = "Let one of them finish without the other, or pass the value through a queue or an event."
    if task := next((task for task in cycle if task.may_be_cancelled), None):
        return Diagnosis(POSSIBLE, summary, [*evidence, f"other code may yet cancel {task_name(task)}"], advice)
    return Diagnosis(CERTAIN, summary, evidence, advice)


def _owner_has_ended(facts: Facts) -> Diagnosis | None:
    """In a forked child this is `after-fork`."""
    thread = next((each for each in facts.threads if each.wait and each.wait.abandoned and not each.wait.timed), None)
    if thread is None or facts.process.forked:
        return None
    gone = "ended without releasing it" if facts.process.forked is False else "has ended, or was left behind by a fork"
    summary = f"{thread_name(thread)} waits for {lock_name(thread)} whose owner {gone}"
    advice = "Take the lock in a `with` statement, so that an exception releases it."
    return Diagnosis(CERTAIN, summary, [thread_wait(thread, facts)], advice)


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
    evidence = [thread_wait(thread, facts) for thread in (holder, *waiters[:2])]
    return Diagnosis(confidence, summary, evidence, _RELEASE_THE_GIL)


def _all_wait_for_locks(facts: Facts) -> Diagnosis | None:
    """A Lock taken by `acquire` has no known holder, and they may all wait for another process or a signal."""
    in_python = [thread for thread in facts.threads if python_frames(thread)]
    if len(in_python) < 2 or not all(map(_waits_for_a_thread, facts.threads)):
        return None
    # A wait inside threading or queue is for an event, a result or work, which is how idle programs look.
    acquiring = [thread for thread in in_python if python_origin(python_frames(thread)[0].file) is not Origin.STDLIB]
    if len(acquiring) < 2:
        return None
    summary = "a deadlock: every thread waits for a lock with no time limit, so none is left to release one"
    advice = "Unless they wait for another process, have every thread take the locks in the same order."
    return Diagnosis(POSSIBLE, summary, [thread_wait(thread, facts) for thread in acquiring[:3]], advice)


def _waits_for_a_thread(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.on in ("mutex", "thread", "futex") and not thread.wait.timed

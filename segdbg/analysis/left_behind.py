"""A forked child that waits for a thread which the fork did not copy."""

from msgspec.structs import replace

from segdbg.analysis import wording
from segdbg.analysis.culprit import working_frame
from segdbg.analysis.diagnosis import Diagnosis
from segdbg.analysis.wait_words import lock_name, thread_wait
from segdbg.frames.libraries import OPENMP, belongs_to
from segdbg.frames.origins import Origin, python_origin
from segdbg.frames.stacks import current_call, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE
from segdbg.model.facts import Facts, Thread, Wait

_THREADS_NAMED = 3


def waits_for_lost_thread(facts: Facts) -> Diagnosis | None:
    process, lost = facts.process, facts.interpreter.lost_threads if facts.interpreter else []
    if not process.forked or facts.kind == "crash":
        return None
    names = ", ".join(f'"{name}"' for name in lost[:_THREADS_NAMED]) + ", …" * (len(lost) > _THREADS_NAMED)
    origin = [f"a fork copies only one thread. It knows of, but does not have, {names}"] if lost else []
    if not lost and (process.parent_threads or 0) > 1:
        origin = [f"its parent has {process.parent_threads} threads, and a fork copies only one"]
    # Any thread that is not blocked for good may have the lock, or may yet release it.
    blocked = [(each, each.wait) for each in facts.threads if each.wait and not each.wait.timed]
    is_still = sum(wait.on in ("futex", "mutex", "thread") for _, wait in blocked) == len(facts.threads)
    for thread, wait in blocked:
        if origin and is_still and _names_an_idle_thread(wait, facts):
            origin = [*origin, f"the lock names thread {wait.owner}, but that is idle and may have a lost thread's id"]
            wait = replace(wait, owner=None)
            thread = replace(thread, wait=wait)
        what = f"{lock_name(thread)} whose holder was left behind in its parent"
        if wait.abandoned:
            confidence = CERTAIN if (process.parent_threads or 0) > 1 else LIKELY  # or its owner ended in the child
        elif not (origin and is_still and wait.on == "futex" and wait.owner is None):
            continue
        elif wait.lock:
            others = (each for each in facts.threads if each is not thread)
            confidence = POSSIBLE if any(map(_may_hold_a_lock, others)) else LIKELY
        elif len(facts.threads) == 1 and any(belongs_to(each.module, OPENMP) for each in current_call(thread, facts)):
            confidence, what = LIKELY, "OpenMP's threads, which were left behind in its parent"
        elif len(facts.threads) == 1 and (package := _package_at_work(thread, facts)):
            confidence, what = LIKELY, f"a thread of {package}, which was left behind in its parent"
        else:
            continue
        evidence = [thread_wait(thread, facts), *origin]
        return Diagnosis(confidence, f"a forked child waits for {what}", evidence, wording.USE_SPAWN)
    return None


def _package_at_work(thread: Thread, facts: Facts) -> str | None:
    """Python's own semaphores may be shared with other processes, so they do not count."""
    frame = working_frame(thread, facts)
    module = facts.module_at(frame.module) if frame else None
    return module.package if module and "-packages/" in module.path else None


def _names_an_idle_thread(wait: Wait, facts: Facts) -> bool:
    """A thread that the child starts is given the stack of a lost one, and with it the id that locks record."""
    owner = next((each for each in facts.threads if wait.lock and each.tid == wait.owner), None)
    return bool(owner and owner.wait and not (wait.taken_at or owner.wait.lock or _may_hold_a_lock(owner)))


def _may_hold_a_lock(thread: Thread) -> bool:
    """One that it took by `acquire`, which leaves no trace. The standard library's idle threads hold none."""
    return any(python_origin(frame.file) is not Origin.STDLIB for frame in python_frames(thread))

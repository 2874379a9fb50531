"""Threads that were in the same code at once."""

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame, working_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.overflow import overflow_confidence
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.libraries import base_name
from segdbg.frames.origins import Origin, package_path, python_origin, users_frame
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import current_call, frame_key, native_frames, own_frames, python_frames
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Frame, Thread

_POOL_WORKERS = (("concurrent/futures/thread.py", "_worker"), ("multiprocessing/pool.py", "worker"))
_TAKE_TURNS = "put a threading.Lock around the calls. If the crash stays, this was not the cause."


@finds(Cause.CONCURRENT_ENTRY)
def concurrent_entry(facts: Facts) -> Diagnosis | None:
    thread, culprit = facts.crashed_thread, culprit_frame(facts)
    # A library's own workers are meant to run together, and have no Python frames.
    if thread is None or not python_frames(thread) or not faults.may_be_bad_memory(facts):
        return None
    found = None if culprit is None or is_plumbing(culprit, facts) else _in_one_library(thread, culprit, facts)
    return found or (None if overflow_confidence(facts) else _side_by_side(thread, facts))


def _in_one_library(thread: Thread, culprit: Frame, facts: Facts) -> Diagnosis | None:
    if culprit.module is None:
        return None
    if libraries.belongs_to(culprit.module, libraries.ONE_THREAD_ONLY) and (
        found := _shared_unsafely(culprit.module, facts)
    ):
        return found
    if overflow_confidence(facts):
        return None
    mine = _code_in(culprit.module, thread, facts)
    others = [each for each in facts.threads if each is not thread and _is_at_work_in(culprit.module, each, facts)]
    if not others:
        return None
    # One that waits for the GIL is in the middle of a call, but was not running beside this thread just then.
    running = [other for other in others if other.gil != "waiting"]
    in_same_code = [other for other in running if mine & _code_in(culprit.module, other, facts)]
    other = (in_same_code or others)[0]
    doing = working_frame(other, facts)
    return Diagnosis(
        confidence=POSSIBLE,  # the workers of a pool are in one function at a plain bug too
        summary=f"{len(others) + 1} threads were at work in {base_name(culprit.module)} at once, which may be unsafe",
        evidence=[f"{wording.thread_name(other)} was in {wording.code_name(doing or culprit)}"],
        advice=f"Give each thread its own objects, or {_TAKE_TURNS}",
        advises_first=True,
    )


def _side_by_side(thread: Thread, facts: Facts) -> Diagnosis | None:
    """No GIL kept another thread out, and that one has run on for a moment since the fault."""
    is_free_threaded = bool(facts.interpreter and facts.interpreter.free_threaded)
    if (thread.gil != "released" and not is_free_threaded) or (facts.interpreter and facts.interpreter.finalizing):
        return None
    caller = users_frame(python_frames(thread))
    for other in facts.threads:
        frames = python_frames(other)
        is_running = bool(frames) and other is not thread and (other.wait is None or other.wait.on == "gil")
        if is_running and not is_idle(other) and (_is_in(caller, other) or is_free_threaded):
            without = "this Python has no GIL" if is_free_threaded else "the GIL was released"
            evidence = [f"{wording.thread_name(other)} was running {users_frame(frames).function}"]
            advice = (
                f"{'Set PYTHON_GIL=1' if is_free_threaded else 'Give each thread its own objects'}, or {_TAKE_TURNS}"
            )
            return Diagnosis(
                POSSIBLE, f"{without}, and two threads may have raced", evidence, advice, advises_first=True
            )
    return None


def _shared_unsafely(module: str, facts: Facts) -> Diagnosis | None:
    """The other thread runs on for a moment after the fault, so it may have left the library when it is stopped."""
    crashed = facts.crashed_thread
    if crashed is None or crashed.gil == "held":
        return None  # the GIL made the threads take turns
    # It is entered through its binding, so the two count as one.
    used = {frame.module for frame in own_frames(current_call(crashed, facts), facts)}
    used = {path for path in used if path and not libraries.belongs_to(path, libraries.FOREIGN_CALLERS)}
    caller = users_frame(python_frames(crashed))
    others = [thread for thread in facts.threads if thread is not crashed and not is_idle(thread)]
    inside = [
        (LIKELY, f"{wording.thread_name(other)} was in {wording.code_name(frame)}")
        for other in others
        if python_frames(other) and not _waits_its_turn(other, facts)
        for frame in native_frames(other)
        if frame.module in used
    ]
    nearby = [
        (POSSIBLE, f"{wording.thread_name(other)} was running {caller.function} too")
        for other in others
        if _is_in(caller, other)
    ]
    # A pool starts a second worker only while the first is busy. h5py makes its callers take turns.
    in_pool = [
        (LIKELY, f"{wording.thread_name(other)} works for a thread pool too, and the GIL was released")
        for other in facts.threads
        if other is not crashed and _is_pool_worker(crashed) and _is_pool_worker(other)
        if not _has_other_work(other, crashed)
        if facts.package_at(module) != "h5py" and not any(map(_waits_in_users_code, facts.threads))
    ]
    if not (inside or in_pool or nearby):
        return None
    confidence, evidence = (inside or in_pool or nearby)[0]
    were = "were" if inside else "may have been"
    summary = f"two threads {were} using {base_name(module)} at once, which its usual builds do not allow"
    return Diagnosis(confidence, summary, [evidence], f"Let one thread in at a time: {_TAKE_TURNS}", advises_first=True)


def _is_in(caller: Frame, thread: Thread) -> bool:
    return any((frame.file, frame.function) == (caller.file, caller.function) for frame in python_frames(thread))


def _is_pool_worker(thread: Thread) -> bool:
    paths = ((package_path(frame.file), frame.function) for frame in python_frames(thread))
    return any(each in _POOL_WORKERS for each in paths)


def _has_other_work(worker: Thread, crashed: Thread) -> bool:
    its, crasheds = (
        {(frame.file, frame.function) for frame in python_frames(each) if python_origin(frame.file) is Origin.USER}
        for each in (worker, crashed)
    )
    return bool(its) and its.isdisjoint(crasheds)


def _waits_in_users_code(thread: Thread) -> bool:
    """As a worker does that waits for the user's own lock."""
    waits = thread.wait is not None and thread.wait.on == "futex" and _is_pool_worker(thread)
    return waits and python_origin(python_frames(thread)[0].file) is Origin.USER


def _is_at_work_in(module: str, thread: Thread, facts: Facts) -> bool:
    if (is_idle(thread) and thread.gil != "waiting") or not python_frames(thread):
        return False
    frame = working_frame(thread, facts)
    return frame is not None and frame.module == module and not _waits_its_turn(thread, facts)


def _waits_its_turn(thread: Thread, facts: Facts) -> bool:
    """Waiting for the library's own mutex is the lock doing its job. Waiting for malloc's is not."""
    locking = any(plain_name(each.function).startswith("pthread_mutex") for each in current_call(thread, facts))
    return thread.wait is not None and locking


def _code_in(module: str, thread: Thread, facts: Facts) -> set[str]:
    own = own_frames(current_call(thread, facts), facts)
    specific = (frame for frame in own if not is_named(frame, functions.GENERIC_HELPERS))
    return {frame_key(frame) for frame in specific if frame.module == module}

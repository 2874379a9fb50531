"""Threads and forks that broke the rules of the code that they ran."""

import re
from itertools import dropwhile, takewhile

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame, working_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.left_behind import waits_for_lost_thread
from segdbg.analysis.overflow import overflow_confidence
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.libraries import base_name
from segdbg.frames.origins import Origin, package_path, python_origin, users_frame
from segdbg.frames.plumbing import is_blank, is_foreign_call, is_interpreter, is_plumbing, is_python_api, is_runtime
from segdbg.frames.stacks import current_call, frame_key, native_frames, own_frames, passes_through, python_frames
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Frame, Thread

_NEEDS_NO_GIL = re.compile(
    r"PyGILState_\w+|PyEval_(?:Restore|Save|Acquire|Release)\w+|PyThread_\w+|PyThreadState_(?:New|Delete\w*|Swap|Attach)"
    r"|PyMem_Raw\w+|PyMutex_\w+|PyOS_\w+|Py_(?:FatalError\w*|AddPendingCall|Is\w+|Initialize\w*|Finalize\w*|Exit\w*)"
    r"|Py_(?:\w*Main|Decode\w+|Encode\w+|\w+Interpreter\w*)|PyInterpreterState_\w+|PyErr_SetInterrupt\w*|take_gil"
)
_SAYS_NO_GIL = re.compile(
    r"without holding the GIL|with the GIL held|PyThreadState_Get: no current thread|GIL is either not held"
    r"|PyGILState_Check\(\) failure"
)
_SAYS_FORKED = re.compile(r"in forked subprocess|in another thread when fork")
_USES_A_THREAD = re.compile(r"pthread_(?:\w*join\w*|detach|cancel)|std::thread::(?:join|detach)")
_MANAGES_THREADS = re.compile(r"pthread_|blas_thread_|exec_blas|_set_num_threads")
_POOL_WORKERS = (("concurrent/futures/thread.py", "_worker"), ("multiprocessing/pool.py", "worker"))
_TAKE_TURNS = "put a threading.Lock around the calls. If the crash stays, this was not the cause."
_FORK_UNSAFE = {"OpenMP": libraries.OPENMP, "BLAS": libraries.BLAS, "CUDA": libraries.CUDA, "ROCm": libraries.ROCM}


@finds(Cause.MISSING_GIL)
def missing_gil(facts: Facts) -> Diagnosis | None:
    interpreter = facts.interpreter
    # Shutdown takes thread states away from threads that did nothing wrong.
    if interpreter and (interpreter.free_threaded or interpreter.finalizing):
        return None
    if _SAYS_NO_GIL.search(faults.last_words(facts)):
        confidence, called, evidence = (
            faults.trust_in_words(facts),
            "Python's C API was called",
            "its last words say so",
        )
    elif (entry := _entry_without_gil(facts)) and (thread := facts.crashed_thread):
        api, caller = entry
        # An extension or ctypes can only have called the public API, even if a tail call left just a helper's frame.
        from_outside = is_foreign_call(caller) or libraries.may_be_extension(caller.module)
        confidence = LIKELY if is_python_api(api.function) or from_outside else POSSIBLE
        by = "ctypes" if is_foreign_call(caller) else wording.code_name(caller)
        called = f"{by} called {wording.code_name(api) if api.function else 'into the interpreter'}"
        evidence = "this thread had released the GIL" if thread.gil else "Python does not know this thread"
    else:
        return None
    advice = "The native code must put PyGILState_Ensure and PyGILState_Release around its use of Python objects."
    if faults.came_through_ctypes(facts):
        advice += " With ctypes, load such a library by PyDLL, not CDLL."
    return Diagnosis(confidence, f"{called} without holding the GIL", [evidence], advice)


@finds(Cause.AFTER_FORK)
def after_fork(facts: Facts) -> Diagnosis | None:
    process = facts.process
    if _SAYS_FORKED.search(faults.last_words(facts)):
        runtime, evidence = "a runtime", ["its last words say so"]
        confidence = faults.trust_in_words(facts, backed=bool(process.forked))
    elif process.forked and (process.parent_threads or 0) > 1 and (runtime_found := _fork_unsafe_runtime(facts)):
        runtime, confidence = runtime_found, LIKELY if _fork_explains_it(facts, runtime_found) else POSSIBLE
        evidence = [f"its parent has {process.parent_threads} threads, and a fork copies only one"]
    else:
        return waits_for_lost_thread(facts) or _in_fork_handler(facts)
    summary = f"a forked child was using {runtime}, whose threads and state do not survive a fork"
    return Diagnosis(confidence, summary, evidence, wording.USE_SPAWN)


def _in_fork_handler(facts: Facts) -> Diagnosis | None:
    """An abort there is a refusal, which `failed-check` tells of."""
    if faults.ended_itself(facts) or not faults.in_fork_handler(facts) or not (frame := culprit_frame(facts)):
        return None
    summary = f"it happened in the code that {facts.package_at(frame.module) or base_name(frame.module)} runs at a fork"
    is_new_child = facts.process.forked and len(facts.threads) == 1
    evidence = [f"fork() called {wording.code_name(frame)}"]
    return Diagnosis(LIKELY if is_new_child else POSSIBLE, summary, evidence, wording.USE_SPAWN, advises_first=True)


@finds(Cause.CONCURRENT_ENTRY)
def concurrent_entry(facts: Facts) -> Diagnosis | None:
    thread, culprit = facts.crashed_thread, culprit_frame(facts)
    if thread is None or culprit is None or culprit.module is None or is_plumbing(culprit, facts):
        return None
    # A pool's workers are meant to run together, and have no Python frames.
    if not python_frames(thread) or not faults.may_be_bad_memory(facts):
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
        advises_first=bool(in_same_code),
    )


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
        if any((frame.file, frame.function) == (caller.file, caller.function) for frame in python_frames(other))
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


def _entry_without_gil(facts: Facts) -> tuple[Frame, Frame] | None:
    """The frame by which native code entered the interpreter, and that code's own."""
    thread = facts.crashed_thread
    if thread is None or thread.gil in ("held", "waiting") or not any(each.gil for each in facts.threads):
        return None
    if faults.was_sent(facts) and faults.signal_name(facts) != "SIGABRT":
        return None
    frames = native_frames(thread)
    known = takewhile(lambda frame: not is_foreign_call(frame) and not is_blank(frame), frames)
    inside = list(takewhile(lambda frame: is_plumbing(frame, facts), known))
    entered = [frame for frame in inside if is_interpreter(frame, facts) or is_python_api(frame.function)]
    if not entered or len(inside) == len(frames) or _NEEDS_NO_GIL.fullmatch(plain_name(entered[-1].function)):
        return None
    # Python code that was running properly may have released the GIL itself.
    loops = [is_named(frame, functions.EVAL_LOOP) for frame in entered]  # two in a row, in a tail-call build
    if any(dropwhile(bool, loops)):
        return None
    return entered[-1], frames[len(inside)]


def _fork_unsafe_runtime(facts: Facts) -> str | None:
    """Code that such a runtime merely called, as OpenMP calls a loop's body, does not count."""
    thread = facts.crashed_thread or next(iter(facts.threads), None)
    frame = working_frame(thread, facts)
    if frame is None or frame.module is None:
        return None
    if known := [name for name, family in _FORK_UNSAFE.items() if libraries.belongs_to(frame.module, family)]:
        return known[0]
    # Any other library is to blame if it joins or cancels a thread that the fork did not copy.
    innermost = list(takewhile(is_runtime, current_call(thread, facts)))
    if len(facts.threads) == 1 and not is_plumbing(frame, facts) and passes_through(innermost, _USES_A_THREAD):
        return facts.package_at(frame.module) or base_name(frame.module)
    return None


def _fork_explains_it(facts: Facts, runtime: str) -> bool:
    if facts.signal is None:
        # A child that has threads again started them itself, and so has a pool that works.
        return len(facts.threads) == 1 and facts.threads[0].wait is not None
    # BLAS mostly survives a fork, and a wrong argument crashes its arithmetic in any process.
    if runtime == "BLAS" and not any(_MANAGES_THREADS.search(each.function or "") for each in _innermost(facts)):
        return False
    mapping = facts.mapping_at(facts.fault_address)
    return faults.signal_name(facts) in ("SIGSEGV", "SIGABRT") and not (mapping and mapping.readable)


def _innermost(facts: Facts) -> list[Frame]:
    """The crashed thread's working frame, and the runtime's frames that it called."""
    call, working = current_call(facts.crashed_thread, facts), working_frame(facts.crashed_thread, facts)
    return [*takewhile(is_runtime, call), *filter(None, [working])]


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

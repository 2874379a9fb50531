"""Threads and forks that broke the rules of the code that they ran."""

import re
from itertools import dropwhile, takewhile

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame, working_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.left_behind import waits_for_lost_thread
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.libraries import base_name
from segdbg.frames.plumbing import is_blank, is_foreign_call, is_interpreter, is_plumbing, is_python_api, is_runtime
from segdbg.frames.stacks import current_call, native_frames, passes_through
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Frame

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

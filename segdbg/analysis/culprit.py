"""Where it crashed: the innermost native frame that is not plumbing."""

from itertools import takewhile

from segdbg.analysis.overflow import overflow_confidence, stack_consumer
from segdbg.frames import functions
from segdbg.frames.functions import is_named
from segdbg.frames.plumbing import is_blank, is_foreign_call, is_inlined_api, is_interpreter, is_python_api, is_runtime
from segdbg.frames.stacks import current_call, native_frames, own_frames, passes_through, past_dying
from segdbg.model.facts import Facts, Frame, Thread
from segdbg.model.report import Culprit


def find_culprit(facts: Facts) -> Culprit | None:
    frame = culprit_frame(facts)
    if frame is None:
        return None
    module = facts.module_at(frame.module)
    package, version = (module.package, module.version) if module else (None, None)
    return Culprit(function=frame.function, module=frame.module, offset=frame.offset, package=package, version=version)


def culprit_frame(facts: Facts) -> Frame | None:
    if overflow_confidence(facts) and (consumer := stack_consumer(facts)):
        return consumer.frame
    return working_frame(facts.crashed_thread, facts)


def working_frame(thread: Thread | None, facts: Facts) -> Frame | None:
    """The frame that says best what this thread was doing."""
    call = current_call(thread, facts)
    called = list(takewhile(lambda frame: not is_foreign_call(frame), call))
    if own := own_frames(called, facts):
        return _past_generic_helpers(own)
    if len(called) < len(call):
        # Blame the C function that ctypes or cffi was asked to call, even if it is in libc.
        known = [frame for frame in reversed(called) if not is_blank(frame)]
        return next(iter(known or own_frames(call, facts)), None)
    # In a stripped interpreter, the eval loop's cold part and its tail-called handlers have no names.
    beyond = native_frames(thread)[len(call) :][:1]
    nameless = (frame for frame in beyond if not call and not frame.function and is_interpreter(frame, facts))
    eval_loop = passes_through(beyond, functions.EVAL_LOOP) or next(nameless, None)
    return _in_interpreter(call, facts) or eval_loop or _in_runtime(call, facts)


def _past_generic_helpers(own: list[Frame]) -> Frame:
    """Say `Index::find`, not the `std::vector` method in it, but never move the blame to another library."""
    same_library = takewhile(lambda frame: frame.module == own[0].module, own)
    specific = (frame for frame in same_library if not is_named(frame, functions.GENERIC_HELPERS))
    return next((frame for frame in specific if not is_python_api(frame.function)), own[0])


def _in_interpreter(call: list[Frame], facts: Facts) -> Frame | None:
    """No extension was running, so the interpreter's own code is the place."""
    inside = (frame for frame in past_dying(call) if is_interpreter(frame, facts) and not is_runtime(frame))
    return next((frame for frame in inside if not is_inlined_api(frame)), None)


def _in_runtime(call: list[Frame], facts: Facts) -> Frame | None:
    """If no caller is known, a fault inside libc is blamed on libc. An abort is not, since a caller asked for it."""
    if facts.signal is None or facts.signal.name == "SIGABRT" or past_dying(call) != call or not call:
        return None
    return None if is_blank(call[0]) or is_named(call[0], functions.OTHER_ENDINGS) else call[0]

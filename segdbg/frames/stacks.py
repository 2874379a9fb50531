"""The parts of a stack that the conclusions are drawn from."""

import re
from functools import lru_cache
from itertools import takewhile

from segdbg.frames import functions
from segdbg.frames.functions import ENDINGS, is_named, plain_name
from segdbg.frames.libraries import library_name
from segdbg.frames.plumbing import is_plumbing, is_runtime
from segdbg.model.facts import Facts, Frame, Thread

# How many innermost frames are searched for an abort or a crash handler.
_DEPTH_OF_DYING = 48
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")  # numba puts one in the name of a parallel loop
_OWNER_OF_LAMBDA = re.compile(r"\b(\w+)\([^()]*\)(?: const)?::\{lambda")


def native_frames(thread: Thread | None) -> list[Frame]:
    return [frame for frame in thread.frames if frame.kind == "native"] if thread else []


def python_frames(thread: Thread | None) -> list[Frame]:
    return [frame for frame in thread.frames if frame.kind == "python"] if thread else []


def main_thread(facts: Facts) -> Thread | None:
    if facts.process.pid is None:
        return None
    return next((thread for thread in facts.threads if thread.tid == facts.process.pid), None)


def was_freed_by_another_thread(facts: Facts) -> bool:
    freed, user = facts.memory_error.freed if facts.memory_error else None, facts.crashed_thread
    return bool(freed and user and freed.tid and user.tid and freed.tid != user.tid)


def current_call(thread: Thread | None, facts: Facts) -> list[Frame]:
    """The native frames from the innermost out to the Python code that called them, or to where the stack is lost.

    It is empty when the eval loop itself was running.
    """
    if thread is None:
        return []
    frames = thread.frames
    if facts.kind == "log":
        # In a log a gap does not end the call: it marks frames left out, or a Python stack that was printed apart.
        before_python = takewhile(lambda frame: frame.kind != "python", frames)
        frames = _past_crash_handler([frame for frame in before_python if frame.kind == "native"])
    return list(takewhile(lambda frame: frame.kind == "native" and not is_named(frame, functions.EVAL_LOOP), frames))


def crashed_call(facts: Facts) -> list[Frame]:
    return current_call(facts.crashed_thread, facts)


def past_dying(frames: list[Frame]) -> list[Frame]:
    """Drop the frames, often nameless, that are inside the outermost call to abort, throw or log a fatal error."""
    return frames[max(_positions(frames, *ENDINGS), default=0) :]


def own_frames(frames: list[Frame], facts: Facts) -> list[Frame]:
    """The frames that are not plumbing."""
    # Classify each function once, because a recursion repeats a few of them a thousand times.
    kinds = {(frame.function, frame.module, frame.inlined): frame for frame in frames}
    own = {kind for kind, frame in kinds.items() if not is_plumbing(frame, facts)}
    return [frame for frame in past_dying(frames) if (frame.function, frame.module, frame.inlined) in own]


def passes_through(frames: list[Frame], *lists: re.Pattern[str]) -> Frame | None:
    """The innermost frame that is named in one of the lists."""
    return next((frame for frame in frames if is_named(frame, *lists)), None)


def frame_key(frame: Frame) -> str:
    """Names a frame's code the same way in every run, wherever it was installed and loaded."""
    return _function_key(frame.function) if frame.function else f"{library_name(frame.module)}+{frame.offset or '?'}"


@lru_cache(maxsize=4096)
def _function_key(function: str) -> str:
    # One template often runs many functions' lambdas, and only its arguments tell whose.
    owner = _OWNER_OF_LAMBDA.search(function)
    return _ADDRESS.sub("", plain_name(function)) + (f" {owner[1]}" if owner else "")


def _positions(frames: list[Frame], *lists: re.Pattern[str]) -> list[int]:
    return [index for index, frame in enumerate(frames[:_DEPTH_OF_DYING]) if is_named(frame, *lists)]


def _past_crash_handler(frames: list[Frame]) -> list[Frame]:
    if trampolines := _positions(frames, functions.SIGNAL_TRAMPOLINES):
        return frames[trampolines[-1] + 1 :]
    start = 0
    for index, frame in enumerate(frames[:_DEPTH_OF_DYING]):
        if is_named(frame, functions.CRASH_HANDLERS):
            start = index + 1
        elif frame.function and not is_runtime(frame):
            break
    # With nothing beneath it, what looked like a handler is all that there is to go on.
    return frames[start:] or frames

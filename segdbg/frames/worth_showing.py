"""Which frames the short view shows. It leaves out those that every stack has, such as start-up and call dispatch."""

import re
from collections.abc import Iterator
from itertools import takewhile

from segdbg.frames import functions, origins
from segdbg.frames.libraries import FOREIGN_CALLERS, belongs_to, is_c_library, is_python_library
from segdbg.frames.plumbing import is_glue, is_interpreter
from segdbg.frames.stacks import passes_through, past_dying
from segdbg.model.facts import Facts, Frame, Thread

_STARTUP = re.compile(r"_start|_*libc_start_(call_)?main(_impl)?|_*(GI_+)?clone3?|start_thread|thread_start")
# These interpreter frames are shown at any depth, because they say what the interpreter was in the middle of.
_PHASES = re.compile(r"Py_Finalize(Ex)?|gc_collect_main|_PyGC_Collect|atexit_callfuncs|_?take_gil|Py_Exit")
_DISPATCH = re.compile(
    r"[vV]ectorcall|^_?PyEval_(Eval|Vector)|^_?PyObject_(MakeTp)?Call|^cfunction_call$|^call_function$"
    r"|^_?TAIL_CALL_"
)
_FROZEN_HELPERS = ("<frozen runpy>", "<frozen importlib.util>")


def telling_frames(thread: Thread, facts: Facts) -> Iterator[int]:
    """The indices of the frames to show. The interpreter's are among them only if it was itself what was running."""
    frames = thread.frames
    first, last = _first_worth_showing(thread), _last_before_startup(frames)
    has_python = any(frame.kind == "python" for frame in frames)
    through_ffi = any(frame.function == "ffi_call" for frame in frames)
    innermost, previous = True, frames[first] if frames else Frame(kind="gap")
    for index, frame in enumerate(frames[first:], first):
        if frame.kind == "python":
            innermost = False
            telling = not origins.is_importlib(frame) and frame.file not in _FROZEN_HELPERS
        elif is_interpreter(frame, facts):
            named_call = bool(frame.function) and not frame.inlined and not _DISPATCH.search(frame.function or "")
            marks_phase = bool(_PHASES.fullmatch(frame.function or "")) and frame.function != previous.function
            telling = marks_phase or (innermost and (named_call or not has_python))
        elif through_ffi and belongs_to(frame.module, FOREIGN_CALLERS):
            innermost = False
            telling = frame.function == "ffi_call"
        else:
            telling = index <= last and not _only_passes_on(frame, previous, is_innermost=innermost)
            innermost = innermost and is_c_library(frame.module)
        if telling or index == first:
            previous = frame
            yield index


def _only_passes_on(frame: Frame, callee: Frame, *, is_innermost: bool) -> bool:
    """Whether it is a binding's glue. Without debug info the user's code may be inlined in that, so one frame stays."""
    if "__pyx_" in (frame.symbol or "") and frame.function == callee.function:
        return frame.symbol != callee.symbol  # Cython's wrappers are named after the function that they wrap
    return not is_innermost and is_glue(frame) and (frame.line is not None or frame.module == callee.module)


def _first_worth_showing(thread: Thread) -> int:
    """Skip the inside of the call that aborted, or of the libc call that a thread waits in: it is always the same."""
    in_libc = list(takewhile(lambda frame: is_c_library(frame.module), thread.frames))
    if thread.crashed:
        if not passes_through(in_libc, functions.ABORT):
            return 0
        call = list(
            takewhile(lambda frame: frame.kind == "native" and not is_python_library(frame.module), thread.frames)
        )
        ending = len(call) - len(past_dying(call))
        # Of libc's frames only the one that was called stays, such as `free`, unless libc is all that there is.
        is_called = len(in_libc) < len(thread.frames) and not passes_through(
            in_libc, functions.EXITING, functions.FORKING
        )
        return max(ending, len(in_libc) - 1) if is_called and in_libc[-1].function else ending
    return len(in_libc) - 1 if in_libc and in_libc[-1].function and len(in_libc) < len(thread.frames) else 0


def _last_before_startup(frames: list[Frame]) -> int:
    last = len(frames) - 1
    while last > 0 and (_STARTUP.fullmatch(frames[last].function or "") or is_c_library(frames[last].module)):
        last -= 1
    return len(frames) - 1 if last == 0 and is_c_library(frames[0].module) else last

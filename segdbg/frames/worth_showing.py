"""The frames that every stack has, and that a reader is better off without."""

import re
from collections.abc import Iterator
from itertools import takewhile

from segdbg.frames import origins
from segdbg.frames.libraries import base_name
from segdbg.model.facts import Facts, Frame, Thread

_STARTUP = re.compile(r"_start|_*libc_start_(call_)?main(_impl)?|_*(GI_+)?clone3?|start_thread|thread_start")
_ABORT = re.compile(r"(__GI_)?abort")
_PHASES = re.compile(r"Py_Finalize(Ex)?|gc_collect_main|_PyGC_Collect|atexit_callfuncs|_?take_gil|Py_Exit")
_DISPATCH = re.compile(
    r"[vV]ectorcall|^_?PyEval_(Eval|Vector)|^_?PyObject_(MakeTp)?Call|^cfunction_call$|^call_function$"
)
_FOREIGN_CALL = re.compile(r"libffi[.-]|_ctypes\.")
_PYTHON_PLUMBING = ("<frozen importlib", "<frozen runpy")
_C_LIBRARY = re.compile(r"lib(c|pthread)[.-]")


def telling_frames(thread: Thread, facts: Facts) -> Iterator[int]:
    """Their indices. The interpreter's own frames stay where they are innermost: there they are what was running."""
    frames = thread.frames
    first, last = _first_worth_showing(thread), _last_before_startup(frames)
    has_python = any(frame.kind == "python" for frame in frames)
    through_ffi = any(frame.function == "ffi_call" for frame in frames)
    innermost, previous = True, None
    for index, frame in enumerate(frames[first:], first):
        if frame.kind == "python":
            innermost = False
            telling = not (frame.file or "").startswith(_PYTHON_PLUMBING)
        elif origins.is_interpreter(frame, facts):
            named_call = bool(frame.function) and not frame.inlined and not _DISPATCH.search(frame.function or "")
            marks_phase = bool(_PHASES.fullmatch(frame.function or "")) and frame.function != previous
            telling = marks_phase or (innermost and (named_call or not has_python))
        elif through_ffi and _FOREIGN_CALL.match(base_name(frame.module or "")):
            innermost = False
            telling = frame.function == "ffi_call"
        else:
            innermost = innermost and _in_c_library(frame)
            telling = index <= last
        if telling or index == first:
            previous = frame.function
            yield index


def _in_c_library(frame: Frame) -> bool:
    return bool(_C_LIBRARY.match(base_name(frame.module or "")))


def _first_worth_showing(thread: Thread) -> int:
    """How the C library aborts, or how it waits, is always the same."""
    names = [frame.function or "" for frame in takewhile(_in_c_library, thread.frames)]
    if thread.crashed:
        return next((index for index, name in enumerate(names) if _ABORT.fullmatch(name)), 0)
    called = len(names) - 1
    return called if names and names[called] and len(names) < len(thread.frames) else 0


def _last_before_startup(frames: list[Frame]) -> int:
    last = len(frames) - 1
    while last > 0 and (_STARTUP.fullmatch(frames[last].function or "") or _in_c_library(frames[last])):
        last -= 1
    return len(frames) - 1 if last == 0 and _in_c_library(frames[0]) else last

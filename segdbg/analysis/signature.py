"""A short name for a bug that stays the same across runs, addresses, install paths and machines."""

import hashlib
import os
import re
from itertools import takewhile

from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.location import python_thread
from segdbg.analysis.overflow import recursing_python, stack_consumer
from segdbg.analysis.waits import find_cycle, find_task_cycle
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named
from segdbg.frames.libraries import belongs_to
from segdbg.frames.origins import Origin, python_origin
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import crashed_call, current_call, frame_key, own_frames, python_frames
from segdbg.model.causes import Cause, Trait
from segdbg.model.facts import Facts, Frame, Thread

_METHOD = "v1"
# How many frames, and how many words of a message, are hashed. A change to either needs a new `_METHOD`.
_DEPTH = 3
_WORDS = 16

_SOURCE_LINE = re.compile(r"\b[\w+-]{1,80}\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|rs|f|f90|pyx)\"?:\d+")
_EXCEPTION_TYPE = re.compile(r"(?<=an instance of ')[^']+")
_QUOTED = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")
_CHANGEABLE = re.compile(r"[\d/]")


def find_signature(facts: Facts, causes: set[Cause]) -> str:
    """`causes` are those found with confidence."""
    digest = hashlib.sha256("\n".join(_parts(facts, causes)).encode(errors="replace")).hexdigest()
    return f"{_METHOD}-{digest[:12]}"


def _parts(facts: Facts, causes: set[Cause]) -> list[str]:
    """What is hashed. Neither the address nor the kind of fault is in it: one bad pointer gives several."""
    traits = {trait for trait in Trait for cause in causes if trait in cause.traits}
    if facts.signal is None and facts.is_of_live_process:
        places = [_thread_place(thread, facts) for thread in find_cycle(facts)]
        places = places or [" ".join(_waiting_lines(Thread(frames=task.frames))) for task in find_task_cycle(facts)]
        if not places and facts.process.worker_signal and (busy := _busy_functions(python_thread(facts))):
            return ["busy", *busy]
        return ["waiting", *sorted(places or [_thread_place(python_thread(facts), facts)])]
    parts = [(facts.signal and facts.signal.name) or "unknown"]
    if Trait.FROM_OUTSIDE in traits:
        return [*parts, *sorted(cause.id for cause in causes if Trait.FROM_OUTSIDE in cause.traits)]
    culprit = culprit_frame(facts)
    by_python = not culprit or is_plumbing(culprit, facts) or belongs_to(culprit.module, libraries.FOREIGN_CALLERS)
    if Cause.STACK_OVERFLOW in causes and culprit:
        # Where the recursion cannot be seen, the function in which the stack ran out differs from run to run.
        code = frame_key(culprit) if stack_consumer(facts) else libraries.library_name(culprit.module)
        return [*parts, Cause.STACK_OVERFLOW.id, (by_python and recursing_python(facts)) or code]
    if Trait.HAS_MESSAGE in traits and facts.message:
        parts.append(_lasting_words(facts.message))
    if not by_python:
        return [*parts, *_telling_frames(facts)]
    # Every misuse of `os.abort` or `ctypes.string_at` has the same native stack: the bug is in the Python code.
    # Damage that is found late, though, turns up on any line.
    if culprit and (Trait.FOUND_LATE in traits or "_dealloc" in (facts.message or "")):
        return [*parts, frame_key(culprit)]
    return [*parts, _python_place(python_thread(facts), culprit)]


def _telling_frames(facts: Facts) -> list[str]:
    """The innermost frames, less those that vary with debug info (inlined) or machine (libc, the interpreter)."""
    own = [frame for frame in own_frames(crashed_call(facts), facts) if not frame.inlined]
    # A parallel loop's body runs under other callers on a worker than on the thread that started it.
    own = own[:1] + list(takewhile(lambda frame: not _only_dispatches(frame), own[1:]))
    specific = [frame for frame in own if not is_named(frame, functions.GENERIC_HELPERS)]
    return [frame_key(frame) for frame in (specific or own)[:_DEPTH]]


def _only_dispatches(frame: Frame) -> bool:
    return belongs_to(frame.module, libraries.FOREIGN_CALLERS, libraries.OPENMP)


def _python_place(thread: Thread | None, called: Frame | None) -> str:
    """The line's text, which survives edits and renames, and not the standard library's, which varies by version."""
    frames = python_frames(thread)
    caller = next((frame for frame in frames if python_origin(frame.file) is not Origin.STDLIB), None)
    if caller and caller.source:
        return f"{frames[0].function} {caller.function} {caller.source.strip()}"
    line = f"{caller.function}:{caller.line}" if caller else ""
    return f"{frames[0].function if frames else ''} {line} {frame_key(called) if called else ''}"


def _thread_place(thread: Thread | None, facts: Facts) -> str:
    own = own_frames(current_call(thread, facts), facts)
    physical = [frame_key(frame) for frame in own if not frame.inlined and not _only_dispatches(frame)]
    return " ".join([physical[0] if physical else _python_place(thread, None), *_waiting_lines(thread)])


def _waiting_lines(thread: Thread | None) -> list[str]:
    """By number, since two barriers read alike. Their callers count too: the wait may be in a shared helper."""
    return list(dict.fromkeys(f"{frame.function}:{frame.line}" for frame in _callers(thread)))[:_DEPTH]


def _busy_functions(thread: Thread | None) -> list[str]:
    """A thread that does not wait is caught on any line of its loop, and in any native code that the loop calls."""
    frames = _callers(thread) if thread and not thread.wait else []
    return list(dict.fromkeys(f"{os.path.basename(frame.file or '')} {frame.function}" for frame in frames))[:_DEPTH]


def _callers(thread: Thread | None) -> list[Frame]:
    frames = [frame for frame in python_frames(thread) if python_origin(frame.file) is not Origin.STDLIB]
    return [frame for frame in frames if python_origin(frame.file) is Origin.USER] or frames


def _lasting_words(message: str) -> str:
    """The failed check's place in its source or, without one, the words that hold no value, path or time."""
    if place := _SOURCE_LINE.search(message):
        return place[0]
    kind = _EXCEPTION_TYPE.search(message)
    words = [word for word in _QUOTED.sub("", message).split() if not _CHANGEABLE.search(word)]
    return " ".join([kind[0] if kind else "", *words[:_WORDS]])

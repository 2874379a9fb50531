"""What the interpreter was in the middle of: an import, a garbage collection or its shutdown."""

import re
import shlex

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.location import python_thread
from segdbg.analysis.overflow import overflow_confidence
from segdbg.analysis.rules.outside_signals import sent_by_process
from segdbg.frames import functions, libraries
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.libraries import base_name, is_python_library
from segdbg.frames.origins import Origin, is_importlib, package_path, python_origin
from segdbg.frames.plumbing import is_interpreter
from segdbg.frames.stacks import crashed_call, main_thread, native_frames, own_frames, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Frame, Thread

_SAYS_FINALIZING = re.compile(r"at interpreter shutdown|Python runtime state: finalizing")
_ONLY_WORDS = "its last words say that the interpreter was finalizing"


@finds(Cause.DURING_IMPORT)
def during_import(facts: Facts) -> Diagnosis | None:
    if facts.signal is None and facts.kind != "log":
        return None
    concerned = [thread for thread in (facts.crashed_thread, python_thread(facts)) if thread]
    thread = next((thread for thread in [*concerned, *facts.threads] if _is_importing(thread)), None)
    if thread is None:
        return None
    module = _module_being_imported(thread, facts) or "a module"
    if thread is facts.crashed_thread and sent_by_process(facts):
        return Diagnosis(CERTAIN, f"it was importing {module} at the time")
    if thread is not facts.crashed_thread:
        confidence = LIKELY if thread is python_thread(facts) else POSSIBLE
        summary = f"{wording.thread_name(thread)} was importing {module} at the time"
        advice = f"Import {module} first, before any thread starts, to see whether that matters."
        return Diagnosis(confidence, summary, advice=advice)
    python = next((word for word in facts.process.argv[:1] if is_python_library(word)), "python")
    can_be_typed = re.fullmatch(r"[\w.]+", module) and wording.can_be_in_a_command(python)
    alone = f": `{shlex.join([python, '-c', f'import {module}'])}`" if can_be_typed else " in a fresh Python."
    advice = f"Import it alone{alone}\nIf that crashes, its build may not suit this Python or machine: "
    advice += "upgrade or rebuild it. If not, suspect a clash with an earlier import."
    return Diagnosis(CERTAIN, f"it happened while importing {module}", advice=advice)


@finds(Cause.DURING_GC)
def during_gc(facts: Facts) -> Diagnosis | None:
    thread = facts.crashed_thread
    if thread is None:
        return None
    collecting = facts.interpreter.collecting if facts.interpreter else None
    collectors = [each for each in facts.threads if _find(each, functions.COLLECTING, facts)]
    if thread in collectors or (collecting and facts.kind == "log"):
        confidence, summary = CERTAIN, "it happened during a garbage collection"
    elif collecting and not collectors and thread.gil == "held":
        confidence, summary = LIKELY, "it happened during a garbage collection"
    elif collecting and _shutdown_evidence(facts) is None:
        confidence, summary = POSSIBLE, "a garbage collection was under way on another thread"
    else:
        return None
    if not _may_be_damage(facts):
        return Diagnosis(confidence, summary)
    summary += ". The collector often only finds damage that was done earlier"
    advice = "Call gc.collect() after each suspect call, to bring the crash nearer to its cause"
    can_guard = not facts.guard and facts.environment.libc != "musl"
    advice += f", and run `segdbg run --guard-all -- {wording.job_command(facts)}`" if can_guard else "."
    return Diagnosis(confidence, summary, advice=advice)


@finds(Cause.DURING_SHUTDOWN)
def during_shutdown(facts: Facts) -> Diagnosis | None:
    evidence = _shutdown_evidence(facts) if facts.signal or facts.kind == "log" else None
    if evidence is None:
        return None
    thread, main = facts.crashed_thread, main_thread(facts)
    if thread and main and thread is not main:
        kind = "daemon thread" if python_frames(thread) else "thread"
        summary = f"the program was exiting, and {kind} {thread.tid} was still running"
        advice = wording.STOP_THE_THREAD
    else:
        summary = "it happened while the program was exiting"
        advice = "Close native objects and stop their threads yourself before the end, so that the order is yours."
    return Diagnosis(faults.trust_in_words(facts, backed=evidence != _ONLY_WORDS), summary, [evidence], advice)


def _may_be_damage(facts: Facts) -> bool:
    """Not if the signal was another's, the stack ran out, or a library refused something in words of its own."""
    if sent_by_process(facts) or overflow_confidence(facts):
        return False
    if faults.may_be_bad_memory(facts) or not faults.last_words(facts):
        return True
    frame = culprit_frame(facts)
    return frame is None or is_interpreter(frame, facts)


def _shutdown_evidence(facts: Facts) -> str | None:
    if facts.interpreter and facts.interpreter.finalizing:
        return "the interpreter was finalizing"
    for thread in facts.threads:
        # A script that leaves its work to other threads waits for them here, and nothing is torn down yet.
        if _joins_threads(thread) and not thread.crashed:
            continue
        if frame := _find(thread, functions.FINALIZING, facts) or _find(thread, functions.EXITING, facts):
            return f"{wording.thread_name(thread)} is in {wording.code_name(frame)}"
    if _joins_threads(facts.crashed_thread):
        return "it is in threading._shutdown"
    return _ONLY_WORDS if _SAYS_FINALIZING.search(faults.last_words(facts)) else None


def _joins_threads(thread: Thread | None) -> bool:
    outermost = python_frames(thread)[-1:]
    in_python = any(frame.function == "_shutdown" and python_origin(frame.file) is Origin.STDLIB for frame in outermost)
    return in_python or any(frame.function == "wait_for_thread_shutdown" for frame in native_frames(thread))


def _find(thread: Thread, names: re.Pattern[str], facts: Facts) -> Frame | None:
    """Names such as `collect` and `exit` count only where they are the interpreter's or libc's."""
    for frame in native_frames(thread):
        if is_named(frame, names):
            may_be_theirs = frame.module is None and frame.function != "collect"
            if may_be_theirs or is_interpreter(frame, facts) or libraries.belongs_to(frame.module, libraries.C_RUNTIME):
                return frame
    return None


def _is_importing(thread: Thread) -> bool:
    return any(is_importlib(frame) or is_named(frame, functions.IMPORTING) for frame in thread.frames)


def _module_being_imported(thread: Thread, facts: Facts) -> str | None:
    """The innermost one: an extension that is initialising, else the Python module whose body is running."""
    frames = python_frames(thread)
    entered = own_frames(crashed_call(facts), facts)[-1:] if thread.crashed else []
    if not frames or is_importlib(frames[0]):
        for frame in native_frames(thread):
            if (frame.function or "").startswith("PyInit_"):
                return _dotted(frame.module) or plain_name(frame.function).removeprefix("PyInit_")
        if entered and libraries.may_be_extension(entered[0].module):
            return _dotted(entered[0].module)
        statement = next((frame.source or "" for frame in frames if not is_importlib(frame)), "")
        if named := re.match(r"\s*(?:from (\w[\w.]*) import |import ([\w.]+)(?:\s|$))", statement):
            return named[1] or named[2]
    last_importlib = max((index for index, frame in enumerate(frames) if is_importlib(frame)), default=0)
    bodies = (frame for frame in frames[:last_importlib] if frame.function == "<module>")
    body = next((_dotted(frame.file) for frame in bodies if not (frame.file or "<").startswith("<")), None)
    # A library that the extension needs may crash as it is loaded, before any of the extension's own code runs.
    return body or next(
        (wording.import_name(frame.module) for frame in entered if package_path(frame.module) and frame.module), None
    )


def _dotted(path: str | None) -> str | None:
    """`a.b` for `…/site-packages/a/b/__init__.py`, or for the extension `…/site-packages/a/b.abi3.so`."""
    if path is None:
        return None
    path = re.sub(r"/__init__\.py$", "", path)
    relative = (package_path(path) or base_name(path)).removeprefix("lib-dynload/")
    return relative.partition(".")[0].replace("/", ".")

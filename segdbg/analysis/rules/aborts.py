"""The process found something wrong and ended itself. The stack counts for more than the message, which another
process may have printed.
"""

import re

from segdbg.analysis import faults, known_messages, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.known_messages import explain
from segdbg.frames import functions
from segdbg.frames.dying_words import Kind
from segdbg.frames.functions import plain_name
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import crashed_call, native_frames, passes_through, past_dying
from segdbg.model.causes import CERTAIN, LIKELY, Cause, Confidence
from segdbg.model.facts import Facts, Frame


@finds(Cause.FAILED_CHECK)
def failed_check(facts: Facts) -> Diagnosis | None:
    if faults.kind_of_words(facts) is Kind.SANITIZER and (caught := explain(known_messages.SANITIZER_CHECKS, facts)):
        confidence = faults.trust_in_words(facts, backed=bool(faults.reporting_sanitizer(facts)))
        return Diagnosis(confidence, caught[0], advice=caught[1])
    evidence = _evidence(facts, functions.CHECK_FAILURES, Kind.FAILED_CHECK, Kind.BUFFER_OVERFLOW, Kind.RUNTIME_ERROR)
    if not evidence:
        return _silent_sanitizer(facts) or _own_abort(facts) or _trap(facts)
    known = explain(known_messages.FAILED_CHECKS, facts, crashed_call(facts))
    summary, advice = known or (known_messages.OWN_CHECK, wording.report_it(facts))
    return Diagnosis(
        _confidence(facts), summary, evidence, wording.USE_SPAWN if faults.in_fork_handler(facts) else advice
    )


@finds(Cause.UNCAUGHT_EXCEPTION)
def uncaught_exception(facts: Facts) -> Diagnosis | None:
    evidence = _evidence(facts, functions.TERMINATIONS, Kind.UNCAUGHT_EXCEPTION, Kind.PURE_VIRTUAL_CALL)
    if not evidence:
        return None
    known = explain(known_messages.TERMINATIONS, facts, native_frames(facts.crashed_thread))
    usual = "C++ code called std::terminate, and the reason may be an exception that nothing caught"
    summary, advice = known or (usual, wording.report_it(facts))
    return Diagnosis(_confidence(facts), summary, evidence, advice)


@finds(Cause.FATAL_PYTHON_ERROR)
def fatal_python_error(facts: Facts) -> Diagnosis | None:
    evidence = _evidence(facts, functions.PYTHON_FATALITIES, Kind.FATAL_PYTHON_ERROR)
    if not evidence:
        return None
    if known := explain(known_messages.FATAL_PYTHON_ERRORS, facts):
        summary, advice = known
    elif caller := _extension_that_gave_up(facts):
        summary = f"{wording.code_name(caller)} stopped the process on purpose, by calling Py_FatalError"
        advice = wording.report_it(facts)
    else:
        summary = known_messages.BROKEN_INTERPRETER
        advice = f"Python's own checks may stop it nearer to the cause: `PYTHONDEVMODE=1 {wording.job_command(facts)}`"
    return Diagnosis(_confidence(facts), summary, evidence, advice)


def _own_abort(facts: Facts) -> Diagnosis | None:
    """A library called abort itself, after words in no known format or as the process was forking."""
    frame, words, is_forking = culprit_frame(facts), faults.last_words(facts), faults.in_fork_handler(facts)
    if frame is None or faults.kind_of_words(facts) or facts.kind == "log" or not faults.ended_itself(facts):
        return None
    name = wording.code_name(frame)
    if is_forking:
        summary = f"{facts.package_at(frame.module) or name} stopped the process on purpose, as it was forking"
        return Diagnosis(CERTAIN, summary, [f"fork() called {name}, which aborted"], wording.USE_SPAWN)
    if not words:
        return None
    usual = f"{name} stopped the process on purpose", f"The message says why. {wording.report_it(facts)}"
    summary, advice = explain(known_messages.WRONG_THREAD, facts) or usual
    return Diagnosis(LIKELY, summary, ["the message is that library's own"], advice)


def _trap(facts: Facts) -> Diagnosis | None:
    """A trap instruction is a check without a message. On x86-64 it raises SIGILL, but no other build will help."""
    name = faults.signal_name(facts)
    if name not in ("SIGILL", "SIGTRAP") or faults.was_sent(facts) or not faults.instruction(facts).is_trap:
        return None
    summary = "the code stopped itself with a trap instruction: a failed check, or a path that must never run"
    evidence = wording.instruction_evidence(facts)
    if name == "SIGILL":
        evidence.append("every CPU refuses that instruction, so this one is not too old")
    return Diagnosis(LIKELY, summary, evidence, wording.report_it(facts))


def _silent_sanitizer(facts: Facts) -> Diagnosis | None:
    frame = faults.reporting_sanitizer(facts)
    if frame is None or faults.kind_of_words(facts) is Kind.SANITIZER:
        return None
    evidence = [f"the stack runs through {wording.code_name(frame)}"]
    advice = "Its report says which error. It goes to stderr, or to the file that log_path names in ASAN_OPTIONS."
    return Diagnosis(CERTAIN, "a sanitizer found an error, and stopped the process", evidence, advice)


def _extension_that_gave_up(facts: Facts) -> Frame | None:
    """The direct caller of `Py_FatalError`, unless that is the interpreter. A log may hide the interpreter's frames."""
    frames = past_dying(crashed_call(facts))
    if facts.kind == "log" or len(frames) < 2 or not plain_name(frames[0].function).startswith("Py_FatalError"):
        return None
    return None if is_plumbing(frames[1], facts) else frames[1]


def _evidence(facts: Facts, names: re.Pattern[str], *kinds: Kind) -> list[str]:
    """Why to think that it died this way; empty if it did not."""
    if not faults.ended_itself(facts):
        return []
    call = crashed_call(facts)
    if frame := passes_through(call[::-1], names):
        return [f"the stack runs through {wording.code_name(frame)}"]
    other_ways = (functions.CHECK_FAILURES, functions.TERMINATIONS, functions.PYTHON_FATALITIES)
    if faults.kind_of_words(facts) in kinds and not passes_through(call, *other_ways):
        return ["its last words say so"]
    return []


def _confidence(facts: Facts) -> Confidence:
    return faults.trust_in_words(facts) if facts.signal else LIKELY

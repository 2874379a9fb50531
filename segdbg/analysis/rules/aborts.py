"""The process found something wrong and ended itself. The stack outranks the words, which may be another's."""

import re

from segdbg.analysis import wording
from segdbg.analysis.deaths import ended_itself, kind_of_words, last_words
from segdbg.frames import dying_words, functions
from segdbg.frames.functions import plain_name
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import crashed_call, native_frames, passes_through, past_dying
from segdbg.model.facts import Facts, Frame
from segdbg.model.report import Finding

_EXCEPTION_TYPE = re.compile(r"(?:an instance of '|exception of type )(?P<type>[\w:]*\w)")
_LOST_REFERENCE = re.compile(
    r"(?:none|bool|notimplemented)_dealloc|deallocating (?:None|True|False)|negative ref count"
)
# Misuse of the heap is `heap-corruption`, and a signal that a sanitizer only reports is judged as any other.
_SANITIZER_CHECKS = re.compile(
    r"(?:(?:dynamic-)?stack|global)-buffer-(?:over|under)flow|container-overflow|negative-size-param|\w+-param-overlap"
    r"|stack-use-after-(?:return|scope)|use-after-poison"
)
_PYQT_GAVE_UP = re.compile(r"pyqt\d_err_print")
_QT_ADVICE = {
    "Destroyed while thread": "Stop each QThread before its object goes away: call quit(), then wait().",
    "Must construct a Q": "Create the QApplication before any widget, and keep a reference to it.",
    "no Qt platform plugin": "Without a display, set QT_QPA_PLATFORM=offscreen. QT_DEBUG_PLUGINS=1 tells more.",
}


def failed_check(facts: Facts) -> Finding | None:
    kind = kind_of_words(facts)
    if kind == "sanitizer" and (error := _SANITIZER_CHECKS.search(last_words(facts))):
        return Finding(
            id="failed-check",
            confidence="certain",
            summary=f"the sanitizer caught a bad access to memory, which it calls {error[0]}",
            advice="Its report in the job's output names the variable or the range. " + wording.report_it(facts),
        )
    evidence = _evidence(facts, functions.CHECK_FAILURES, "failed-check", "buffer-overflow", "runtime-error")
    if not evidence:
        return None
    words = last_words(facts)
    check = passes_through(crashed_call(facts), functions.CHECK_FAILURES)
    if kind == "buffer-overflow" or (check and re.search("chk_fail|fortify", plain_name(check.function))):
        summary = "a buffer overflowed, and the compiler's guard stopped the process"
        advice = "Look for an unusually long string or large size among the arguments. " + wording.report_it(facts)
    elif any(_PYQT_GAVE_UP.fullmatch(plain_name(frame.function)) for frame in crashed_call(facts)):
        summary = "Python code that Qt called raised an exception, which PyQt treats as fatal"
        advice = "Fix the error in the traceback that the job printed. Setting sys.excepthook keeps PyQt running."
    elif kind == "runtime-error":
        summary, advice = "a runtime library gave up, for the reason in its message", None
    else:
        what = "Rust code panicked" if "panicked at" in words else "one of the code's own checks failed"
        summary = f"{what}, and it stopped the process on purpose"
        hint = "The message says what it expected. " if words else ""
        specific = (advice for text, advice in _QT_ADVICE.items() if text in words)
        advice = next(specific, hint + wording.report_it(facts))
    return Finding(id="failed-check", confidence=_confidence(facts), summary=summary, evidence=evidence, advice=advice)


def uncaught_exception(facts: Facts) -> Finding | None:
    evidence = _evidence(facts, functions.TERMINATIONS, "uncaught-exception", "pure-virtual-call")
    if not evidence:
        return None
    summary, advice = _why_it_terminated(facts)
    return Finding(
        id="uncaught-exception", confidence=_confidence(facts), summary=summary, evidence=evidence, advice=advice
    )


def fatal_python_error(facts: Facts) -> Finding | None:
    evidence = _evidence(facts, functions.PYTHON_FATALITIES, "fatal-python-error")
    if not evidence:
        return None
    words = last_words(facts)
    summary, advice = "the interpreter met a state that it cannot go on from", None
    if _LOST_REFERENCE.search(words):
        summary = "a reference count fell to zero too soon: some extension releases references that it does not own"
        advice = (
            "The damage builds up, so this line may be innocent. Watch sys.getrefcount(None) around calls into "
            "extensions: the one that lowers it has the bug."
        )
    elif "daemon threads" in words:
        summary = "a daemon thread held the lock of a file when the interpreter shut down"
        advice = "Stop and join daemon threads that read or write files, sys.stdout too, before the program ends."
    elif "recover from stack overflow" in words:
        summary = "Python code went on recursing while a RecursionError was being handled"
        advice = "Remove the runaway recursion, and look for an except clause that catches RecursionError."
    elif "init_" in words or "initfsencoding" in words:
        summary, advice = "the interpreter could not start", "Check PYTHONHOME and PYTHONPATH, or unset them."
    elif "GIL" not in words and (caller := _extension_that_gave_up(facts)):
        summary = f"{wording.code_name(caller)} stopped the process on purpose, by calling Py_FatalError"
        advice = wording.report_it(facts)
    elif "GIL" not in words:
        advice = f"Python's own checks may stop it nearer to the cause: `PYTHONDEVMODE=1 {wording.job_command(facts)}`"
    return Finding(
        id="fatal-python-error", confidence=_confidence(facts), summary=summary, evidence=evidence, advice=advice
    )


def _extension_that_gave_up(facts: Facts) -> Frame | None:
    """The direct caller of `Py_FatalError`, unless that is the interpreter. A log may hide the interpreter's frames."""
    frames = past_dying(crashed_call(facts))
    if facts.kind == "log" or len(frames) < 2 or not plain_name(frames[0].function).startswith("Py_FatalError"):
        return None
    return None if is_plumbing(frames[1], facts) else frames[1]


def _why_it_terminated(facts: Facts) -> tuple[str, str | None]:
    words = last_words(facts)
    names = " ".join(plain_name(frame.function) for frame in native_frames(facts.crashed_thread))
    if "virtual" in words.partition("\n")[0] or "cxa_pure_virtual" in names:
        return (
            "a method was called on a C++ object that was being destroyed, or already had been",
            "Keep a reference to the object for as long as native code or another thread may use it.",
        )
    if "pthread_exit" in names or "ForcedUnwind" in names or "exception not rethrown" in words:
        return (
            "a thread was ended inside C++ code that does not allow it, as Python ends daemon threads at exit",
            wording.STOP_THE_THREAD,
        )
    if thrown := _EXCEPTION_TYPE.search(words):
        advice = "Python cannot catch it, so avoid what the message describes. " + wording.report_it(facts)
        summary = f"C++ code threw {thrown['type']}, and nothing caught it"
        return summary, None if dying_words.tells_of_exhaustion(words) else advice
    if "thread::~thread" in names or "without an active exception" in words:
        return (
            "std::terminate was called with no exception, as when a std::thread is destroyed without being joined",
            "Close or stop the library's workers explicitly before their owner goes away or the program ends.",
        )
    return "C++ code called std::terminate, most often for an exception that nothing caught", wording.report_it(facts)


def _evidence(facts: Facts, names: re.Pattern[str], *kinds: str) -> list[str]:
    """Why to think that it died this way; empty if it did not."""
    if not ended_itself(facts):
        return []
    call = crashed_call(facts)
    if frame := passes_through(call[::-1], names):
        return [f"the stack runs through {wording.code_name(frame)}"]
    other_ways = (functions.CHECK_FAILURES, functions.TERMINATIONS, functions.PYTHON_FATALITIES)
    if kind_of_words(facts) in kinds and not passes_through(call, *other_ways):
        return ["its last words say so"]
    return []


def _confidence(facts: Facts) -> str:
    return "certain" if facts.signal else "likely"

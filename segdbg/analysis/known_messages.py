"""What well-known dying words mean, and what to do about them. In each table the first row that matches is used."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from segdbg.analysis import faults, wording
from segdbg.frames.dying_words import EXHAUSTED, Kind
from segdbg.frames.functions import plain_name
from segdbg.model.facts import Facts, Frame


class Known(NamedTuple):
    """It matches if the words have the pattern `words` or are of `kind`, or a function's name has `function`."""

    summary: str
    """`{0}` stands for what `words` matched, and `{1}` for its first group."""
    advice: str | None = None
    """`{report_it}` stands for the usual advice for a bug in the code that was running, `{command}` for the job's."""
    words: str | None = None
    kind: Kind | None = None
    function: str | None = None


def explain(table: Sequence[Known], facts: Facts, frames: Sequence[Frame] = ()) -> tuple[str, str | None] | None:
    """The summary and advice of the first row that matches the dying words or one of `frames`."""
    words, kind = faults.last_words(facts), faults.kind_of_words(facts)
    names = " ".join(plain_name(frame.function) for frame in frames)
    for row in table:
        said = re.search(row.words, words) if row.words else None
        if said or (row.kind and row.kind is kind) or (row.function and re.search(row.function, names)):
            summary = row.summary.format(said[0], *said.groups()) if said else row.summary
            return summary, row.advice and row.advice.format(
                report_it=wording.report_it(facts), command=wording.job_command(facts)
            )
    return None


OWN_CHECK = "one of the code's own checks failed, and it stopped the process on purpose"
_READ_THE_MESSAGE = "The message says what it expected: check this call's arguments against it. {report_it}"
_OTHER_THREAD = r"(?:by|from|in|on) (?:the wrong|another|a different) thread(?! when)|is unsendable"
WRONG_THREAD = (
    Known(
        "a Tk window or image was deleted in another thread than its own, which Tcl refuses",
        "The collector deletes garbage in whichever thread runs it. Call gc.collect() in Tk's thread after closing a "
        "window or a figure. Plots that need no window can do without Tk: `MPLBACKEND=Agg {command}`",
        "Tcl_AsyncDelete: async handler deleted by the wrong thread",
    ),
    Known(
        "an object was used or destroyed in another thread than its own, which its library refuses",
        "Make, use and close such an object in one thread. Close it yourself: the collector runs in any thread.",
        _OTHER_THREAD,
    ),
)
FAILED_CHECKS = (
    *WRONG_THREAD,
    Known(
        "a buffer overflowed, and the compiler's guard stopped the process",
        "Look for an unusually long string or large size among the arguments. {report_it}",
        kind=Kind.BUFFER_OVERFLOW,
        function="chk_fail|fortify_fail",
    ),
    Known(
        "Python code that Qt called raised an exception, which PyQt treats as fatal",
        "Fix the error in the traceback that the job printed. Setting sys.excepthook keeps PyQt running.",
        function=r"pyqt\d_err_print",
    ),
    Known("a runtime library gave up, for the reason in its message", kind=Kind.RUNTIME_ERROR),
    Known("Rust code panicked, and it stopped the process on purpose", _READ_THE_MESSAGE, "panicked at"),
    Known(
        OWN_CHECK, "Stop each QThread before its object goes away: call quit(), then wait().", "Destroyed while thread"
    ),
    Known(OWN_CHECK, "Create the QApplication before any widget, and keep a reference to it.", "Must construct a Q"),
    Known(
        OWN_CHECK,
        "Without a display, set QT_QPA_PLATFORM=offscreen. QT_DEBUG_PLUGINS=1 tells more.",
        "no Qt platform plugin",
    ),
    Known(OWN_CHECK, _READ_THE_MESSAGE, "."),
)

_THREW = "C++ code threw {1}, and nothing caught it"
_EXCEPTION_TYPE = r"(?:an instance of '|exception of type )([\w:]*\w)"
TERMINATIONS = (
    Known(
        "a pure virtual method was called. Its C++ object may be half built, being destroyed or gone",
        "Keep a reference to the object for as long as native code or another thread may use it.",
        r"\A.*virtual",
        function="cxa_pure_virtual",
    ),
    Known(
        "a thread was ended inside C++ code that forbids it. It may be a daemon thread, which Python ends at exit",
        wording.STOP_THE_THREAD,
        "exception not rethrown",
        function="pthread_exit|ForcedUnwind",
    ),
    Known(
        "Objective-C code raised {1}, and nothing caught it",
        "macOS allows windows only on the main thread, and from the GUI toolkit that was started first. For plots "
        'that need no window, call matplotlib.use("Agg").',
        r"uncaught exception '(\w+)'.*(?:[Mm]ain [Tt]hread|\[NSApplication )",
    ),
    Known("Objective-C code raised {1}, and nothing caught it", _READ_THE_MESSAGE, r"uncaught exception '(\w+)'"),
    # An exception that says that something ran out has no advice here, because `resource-limit` gives it.
    Known(_THREW, None, rf"(?s)\A(?=.*(?:{EXHAUSTED.pattern})).*?{_EXCEPTION_TYPE}"),
    Known(_THREW, "Python cannot catch it, so avoid what the message describes. {report_it}", _EXCEPTION_TYPE),
    Known(
        "std::terminate was called with no exception. The reason may be a std::thread that was destroyed without being "
        "joined, or a thread that was ended inside C++ code",
        "Close or stop the library's workers explicitly before their owner goes away or the program ends.",
        "without an active exception",
        function="thread::~thread",
    ),
)

BROKEN_INTERPRETER = "the interpreter met a state that it cannot go on from"
FATAL_PYTHON_ERRORS = (
    Known(
        "the lock of a file was held when the interpreter shut down. Its holder may be a daemon thread",
        "Stop and join daemon threads that read or write files, sys.stdout too, before the program ends.",
        "daemon threads",
    ),
    Known(
        "Python code went on recursing while a RecursionError was being handled",
        "Remove the runaway recursion, and look for an except clause that catches RecursionError.",
        "recover from stack overflow",
    ),
    Known("the interpreter could not start", "Check PYTHONHOME and PYTHONPATH, or unset them.", "init_|initfsencoding"),
    Known(BROKEN_INTERPRETER, None, "GIL"),  # `missing-gil` gives the advice
)

# A sanitizer's name for an error says whether it is `failed-check` or `heap-corruption`. A signal that it only
# reports is in neither table, and is judged like any other signal.
SANITIZER_CHECKS = (
    Known(
        "the sanitizer caught a bad access to memory, which it calls {0}",
        "Its own report names the variable or the range. {report_it}",
        r"(?:(?:dynamic-)?stack|global)-buffer-(?:over|under)flow|container-overflow|negative-size-param"
        r"|\w+-param-overlap|stack-use-after-(?:return|scope)|use-after-poison",
    ),
)
SANITIZER_HEAP_ERRORS = tuple(
    Known(
        f"the sanitizer caught {what}",
        "Its own report shows where the memory was allocated and freed.",
        name,
        function=reporter,
    )
    for name, reporter, what in (
        ("heap-buffer-overflow", None, "an access outside a block of heap memory"),
        ("heap-use-after-free", None, "a use of memory that was already freed"),
        ("double-free", "ReportDoubleFree", "a second free of the same memory"),
        ("bad-free|attempting free on address", "ReportFreeNotMalloced", "a free of memory that was never allocated"),
        ("alloc-dealloc-mismatch", "ReportAllocTypeMismatch", "memory being freed by the wrong function"),
        ("new-delete-type-mismatch", "ReportNewDeleteTypeMismatch", "an object being deleted as another type"),
    )
)
HEAP_COMPLAINTS = (
    # The allocator refused the very pointer that it was given, so its caller is the first suspect.
    Known(
        "a bad pointer was freed. It may be another allocator's, freed before, or have an overwritten header",
        words="bad ID: Allocated using API|invalid pointer|double free detected|being freed was not allocated",
    ),
)

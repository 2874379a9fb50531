"""The words that a process died with, picked out of its output."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from itertools import takewhile
from typing import NamedTuple

MOST_LINES = 8
MOST_MIXED_LINES = 32
"""How many lines the words may be spread over when several processes write them at once."""
_LONGEST_LINE = 2000
_FOLLOW_UP_LINES = 12
"""Lines within which a follow-up, such as Rust's "failed to initiate panic", belongs to earlier words."""


class Kind(Enum):
    FATAL_PYTHON_ERROR = auto()
    UNCAUGHT_EXCEPTION = auto()
    PURE_VIRTUAL_CALL = auto()
    BUFFER_OVERFLOW = auto()  # a stack protector or a fortified call
    HEAP_CORRUPTION = auto()
    RESOURCE_LIMIT = auto()
    STACK_OVERFLOW = auto()  # Rust's own notice
    SANITIZER = auto()
    FAILED_CHECK = auto()
    RUNTIME_ERROR = auto()  # OpenMP, LLVM, MKL or a GPU runtime gave up


class _Form(NamedTuple):
    kind: Kind
    pattern: str
    """The message runs from the start of the match to the end of the line."""
    follow_up: bool


def _forms(kind: Kind, *patterns: str, follow_up: bool = False) -> list[_Form]:
    return [_Form(kind, pattern, follow_up) for pattern in patterns]


_START = r"(?<![^\s\]:|])"
_GLOG_TIME = r"\d\d:\d\d:[\d.]{2,24}"
_SIGNAL_BANNERS = "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating[- ]point exception"
_FORMS = [
    *_forms(Kind.FATAL_PYTHON_ERROR, rf"Fatal Python error: (?!{_SIGNAL_BANNERS})\S"),
    *_forms(Kind.UNCAUGHT_EXCEPTION, r"(?:libc\+\+abi\S* )?terminating .* of type NSException", follow_up=True),
    *_forms(
        Kind.UNCAUGHT_EXCEPTION,
        r"Terminating app due to uncaught exception '",
        r"terminate called (?:after throwing an instance of '|without an active exception)",
        r"libc\+\+abi(?:\.dylib)?: terminat",
        r"terminating (?:with|due to) uncaught (?:exception|foreign)",
        r"FATAL: exception not rethrown",
    ),
    *_forms(Kind.UNCAUGHT_EXCEPTION, r"terminate called recursively", follow_up=True),
    *_forms(Kind.PURE_VIRTUAL_CALL, r"(?:pure|deleted) virtual method called$", r"Pure virtual function called!"),
    *_forms(
        Kind.BUFFER_OVERFLOW,
        r"\*\*\* (?:stack smashing detected|buffer overflow detected|bit out of range|%n in writable segment)",
        r"\*\*\* longjmp causes uninitialized stack frame",
    ),
    *_forms(
        Kind.HEAP_CORRUPTION,
        r"\*\*\* (?:Error in `|glibc detected \*\*\*)",
        r"(?<![\w`'\"])(?:malloc|free|realloc|calloc|m\w{5}_chunk|malloc_consolidate|(?:_?int|tcache)_\w{1,20}) ?\(\): "
        r"(?:invalid|corrupt|double free|unaligned|unsorted|memory corruption|mismatching|smallbin|largebin|too many)",
        r"double free or corruption \((?:!prev|top|out|fasttop)\)|double free or corruption$",
        r"corrupted (?:size vs\. prev_size|double-linked list)(?: while consolidating| in fastbins| \(not small\))?$",
        r"Fatal glibc error: malloc|malloc\.c:\d+: \w+: Assertion",
        r"malloc: (?:\*\*\* error for object|Incorrect checksum|Heap corruption|Double free|Corruption of)",
        r"Attempt to free invalid pointer 0x",
        r"Debug memory block at address p=",
    ),
    *_forms(
        Kind.RESOURCE_LIMIT,
        r"memory allocation of \d+ bytes failed",
        r"libgomp: (?:Thread creation failed|Out of memory)",
        r"OpenBLAS blas_thread_init: pthread_create failed",
        r"OpenBLAS error: Memory allocation still failed",
        r"(?:Open)?BLAS : Program is Terminated",
        r"OMP: Error #(?:34|111):",
        r"LLVM ERROR: (?:out of memory|pthread_create failed)",
        r"cannot allocate memory for thread-local data: ABORT",
    ),
    *_forms(Kind.STACK_OVERFLOW, r"thread '.{0,200}' (?:\(\d+\) )?has overflowed its stack"),
    *_forms(Kind.SANITIZER, r"SUMMARY: \w+Sanitizer: (?!\d+ byte|undefined-behavior)"),
    *_forms(Kind.SANITIZER, r"ERROR: (?!Leak)\w+Sanitizer:? ", follow_up=True),
    *_forms(
        Kind.FAILED_CHECK,
        r"thread '.{0,200}' (?:\(\d+\) )?panicked at ",
        rf"{_START}(?:[^\s:\]|]{{1,200}}: )?[^\s:\]|]{{1,300}}:\d+: .{{0,1500}}Assertion ?[`'‘].*['’] ?failed",
        r"Assertion [`'‘].*['’] failed",
        r"Assertion failed: \S",
        r"Fatal glibc error: |Inconsistency detected by ld\.so: ",
        r"ASSERT(?:: \"| failure in )",
        rf"(?<![A-Za-z])F\d{{4}}(?:\d{{4}})? {_GLOG_TIME} +\d+ [^\s\]]+\] ",
        r"(?:^|(?<=\d: ))F [^\s\]]+:\d+\] ",
        r"\[(?:libprotobuf FATAL|FATAL:|[\d:/.]{1,60}:FATAL:|F \d)|\[\d{4}-[\d :,-]{1,30} C \d+ \d+\] ",
        r"QThread: Destroyed while thread .{0,200}is still running",
        r"QWidget: (?:Must construct a QApplication|Cannot create a QWidget)",
        r"QPixmap: Must construct a QGuiApplication|Cannot mix incompatible Qt library",
        r"This application failed to start because no Qt platform plugin could be initialized",
        r"UNREACHABLE executed at |Internal Error \(\S+:\d+\), pid=",
        r"GGML_ASSERT: |(?<!\S)\S{1,300}:\d+: GGML_ASSERT\(",
        r"(?<!\S)(?=\S{0,300}(?:ggml|llama))\S{1,300}[a-z]:\d+: fatal error$",
        r"(?<![\w-])\w[\w-]{0,40}:ERROR:[^\s:]{1,200}:\d+:\w*:? ",
    ),
    *_forms(
        Kind.FAILED_CHECK, r"fatal runtime error: ", r"thread (?:caused non-unwinding|panicked while)", follow_up=True
    ),
    *_forms(
        Kind.RUNTIME_ERROR,
        r"OMP: Error #\d+",
        r"libgomp: (?!Invalid value|Unknown value)\w",
        r"LLVM ERROR: ",
        r"(?i:Intel (?:one)?MKL FATAL ERROR)",
        r"Memory access fault by GPU node-\d+",
        r"\"?hipErrorNoBinaryForGpu: ",
        r"(?:Could not load library|Unable to load any of) \{?libcu",
        r"Invalid handle\. Cannot load symbol ",
        r"objc\[\d+\]: \+\[.{0,200} may have been in progress in another thread when fork",
    ),
    *_forms(Kind.RUNTIME_ERROR, r"(?:^|(?<=[\]|] ))(?:CUDA|HIP|ROCm|cuBLAS) error(?: \d+)?(?::| at) ", follow_up=True),
    *_forms(Kind.FAILED_CHECK, r"ggml/src/[\w/-]{1,200}\.(?:c|cpp|cuh?|m):\d+: (?!warning|note)", follow_up=True),
    *_forms(Kind.FAILED_CHECK, r"(?:^|(?<=\])|(?<=[\]|] )|(?<=\]: ))(?:Check|CHECK) failed: ", follow_up=True),
]

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NAMED_PID = re.compile(r"(?:^|\s)==(\d{1,9})==|\([^()]{0,80}\bpid=(\d{1,9})[,)]|^\[\d{4}-[\d :,-]{1,30} C (\d{1,9}) ")
_GLOG_HEADER = re.compile(
    rf"F\d{{4,8}} {_GLOG_TIME} +\d+ |F (?=\S+:\d+\])|\[\d{{4}}-[\d :,-]+ C \d+ \d+\] (?:\(\w+\) )?"
)
EXHAUSTED = re.compile(
    r"bad_alloc|Resource temporarily unavailable|Cannot allocate memory|Too many open files|thread constructor failed"
    r"|Sanitizer:? (?:out.of.memory|allocator is out|failed to allocate|allocation-size-too-big|requested allocation)"
)
# A message that was read from a log has lost the `ERROR:` that marks a sanitizer's words in the output.
_SANITIZER_SAYS = re.compile(r"(?!Leak)\w+Sanitizer: ")
_WHAT = re.compile(r"what\(\): +")
_TERMINATE = "terminate called after throwing an instance of '"
_WHOLE_TERMINATE = re.compile(rf"{_TERMINATE}(?!(.+)\1'|.*terminate called)[^']+'(?!')(?:.*what\(\).*)?")
_PIECES_OF_TERMINATE = re.compile(rf"(?:{_TERMINATE}|terminate called recursively|[\w:']|\s*what\(\):\s*)*")
_RUST_FOLLOW_UP = re.compile(r"panic in a (?:function that cannot unwind|destructor during cleanup)")
_DETAIL_ENDS = re.compile(
    r"^\s*$|^(?:Exception raised from|frame #\d|stack backtrace:|note: |Aborted|Abort trap|Fatal Python error|\*\*\* "
    r"|Stack trace|Traceback|Backtrace|C\+\+ |terminate called|thread |fatal runtime|\(gdb\)|\(lldb\)|#\d|\s*@ |```"
    r"|\[\S+:\d+(?::\d+)*\] |\[\d+\][+-]? |\[Thread |[IWEF]\d{4,8} \d|Process \d+ |(?:Current t|T)hread |Program |\$ )"
    r"|core dumped|\d (?:Aborted|Abort trap)|\babort +\S|IOT instruction"
)


class Words(NamedTuple):
    message: str
    lines: int
    """How many lines of the output they take up."""
    follow_up: bool
    """Whether they only add to words just before them, if there are any."""


def find(lines: Sequence[str], *, pid: int | None = None) -> str | None:
    """The last dying words in the output. With `pid`, those that name another process are passed over."""
    shown = [as_shown(line) for line in lines]
    best: Words | None = None
    best_end = index = 0
    while index < len(shown):
        words = words_at(shown, index)
        if words and not _names_another(shown[index], pid):
            if not (best and words.follow_up and (index - best_end <= _FOLLOW_UP_LINES or _is_panic(best, words))):
                best = words
            best_end = index + words.lines
        index += words.lines if words else 1
    return best.message if best else None


def words_at(lines: Sequence[str], index: int) -> Words | None:
    """The dying words that begin on this line, with the lines that continue them."""
    line = lines[index][-_LONGEST_LINE:] if _match(lines[index][:_LONGEST_LINE]) is None else lines[index]
    matched = _match(line[:_LONGEST_LINE])
    if not matched:
        return None
    form, found = matched
    first = line[found.start() : found.start() + _LONGEST_LINE].strip()
    if header := _GLOG_HEADER.match(first):
        first = first[header.end() :]
    prefix, rest = line[: found.start()], lines[index + 1 : index + MOST_MIXED_LINES]
    following = [later.removeprefix(prefix if later.startswith(prefix) else prefix.rstrip()) for later in rest]
    if mixed := _mixed_terminations(first, following):
        return mixed
    details = _details(first, following[: MOST_LINES - 1])
    message = "\n".join([first, *(detail[:_LONGEST_LINE] for detail in details if detail)])
    follow_up = form.follow_up or bool(_RUST_FOLLOW_UP.search(message))
    return Words(message, 1 + len(details), follow_up)


def kind_of(message: str) -> Kind | None:
    """What kind of death these words tell of, or None for words that are not known."""
    first = message.strip().partition("\n")[0][:_LONGEST_LINE]
    if not first:
        return None
    if matched := _match(first):
        return matched[0].kind
    if _SANITIZER_SAYS.match(first):
        return Kind.SANITIZER
    return Kind.FAILED_CHECK if re.match(r"[^\s\]]+:\d+(?:\]|:) ", first) else None


def is_always_fatal(message: str) -> bool:
    """Whether no process lives on after these words, so that they tell of a crash even with no signal."""
    return kind_of(message) is Kind.UNCAUGHT_EXCEPTION or message.startswith("OMP: Error #")


def tells_of_exhaustion(message: str) -> bool:
    """Whether memory, threads or files ran out, even if that surfaced as an exception or a failed check."""
    return kind_of(message) is Kind.RESOURCE_LIMIT or bool(EXHAUSTED.search(message))


@cache
def _compiled_forms() -> list[tuple[_Form, re.Pattern[str]]]:
    """Not at import: it is slow, and most crashes have no dying words."""
    return [(form, re.compile(form.pattern)) for form in _FORMS]


def _match(line: str) -> tuple[_Form, re.Match[str]] | None:
    """The form that starts first, so that a `what()` that quotes an assertion is still an exception."""
    matches = [(form, found) for form, pattern in _compiled_forms() if (found := pattern.search(line))]
    if not matches:
        return None
    form, found = min(matches, key=lambda match: match[1].start())
    inner = [other for other, _ in matches if other.kind is Kind.HEAP_CORRUPTION]
    return (inner[0] if inner and form.kind is Kind.FAILED_CHECK else form), found


def _mixed_terminations(first: str, following: list[str]) -> Words | None:
    """libstdc++ writes this message in pieces, so processes that die together write within each other's lines."""
    if not first.startswith(_TERMINATE) or _WHOLE_TERMINATE.fullmatch(first):
        return None
    pieces = list(takewhile(_PIECES_OF_TERMINATE.fullmatch, following))
    thrown = re.match(r"[\s']*(\w.{0,300}?)(?:\1|'|\n|$)", "\n".join([first, *pieces]).replace(_TERMINATE, "'"))
    if not thrown:
        return None
    rest = [first.partition("'")[2], *pieces, *following[len(pieces) : len(pieces) + 1]]
    told = (part.strip() for line in rest for part in _WHAT.split(line)[1:])
    what = next((f"\nwhat(): {part}" for part in told if part), "")
    return Words(f"{_TERMINATE}{thrown[1]}'{what}", 1 + len(pieces) + bool(what), follow_up=False)


def _details(first: str, following: list[str]) -> list[str]:
    """The lines that continue `first`. A line from elsewhere that came between them is returned blank."""
    if "virtual method called" in first:
        return [line for line in following[:1] if line.startswith("terminate called")]
    if first.startswith("terminate called after"):
        # Another thread or process may get a line in between.
        at = next((at for at, line in enumerate(following[:3]) if _WHAT.search(line)), None)
        if at is None or any("terminate called after" in line for line in following[:at]):
            return []
        what = "what(): " + _WHAT.split(following[at], 1)[1].rstrip()
        return [*[""] * at, what, *_until_the_end(following[at + 1 :])]
    if "panicked at " in first and first.endswith(":"):
        return [line.strip() for line in following[:1]] + _until_the_end(following[1:])
    if "has overflowed its stack" in first:
        return [line for line in following[:1] if line.startswith("fatal runtime error")]
    if "Non-OK-status: " in first and following and following[0].startswith("Status: "):
        return following[:1]
    if "] " in first:  # glog marks where a message of several lines ends
        end = next((at for at, line in enumerate(following) if "Check failure stack trace" in line), 0)
        return _until_the_end(following[:end])
    if first.startswith("OMP: Error"):
        return [line for line in following[:1] if line.startswith("OMP: System error")]
    return []


def _until_the_end(lines: list[str]) -> list[str]:
    end = next((at for at, line in enumerate(lines) if _DETAIL_ENDS.search(line[:_LONGEST_LINE])), len(lines))
    return [line.rstrip() for line in lines[:end]]


def _is_panic(earlier: Words, later: Words) -> bool:
    """A backtrace of any length may come between a panic and Rust's notice that it must abort."""
    return "panicked at " in earlier.message and later.message.startswith(("thread ", "fatal runtime"))


def as_shown(line: str) -> str:
    """Without colours, and without the states of a progress bar that were drawn over."""
    states = _COLOUR.sub("", line).rstrip("\r\n").split("\r")
    return next((state for state in states[-2:-1] if _match(state[:_LONGEST_LINE])), states[-1])


def _names_another(line: str, pid: int | None) -> bool:
    named = _NAMED_PID.search(line[:_LONGEST_LINE]) if pid is not None else None
    return named is not None and int(named[named.lastindex or 0]) != pid

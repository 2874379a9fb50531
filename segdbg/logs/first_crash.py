"""A log's text becomes the facts of its first crash."""

import re
from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import chain

from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.frames import dying_words
from segdbg.logs import crash_modules
from segdbg.logs.clean import records
from segdbg.logs.clean.cleaning import clean
from segdbg.logs.clues import Line, Trait
from segdbg.logs.crash_context import environment_of, output_before
from segdbg.logs.crash_gaps import gaps_of
from segdbg.logs.crash_memory import memory_error_of
from segdbg.logs.crash_threads import threads_of
from segdbg.logs.joining import Crash, Joiner
from segdbg.logs.parsing import parse
from segdbg.logs.scanning import excerpts, last_part
from segdbg.model.facts import Facts, Interpreter, Repeats, Thread
from segdbg.model.stop import FatalSignal

MOST_PARSED = 500_000
"""After this many characters of excerpts, reading stops if a crash was found, and skips to the end if not."""
_FATAL = {*FatalSignal.__members__, "SIGKILL"}
_FRAMES_COMPARED = 8
"""Two crashes are at the same place if this many of their innermost frames agree."""
_RUN = "To catch a crash with both stacks: segdbg run -- python your_script.py"
_DEAD_WORKER = re.compile(
    r"BrokenProcessPool|TerminatedWorkerError|WorkerLostError|WorkerCrashedError|KilledWorker|DeadKernelError"
    r"|[Kk]ernel (?:has )?(?:died|crashed)|worker '?\w+'? crashed|(?:exited|died) unexpectedly|EngineDeadError"
)
_PYTHON_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Exit|Interrupt)\b")


def read_log(pieces: Iterable[str], name: str = "the log") -> Facts:
    """`name` is what an error calls the log."""
    joiner = Joiner()
    lines: list[Line] = []
    seen: list[Line] = []
    parsed, read_to, is_export = 0, None, False
    backwards = 0  # by how many the excerpts that are newest first outnumber the others
    excerpt_of: dict[Crash, int] = {}
    parts = excerpts(pieces)
    for first_line, text in parts:
        if parsed > MOST_PARSED:
            read_to = first_line
            if backwards <= 0 and any(_evidence(crash) == _Evidence.CERTAIN for crash in joiner.crashes):
                break
            first_line, text = last_part(chain([(first_line, text)], parts))
        parsed += len(text)
        export = records.unpacked(text)
        is_export |= export is not None
        backwards += 1 if export and export.was_newest_first else -1
        lines = clean(export.text if export else text, first_line)
        seen += lines
        for line, item in parse(lines):
            joiner.add(line, item)
        excerpt_of |= dict.fromkeys(joiner.crashes[len(excerpt_of) :], first_line)
    # Each excerpt was turned round by itself, so in a newest-first log the last one is the oldest.
    in_order = sorted(joiner.crashes, key=excerpt_of.__getitem__, reverse=backwards > 0)
    if any(_PYTHON_TRACEBACK in line.text for line in seen):
        in_order = [crash for crash in in_order if not crash.only_guessed]  # an exception may quote a native stack
    crashes = _worth_telling(in_order)
    if not crashes and read_to:
        raise SegdbgError(
            f"{name} has no crash before line {read_to:,} or at its end, and too many false leads to search the rest",
            f"Give a part of it: tail -n +{read_to} FILE | segdbg explain -",
        )
    if not crashes:
        raise _no_crash(lines, name)
    facts, others = _facts(crashes[0], crashes[1:], seen)
    return replace(facts, gaps=gaps_of(facts, crashes[0], others, seen, read_to=read_to, is_export=is_export))


class _Evidence(IntEnum):
    """How well the log shows that a crash happened, weakest first."""

    NOTHING = auto()
    SOME_SIGNAL = auto()
    HEARSAY = auto()
    MAY_HAVE_LIVED = auto()
    CERTAIN = auto()


def _evidence(crash: Crash) -> _Evidence:
    name = crash.signal.name
    if name and name not in _FATAL:
        return _Evidence.MAY_HAVE_LIVED if crash.stacks else _Evidence.NOTHING
    if crash.has(Trait.WINDOWS):
        return _Evidence.CERTAIN
    if not name and not crash.stacks and crash.has(Trait.UNNAMED_SIGNAL):
        return _Evidence.HEARSAY if crash.message else _Evidence.SOME_SIGNAL
    if crash.only_words and dying_words.is_always_fatal(crash.message or ""):
        return _Evidence.HEARSAY  # the words may only be quoted
    if not name and all(stack.format.needs_a_death for stack in crash.stacks) and not (crash.stacks and crash.message):
        return _Evidence.NOTHING
    if not name:
        forms = [stack.format for stack in crash.stacks]
        lived = all(form.survivable or form.guessed for form in forms) and "terminat" not in (crash.message or "")
        return _Evidence.MAY_HAVE_LIVED if lived else _Evidence.CERTAIN
    return _Evidence.HEARSAY if crash.only_hearsay else _Evidence.CERTAIN


def _worth_telling(crashes: list[Crash]) -> list[Crash]:
    """The crashes with the best evidence. A bare notice is dropped if the same crash is also shown with a stack."""
    best = max(map(_evidence, crashes), default=_Evidence.NOTHING)
    if best == _Evidence.NOTHING:
        return []
    crashes = [crash for crash in crashes if _evidence(crash) == best]
    if best <= _Evidence.HEARSAY:
        return crashes[:1]
    shown = {(c.signal.name, message) for c in crashes if c.stacks for message in (None, c.message)}
    return [
        crash
        for crash in crashes
        if crash.stacks
        or crash.process.pid
        or not all(death.afterwards for death in crash.deaths)
        or not shown & {(crash.signal.name, crash.message), (None, crash.message)}
    ]


def _facts(crash: Crash, others: list[Crash], lines: list[Line]) -> tuple[Facts, list[Crash]]:
    """With the crashes that are no repeats of it."""
    is_fatal = crash.signal.name in (None, *_FATAL)
    listed = [aside.module for aside in crash.asides if aside.module]
    threads = crash_modules.with_full_paths(threads_of(crash, crashed=is_fatal), listed)
    place = _place(threads)
    apart = (other for other in others if (other.source, other.process.pid) != (crash.source, crash.process.pid))
    alike = (other for other in apart if other.signal.name == crash.signal.name)
    same = [other for other in alike if place and _place(threads_of(other)) == place]
    ranks = sorted({other.process.rank for other in same if other.process.rank is not None})
    collecting = any(aside.collecting for aside in crash.asides) or None
    finalizing = any(aside.finalizing for aside in crash.asides) or None
    facts = Facts(
        kind="log",
        process=replace(crash.process, python_version=crash_modules.python_version(threads)),
        signal=crash.signal if (crash.signal.name or "").startswith("SIG") else None,
        message=crash.message or (None if crash.signal.name else crash.notice),
        threads=threads,
        memory_error=memory_error_of(crash),
        interpreter=Interpreter(collecting=collecting, finalizing=finalizing) if collecting or finalizing else None,
        repeats=Repeats(count=len(same), ranks=ranks) if same else None,
        environment=environment_of(crash, lines),
        output_tail=output_before(crash, lines),
    )
    facts = replace(facts, modules=crash_modules.modules_of(facts.all_frames, listed))
    repeated = set(same)
    return facts, [other for other in others if other not in repeated]


def _place(threads: list[Thread]) -> list[tuple[str | None, str | None, int | None]]:
    frames = [frame for thread in threads if thread.crashed for frame in thread.frames]
    places = [(frame.function, frame.offset, frame.line) for frame in frames if frame.function or frame.offset]
    return places[:_FRAMES_COMPARED]


def _no_crash(lines: list[Line], name: str) -> SegdbgError:
    texts = [line.text for line in lines if line.text]
    if not texts:
        return SegdbgError(f"{name} is blank", "A crash is printed on stderr, so keep that too: COMMAND > job.log 2>&1")
    if words := dying_words.find(texts[-200:]):
        said = " ".join(words.split())[:300]
        return SegdbgError(f"{name} has no signal and no stack, only these words: {said}", _RUN)
    if lost_worker := next((found for text in texts if (found := _DEAD_WORKER.search(text))), None):
        return SegdbgError(f'{name} tells that a process died ("{lost_worker[0]}"), but not by what signal', _RUN)
    if any(_PYTHON_TRACEBACK in text for text in texts):
        raised = next((f" ({found[0]})" for text in reversed(texts) if (found := _EXCEPTION.match(text))), "")
        return SegdbgError(
            f"{name} holds a Python traceback{raised}, not a native crash",
            "Python handled this itself: its last lines give the exception and where it was raised.\n"
            "segdbg is for a process that dies by a signal, such as a segmentation fault or an abort.",
        )
    return SegdbgError(f"{name} has no fatal signal and no stack trace that segdbg knows", _RUN)

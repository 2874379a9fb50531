"""What the parsers take in and give out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from segdbg.model.facts import Frame, Module, Process, Signal


@dataclass(slots=True)
class Line:
    """One line as its producer wrote it."""

    number: int
    text: str
    """Without its indentation."""
    flat: str
    """With every run of white space as one space, so that a paste that lost its spacing reads the same."""
    indent: int = 0
    source: str = ""
    """Who wrote it, as far as its prefixes tell."""
    process: Process = field(default_factory=Process)
    tid: int | None = None


@dataclass(frozen=True, kw_only=True)
class Death:
    """A line that says that a process died, or how."""

    form: str | None = None
    """Names the kind of line. A crash has one of each, so a second is a new crash. None only adds detail."""
    signal: Signal = field(default_factory=Signal)
    process: Process = field(default_factory=Process)
    thread: frozenset[str] = frozenset()
    """What the crashed thread is called: see `thread_ids`."""
    afterwards: bool = False
    """Whether someone else tells of it once the process is gone: a shell, a launcher, a core file."""
    hearsay: bool = False
    """Whether it could as well be an issue's title, or an exit status that only looks like a signal."""


@dataclass(frozen=True, kw_only=True)
class Heading:
    """The start of a thread's stack."""

    thread: frozenset[str] = frozenset()
    name: str | None = None
    crashed: bool | None = None
    """None where it takes `thread`, or the frames, to tell."""
    gil: str | None = None
    outermost_first: bool = False
    sketch: bool = False
    """Whether any other listing of this thread is better."""
    unrelated: bool = False
    """Whether it is no thread's present stack, such as where some memory was freed."""


@dataclass(frozen=True)
class Entry:
    """One frame of a stack."""

    frame: Frame
    number: int | None = None
    at_fault: bool = False
    """Whether it is the faulting instruction, printed apart from the stack."""


@dataclass(frozen=True)
class Words:
    message: str
    follow_up: bool = False
    late: bool = False
    """Whether this producer prints them after the signal or the stack."""


@dataclass(frozen=True, kw_only=True)
class Aside:
    """What else a producer says about the crash that is being read."""

    module: Module | None = None
    collecting: bool | None = None
    finalizing: bool | None = None


Clue = Death | Heading | Entry | Words | Aside
Clues = Iterator[tuple[Line, Clue]]


class Shape(NamedTuple):
    """A kind of line, described so that cleaning can find what was put before it and where it was broken."""

    start: str
    """A pattern for how it begins. A space in it stands for any white space."""
    whole: re.Pattern[str] | None = None
    """Matches the flat line only if no end of it is missing."""


class Format(NamedTuple):
    name: str
    parse: Callable[[Sequence[Line]], Clues]
    """Is given the lines of one source."""
    shapes: tuple[Shape, ...]
    from_outside: bool = False
    """Whether a debugger or the system took the stacks. If not, the handler that printed one is on top of it."""
    survivable: bool = False
    """Whether a process that lives on prints these stacks too."""


def thread_ids(tid: str | None = None, handle: str | None = None, number: str | None = None) -> frozenset[str]:
    """A thread goes by the kernel's id (`41`), its pthread handle (`0x7f00`) or a debugger's number (`#1`)."""
    ids = (tid and str(int(tid)), handle and hex(int(handle, 16)), number and f"#{number}")
    return frozenset(name for name in ids if name)


def tid_among(ids: frozenset[str]) -> int | None:
    return min((int(name) for name in ids if name.isdecimal()), default=None)

"""The lines that a format reads, and the clues to a crash that it finds in them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple

from segdbg.model.facts import Frame, Module, Process, Signal


@dataclass(slots=True, eq=False)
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


class Trait(Flag):
    """What is true of a kind of Death line, and matters when lines are joined into crashes."""

    NONE = 0
    AFTERWARDS = auto()
    """Someone else prints it once the process is gone: a shell, a launcher, a reader of its core."""
    HEARSAY = auto()
    """It could as well be an issue's title, or a number that only looks like a signal."""
    BRIEF = auto()
    """It counts only if it names a fatal signal. SIGKILL is then hearsay, since it is mostly sent on purpose."""
    EXIT_STATUS = auto()
    """The signal is inferred from an exit status, which a program can also choose."""
    PAGE_FAULT = auto()
    """The signal is inferred from a page fault, which is a SIGBUS if the page is of a mapped file."""
    GUESSED = auto()
    """The signal is only mentioned above a stack of an unknown format."""
    UNNAMED_SIGNAL = auto()
    """It says that a signal ended the process, but not which."""
    WINDOWS = auto()
    """It tells of a crash although it names no signal."""
    PID_OF_WRAPPER = auto()
    """Its pid is that of the process that a shell started, which may only be a wrapper."""
    YIELDS_THREAD = auto()
    """It names the crashed thread only if no earlier line did."""
    STACK_FOLLOWS = auto()
    WORDS_FOLLOW = auto()
    CODE_FOLLOWS = auto()
    """The signal's code is on a later line, which must not be taken for a second signal."""
    LIVE_DEBUGGER = auto()
    """A debugger has stopped the process at the signal."""
    LAST_OUTPUT = auto()
    """The process normally prints nothing after the stack that follows."""
    FOLLOWS_DEBUGGER = auto()
    """A handler prints it, which still runs if a debugger lets the process go on."""
    OWN_REPORT = auto()
    """It is the headline of segdbg's own text report."""


@dataclass(frozen=True)
class Death:
    """A line that says that a process died, or how."""

    form: str | None = None
    """Names the kind of line. A crash has one of each, so a second is a new crash. None only adds detail."""
    traits: Trait = Trait.NONE
    signal: Signal = field(default_factory=Signal)
    process: Process = field(default_factory=Process)
    thread: frozenset[str] = frozenset()
    """What the crashed thread is called: see `thread_ids`."""

    @property
    def afterwards(self) -> bool:
        return Trait.AFTERWARDS in self.traits

    @property
    def hearsay(self) -> bool:
        return Trait.HEARSAY in self.traits


@dataclass(frozen=True, kw_only=True)
class Heading:
    """The start of a thread's stack."""

    thread: frozenset[str] = frozenset()
    name: str | None = None
    crashed: bool | None = None
    """None if the line does not say. The thread's ids or its frames then decide."""
    gil: str | None = None
    outermost_first: bool = False
    sketch: bool = False
    """Whether any other listing of this thread is better."""
    unrelated: bool = False
    """Whether it is no thread's present stack, such as that of a leak or an earlier breakpoint."""
    misuse: str | None = None
    """What a memory checker caught here: a kind of `MemoryMisuse`, or `access` if only the `Block` can tell."""
    past: str | None = None
    """`allocated` or `freed`, if it shows where that was done to the memory that the stack before it misused."""


@dataclass(frozen=True)
class Entry:
    """One frame of a stack."""

    frame: Frame
    number: int | None = None
    at_fault: bool = False
    """Whether it is the faulting instruction, printed apart from the stack."""


@dataclass(frozen=True)
class Words:
    """The message with which a process dies, such as a failed assertion."""

    message: str = ""
    follow_up: bool = False
    """Whether they only add to earlier words, and so must not replace them."""
    late: bool = False
    """Whether this producer prints them after the signal or the stack."""


@dataclass(frozen=True, kw_only=True)
class Aside:
    """What else a producer says about the crash that is being read."""

    module: Module | None = None
    collecting: bool | None = None
    finalizing: bool | None = None
    had_memory_error: bool = False
    """Whether a report of segdbg's own showed one."""


@dataclass(frozen=True, kw_only=True)
class Block:
    """Where a memory checker places the address that the last stack misused."""

    address: str | None = None
    size: int | None = None
    offset: int | None = None
    freed: bool = False


Clue = Death | Heading | Entry | Words | Aside | Block
Clues = Iterator[tuple[Line, Clue]]


class Shape(NamedTuple):
    """A kind of line, described so that cleaning can find what was put before it and where it was broken."""

    start: str
    """A pattern for how it begins. A space in it stands for any white space."""
    whole: str = ""
    """A pattern that matches the flat line only if its end is not missing. The default matches any line."""


def thread_ids(tid: str | None = None, handle: str | None = None, number: str | None = None) -> frozenset[str]:
    """A thread goes by the kernel's id (`41`), its pthread handle (`0x7f00`) or a debugger's number (`#1`)."""
    ids = (tid and str(int(tid)), handle and hex(int(handle, 16)), number and f"#{number}")
    return frozenset(name for name in ids if name)


def tid_among(ids: frozenset[str]) -> int | None:
    return min((int(name) for name in ids if name.isdecimal()), default=None)

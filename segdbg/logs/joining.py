"""Decide which signals, stacks and dying words belong to one crash."""

from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import Struct, structs

from segdbg.logs.clues import Aside, Death, Line, Trait, Words, tid_among
from segdbg.logs.parsing import Item, Stack
from segdbg.model.facts import Process, Signal

S = TypeVar("S", bound=Struct)

# How many lines may lie between two parts of one crash, from the weakest link to the strongest.
_NEXT_TO = 4
_CLOSE = 15
_NEAR = 80
_SAME_STORY = 400
_INTERLEAVING = 20
"""A line that names its process may be this many times further away, since others' lines may lie in between."""
_RECENT = 8
"""How many of the latest crashes a line is tried against, if it does not name its process."""
_ABORTS = (None, "SIGABRT", "SIGTRAP", "SIGILL")
"""The signals by which a process ends itself after its dying words."""
_SENT = ("SI_USER", "SI_TKILL")


@dataclass(eq=False)
class Crash:
    first_line: int
    last_line: int
    source: str
    process: Process = field(default_factory=Process)
    signal: Signal = field(default_factory=Signal)
    thread: frozenset[str] = frozenset()
    message: str | None = None
    notice: str | None = None
    """The line that tells of a signal without naming it."""
    stacks: list[Stack] = field(default_factory=list)
    asides: list[Aside] = field(default_factory=list)
    deaths: list[Death] = field(default_factory=list)
    run_again: bool = False
    """Whether a debugger's stack was taken in a later run than the rest."""

    def has(self, trait: Trait) -> bool:
        return any(trait in death.traits for death in self.deaths)

    @property
    def trusted_stacks(self) -> list[Stack]:
        """One guessed stack at most, and only if no known format gave native frames."""
        known = [stack for stack in self.stacks if not stack.format.guessed]
        guessed = [stack for stack in self.stacks if stack.format.guessed]
        return known if any(stack.has_native for stack in known) else known + guessed[:1]

    @property
    def ended(self) -> bool:
        return any(death.afterwards and not death.hearsay for death in self.deaths)

    @property
    def only_hearsay(self) -> bool:
        return bool(self.deaths) and all(death.hearsay for death in self.deaths) and not (self.stacks or self.message)

    @property
    def only_guessed(self) -> bool:
        return not self.deaths and not self.message and all(stack.format.guessed for stack in self.stacks)

    @property
    def only_words(self) -> bool:
        return not self.deaths and not self.stacks


class Joiner:
    def __init__(self) -> None:
        self.crashes: list[Crash] = []
        self._latest: dict[object, Crash] = {}
        """The latest crash of each source, process id and rank."""

    def add(self, line: Line, item: Item) -> None:
        process = filled(item.process, line.process) if isinstance(item, Death) else line.process
        keys = _keys(line, item, process)
        crash, identified = self._home(line, item, process, keys)
        if crash is None:
            if isinstance(item, Aside) or (isinstance(item, Death) and item.form is None):
                return
            crash, identified = Crash(line.number, line.number, line.source), True
            self.crashes.append(crash)
        if identified or not _is_notice(item) or not self._has_a_rival(crash):
            crash.process = filled(crash.process, process)
            crash.source = crash.source or line.source
            self._latest.update(dict.fromkeys(keys, crash))
        _absorb(crash, line, item)

    def _has_a_rival(self, crash: Crash) -> bool:
        """Whether another process died close by, so that a launcher's notice could be about either."""
        others = (other for other in self.crashes[-_RECENT:] if other is not crash and (other.deaths or other.message))
        return any(other.last_line >= crash.first_line - _NEAR and not other.only_hearsay for other in others)

    def _home(self, line: Line, item: Item, process: Process, keys: list[object]) -> tuple[Crash | None, bool]:
        """The crash that the item adds to, and whether an id or a source says so."""
        for key in keys:
            crash = self._latest.get(key)
            if crash and not _is_another_process(crash, process, item):
                distance = (line.number - crash.last_line) // _INTERLEAVING
                return (crash if _accepts(crash, item, distance, process) else None), True
        for crash in reversed(self.crashes[-_RECENT:]):
            same_source = line.source.startswith(crash.source) or crash.source.startswith(line.source)
            if (same_source or _is_notice(item)) and not _is_another_process(crash, process, item):
                if _accepts(crash, item, line.number - crash.last_line, process):
                    return crash, False
                if not crash.only_words or not _is_notice(item):
                    break
        return None, False


def filled(known: S, more: S) -> S:
    """`known`, with its blanks taken from `more`."""
    blanks = {name: getattr(more, name) for name in known.__struct_fields__ if getattr(known, name) in (None, [])}
    return structs.replace(known, **blanks)


def _keys(line: Line, item: Item, process: Process) -> list[object]:
    ids = item.thread if isinstance(item, Death) else item.heading.thread if isinstance(item, Stack) else frozenset()
    # Thread ids and process ids come from one series, so they can share the keys.
    keys = [process.pid, tid_among(ids), line.source or None, None if process.rank is None else ("rank", process.rank)]
    return [key for key in keys if key is not None]


def _is_notice(item: Item) -> bool:
    return isinstance(item, Death) and item.afterwards


def _is_another_process(crash: Crash, process: Process, item: Item) -> bool:
    """Whether their pids, hosts or ranks differ. A shell's pid proves nothing, since it may be a wrapper's."""
    by_a_shell = isinstance(item, Death) and Trait.PID_OF_WRAPPER in item.traits
    with_pids = (death for death in crash.deaths if death.process.pid)
    told_by_a_shell = all(Trait.PID_OF_WRAPPER in death.traits for death in with_pids)
    pids = () if by_a_shell or (told_by_a_shell and crash.ended and crash.stacks) else (crash.process.pid, process.pid)
    hosts = tuple(host and host.partition(".")[0] for host in (crash.process.host, process.host) if pids)
    return any(None not in pair and len(set(pair)) > 1 for pair in (pids, hosts, (crash.process.rank, process.rank)))


def _accepts(crash: Crash, item: Item, distance: int, process: Process) -> bool:
    if crash.only_hearsay:
        # A bare "Segmentation fault" may introduce a debugger's stack. Other formats name the signal themselves.
        return isinstance(item, Stack) and _may_follow_hearsay(item) and distance <= _NEAR
    if isinstance(item, Words):
        return _accepts_words(crash, item, distance)
    if isinstance(item, Stack):
        return _accepts_stack(crash, item, distance)
    if isinstance(item, Aside) or item.form is None:
        return distance <= _SAME_STORY
    if Trait.GUESSED in item.traits and crash.deaths:
        return distance <= _CLOSE
    if any(death.form == item.form for death in crash.deaths) and not item.hearsay:
        # A second line of one form is a new crash, unless a handler in the same process raised the signal again.
        return item.signal.code in _SENT and process.pid is not None and process.pid == crash.process.pid
    return _accepts_death(crash, item, distance)


def _may_follow_hearsay(stack: Stack) -> bool:
    form = stack.format
    return form.guessed or (form.from_outside and not (form.survivable or form.needs_a_death or stack.heading.misuse))


def _accepts_words(crash: Crash, words: Words, distance: int) -> bool:
    if words.late or words.follow_up:
        return distance <= _NEAR and (words.late or not crash.ended)
    if crash.only_words:
        return distance <= _NEAR
    if crash.has(Trait.WORDS_FOLLOW) and not crash.stacks:
        return True
    return crash.message is None and crash.signal.name == "SIGABRT" and not crash.ended and distance <= _CLOSE


def _accepts_stack(crash: Crash, stack: Stack, distance: int) -> bool:
    if stack.format.survivable:
        follows = crash.message is not None or any(other.format is stack.format for other in crash.stacks)
        return follows and not crash.ended and distance <= _CLOSE
    if crash.only_words:
        return distance <= _NEAR
    if stack.format.from_outside:
        return distance <= _SAME_STORY
    # stdout and stderr may be out of order, so a shell's notice can come first.
    return distance <= _NEAR and (not crash.ended or not crash.stacks or not crash.deaths[-1].afterwards)


def _accepts_death(crash: Crash, death: Death, distance: int) -> bool:
    known, told = crash.signal.name, death.signal.name
    if known and told and known != told:
        handler_aborted = told == "SIGABRT" and known in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
        return handler_aborted and not crash.ended and distance <= (_CLOSE if death.afterwards else _NEXT_TO)
    if not crash.deaths and told not in _ABORTS and all(stack.format.survivable for stack in crash.stacks):
        # The process may have survived these words or this exception, so a later fault is a separate event.
        return distance <= _NEXT_TO and not crash.stacks and "panicked" not in (crash.message or "")
    if death.hearsay:
        return distance <= (_NEAR if known else _CLOSE)
    if death.afterwards:
        return distance <= _SAME_STORY
    if crash.ended:
        return _is_run_again(crash, death) or (distance <= _NEXT_TO and not crash.stacks and not crash.message)
    if crash.stacks and crash.has(Trait.LAST_OUTPUT):
        # More follows only if the debugger lets the process go on, or if the sanitizer aborts after its report.
        return distance <= _CLOSE and (Trait.FOLLOWS_DEBUGGER in death.traits or (told == "SIGABRT" and not known))
    if not crash.deaths and crash.message is None and any(stack.format.survivable for stack in crash.stacks):
        return False
    return distance <= _NEAR


def _is_run_again(crash: Crash, death: Death) -> bool:
    """Whether this is a second run, under a debugger. People often paste one below faulthandler's dump."""
    lacks_native = bool(crash.stacks) and not any(stack.has_native for stack in crash.stacks)
    return lacks_native and Trait.LIVE_DEBUGGER in death.traits


def _absorb(crash: Crash, line: Line, item: Item) -> None:
    crash.last_line = max(crash.last_line, item.last_line if isinstance(item, Stack) else line.number)
    if isinstance(item, Stack):
        crash.stacks.append(item)
    elif isinstance(item, Aside):
        crash.asides.append(item)
    elif isinstance(item, Words):
        crash.last_line += item.message.count("\n")
        if crash.message is None or not item.follow_up:
            crash.message = item.message
    else:
        if Trait.LIVE_DEBUGGER in item.traits and not crash.deaths:
            # What a debugger showed before the signal is of an earlier stop, such as a breakpoint.
            crash.stacks = [stack for stack in crash.stacks if stack.format.survivable or not stack.format.from_outside]
        crash.run_again |= crash.ended and _is_run_again(crash, item)
        # The first signal is the original fault. A different or re-raised one must not add its details.
        if item.signal.name in (None, crash.signal.name or item.signal.name) and not _is_echo(crash, item):
            crash.signal = filled(crash.signal, item.signal)
        if not crash.thread or (item.form and Trait.YIELDS_THREAD not in item.traits):
            tids = {tid_among(crash.thread), tid_among(item.thread)} - {None}
            crash.thread |= item.thread if len(tids) < 2 else frozenset()
        if Trait.UNNAMED_SIGNAL in item.traits:
            crash.notice = line.text.lstrip("- ")
        if item.form:
            crash.deaths.append(item)


def _is_echo(crash: Crash, death: Death) -> bool:
    """Whether it tells of the signal that a handler raised again."""
    earlier = [other for other in crash.deaths if other.signal.name and Trait.CODE_FOLLOWS not in other.traits]
    return death.signal.code in _SENT and bool(earlier) and death.signal.name != "SIGABRT"

"""How a log format is declared, and the reader that turns a table of rules into clues.

A rule is a pattern and the clues that a matching line gives. The pattern's named groups fill those clues in:

    Death    signal (a name, a number or a description), status (a shell's 128 + number), detail (the wording of the
             signal's code), address, access, pid, parent, rank, host, executable, command, tid, handle, thread
    Heading  tid, handle, thread (a debugger's number), thread_name, gil, crashed, outermost_first
    Entry    number, function, into (the distance into the function), module, offset (into the module), pc, file,
             line, inlined, at_fault; the note of a gap may name any group, as in "{count}"
    Words    words, or else the whole match
    Aside    module, build_id
    Block    address, size, distance, side (the word that says whether it is before, inside or after), freed

For `crashed`, `outermost_first`, `inlined`, `at_fault` and `freed`, it only matters whether the group matched.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

from msgspec import structs

from segdbg.logs.clues import Aside, Block, Clue, Clues, Death, Entry, Heading, Line, Shape, Trait, Words, thread_ids
from segdbg.logs.frames_and_signals import address, command, integer, known, lost, native, python, signal, signal_named
from segdbg.model.facts import Frame, Module

Groups = dict[str, str | None]
NATIVE, PYTHON = Entry(Frame(kind="native")), Entry(Frame(kind="python"))
_SHELL_STATUS_BASE = 128
_LINES_IN_A_STACK = 12
"""How many lines may lie before a frame that only its place marks as one."""


@dataclass(frozen=True, eq=False)
class Rule:
    """One kind of line. The first rule of a format that fits a line reads it."""

    pattern: str
    """Matched at the start of `Line.flat`."""
    clues: Sequence[Clue] = ()
    """A Death, if there is one, comes first."""
    _: KW_ONLY
    anywhere: bool = False
    """Whether the pattern may also match later in the line."""
    after: str = ""
    """A pattern that the line before must match."""
    in_stack: bool = False
    """Whether it reads only a line that closely follows this format's heading or frame."""
    needs: str | None = None
    """A group that an earlier line must have kept."""
    once: bool = False
    """Whether it reads only the first such line of each crash."""
    keep: bool = False
    """Whether its groups are kept for the Deaths and frames of later lines, up to the next one that has a form."""
    echoed: bool = False
    """Whether the same Death may be printed twice in a row."""
    source_below: bool = False
    """Whether a line of code may be indented under this Python frame."""
    adjust: Callable[[re.Match[str]], Groups] | None = None
    """Works out the groups that a pattern cannot give."""
    start: str | None = None
    """With `whole`, the line's `Shape`."""
    whole: str | None = None
    """By default, a line is whole if `pattern` matches it."""
    cue: str | None = None
    """Plain text by which to find the line in a long log, if the general cues in `scanning.py` would miss it."""

    @cached_property
    def find(self) -> Callable[[str], re.Match[str] | None]:
        compiled = re.compile(self.pattern)
        return compiled.search if self.anywhere else compiled.match


@dataclass(frozen=True, eq=False)
class Format:
    """What one producer prints."""

    rules: Sequence[Rule] = ()
    _: KW_ONLY
    parse: Callable[[Sequence[Line]], Clues] | None = None
    """Takes the place of `rules` for a format that needs more state than they can keep."""
    shapes: Sequence[Shape] = ()
    """Of the lines that no rule describes."""
    signs: Sequence[str] = ()
    """If given, it is tried only on output that has one of these strings, which saves time (benchmarks/explain.py)."""
    narrow: Callable[[str], str] | None = None
    """Gives the part of a line that is worth matching, where the rules are slow."""
    from_outside: bool = False
    """Whether a debugger or the system took the stacks. If not, the handler that printed one is on top of it."""
    survivable: bool = False
    """Whether a process that lives on prints these stacks too."""
    needs_a_death: bool = False
    """Whether it prints the same stacks for a Python exception, so that one alone shows nothing."""
    guessed: bool = False
    """Whether it reads what no other format has, by its looks alone."""
    python_threads_only: bool = False
    """Whether it leaves out the threads that run no Python."""
    skips_python_frames: bool = False
    """Whether its native stacks show only some of the Python frames."""

    @cached_property
    def any_anchored_rule(self) -> re.Pattern[str]:
        """Most lines fit no rule, and one pattern finds that out faster than many (benchmarks/explain.py)."""
        patterns = [re.sub(r"\?P<\w+>", "?:", rule.pattern) for rule in self.rules if not rule.anywhere]
        return re.compile("|".join(patterns) or "$")

    def all_shapes(self) -> list[Shape]:
        described = (Shape(r.start, r.pattern if r.whole is None else r.whole) for r in self.rules if r.start)
        return [*described, *self.shapes]

    def read(self, lines: Sequence[Line]) -> Clues:
        """`lines` are those of one source."""
        return self.parse(lines) if self.parse else _read_by_rules(self, lines)


def _read_by_rules(form: Format, lines: Sequence[Line]) -> Clues:
    kept: Groups = {}
    last_match: dict[Rule, str] = {}  # since the last crash began
    stack_ends = -1
    searching = [rule for rule in form.rules if rule.anywhere]
    fits_any_other = form.any_anchored_rule.match
    for index, line in enumerate(lines):
        text = form.narrow(line.flat) if form.narrow else line.flat
        if not text:
            continue
        for rule in form.rules if fits_any_other(text) else searching:
            found = rule.find(text)
            if not found or (rule.once and rule in last_match) or (rule.in_stack and index > stack_ends):
                continue
            if rule.needs and not kept.get(rule.needs):
                continue
            if rule.after and not re.match(rule.after, lines[index - 1].flat):
                continue
            groups = found.groupdict()
            if rule.adjust:
                groups |= rule.adjust(found)
            if rule.source_below:
                groups["source"] = source_after(lines, index)
            for clue in rule.clues:
                if not isinstance(clue, Death):
                    stack_ends = index + _LINES_IN_A_STACK if isinstance(clue, Heading | Entry) else stack_ends
                    yield line, _filled(clue, kept | groups if isinstance(clue, Entry) else groups, found[0])
                    continue
                death = _death(clue, kept | {name: value for name, value in groups.items() if value}, line)
                if not death:
                    break  # the next rule may fit
                is_echo = rule.echoed and last_match.get(rule) == found[0]
                yield line, replace(death, form=None) if is_echo else death
                if death.form:
                    kept, last_match = {}, {}
            else:
                if rule.keep:
                    kept |= groups
                last_match[rule] = found[0]
                break


def _death(death: Death, groups: Groups, line: Line) -> Death | None:
    """None if the line counts only with a fatal signal, and has none."""
    get = groups.get
    status = integer(get("status"))
    name = signal_named(str(status - _SHELL_STATUS_BASE) if status else get("signal")) or death.signal.name
    is_brief = Trait.BRIEF in death.traits
    if not name and (is_brief or death.form is None):
        return None
    process = structs.replace(
        death.process,
        pid=integer(get("pid")) or None,
        parent_pid=integer(get("parent")),
        rank=integer(get("rank")),
        host=get("host"),
        executable=get("executable"),
        argv=command(get("command")),
    )
    traits = death.traits | Trait.HEARSAY if is_brief and name == "SIGKILL" else death.traits
    thread = thread_ids(get("tid") or (str(line.tid) if line.tid else None), get("handle"), get("thread"))
    return Death(death.form, traits, signal(name, get("detail") or "", get("address"), get("access")), process, thread)


def _filled(clue: Heading | Entry | Words | Aside | Block, groups: Groups, text: str) -> Clue:
    get = groups.get
    if isinstance(clue, Entry):
        return Entry(_frame(clue.frame, groups), integer(get("number")), at_fault=bool(get("at_fault")))
    if isinstance(clue, Heading):
        return replace(
            clue,
            thread=thread_ids(get("tid"), get("handle"), get("thread")),
            name=get("thread_name"),
            gil=get("gil"),
            crashed=bool(groups["crashed"]) if "crashed" in groups else clue.crashed,
            outermost_first=clue.outermost_first or bool(get("outermost_first")),
        )
    if isinstance(clue, Words):
        return replace(clue, message=get("words") or text)
    if isinstance(clue, Block):
        return block_from(groups)
    return Aside(module=Module(path=path, build_id=get("build_id"))) if (path := get("module")) else clue


def block_from(groups: Groups) -> Block:
    get = groups.get
    size, distance = (integer((get(name) or "").replace(",", "")) for name in ("size", "distance"))
    if size is not None and distance is not None and get("side") != "inside":
        distance = -distance if get("side") in ("before", "left") else size + distance
    return Block(address=address(get("address")), size=size, offset=distance, freed=bool(get("freed")))


def _frame(template: Frame, groups: Groups) -> Frame:
    get = groups.get
    if template.kind == "gap":
        return lost((template.note or "").format_map(groups))
    if template.kind == "python":
        return python(get("file") or "", get("line"), get("function"), get("source"))
    module, offset = get("module"), integer(get("offset"))
    return native(
        get("function"),
        into=integer(get("into")) or 0,
        module=module,
        offset=None if offset is None or (module and not known(module)) else hex(offset),
        pc=get("pc"),
        file=get("file"),
        line=get("line"),
        inlined=bool(get("inlined")),
    )


def source_after(lines: Sequence[Line], index: int) -> str | None:
    """The line of code that a traceback indents under a frame."""
    following = lines[index + 1 : index + 2]
    is_code = following and following[0].indent >= lines[index].indent + 2 and following[0].text
    return following[0].text if is_code and not following[0].flat.startswith(('File "', "(C) ", "(Python) ")) else None

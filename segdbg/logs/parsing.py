"""Run every format over each source's lines, and gather the frames that they find into stacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from segdbg.frames import dying_words, functions
from segdbg.frames.functions import is_named
from segdbg.frames.libraries import any_of, is_python_library
from segdbg.frames.stacks import passes_through
from segdbg.logs.clean.shapes import opens
from segdbg.logs.clues import Aside, Block, Clue, Death, Entry, Heading, Line, Words
from segdbg.logs.formats import FORMATS
from segdbg.logs.formats.guessed import guess_entry
from segdbg.logs.line_rules import Format

_LINES_BETWEEN_FRAMES = 12
_LINES_BETWEEN_NUMBERED_FRAMES = 400
_LINES_OF_WORDS_BEFORE = 80
_LINES_OF_WORDS_AFTER = 30
# To learn whether a block is its own, Python's allocator reads this field of the pool that the block would be in.
_POOL, _ARENA_INDEX = 4096, 0x20
_READS_AHEAD = any_of("address_in_range is_dst")


@dataclass
class Stack:
    format: Format
    heading: Heading
    headed: bool
    first_line: int
    last_line: int = 0
    entries: list[Entry] = field(default_factory=list)
    block: Block | None = None
    past: dict[str, "Stack"] = field(default_factory=dict)
    """Where the block was `allocated` and `freed`."""

    @property
    def has_native(self) -> bool:
        return any(entry.frame.kind == "native" for entry in self.entries)


Item = Death | Words | Aside | Stack


def parse(lines: Sequence[Line]) -> list[tuple[Line, Item]]:
    """Every clue and stack in the lines, in the order of the log."""
    sources: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        sources[line.source].append(line)
    claimed: set[Line] = set()
    items: list[tuple[Line, Item]] = []
    for own in sources.values():
        positions = {line: position for position, line in enumerate(own)}
        text = "\n".join(line.flat for line in own)
        found: dict[Format, list[tuple[Line, Clue]]] = {}
        for form in (form for form in FORMATS if not form.signs or any(sign in text for sign in form.signs)):
            if form.guessed:
                _complete_numbered_stacks(found, own, claimed)
            read = form.read([line for line in own if line not in claimed] if form.guessed else own)
            # Headings are shared: gdb's thread line also heads the frames of `py-bt`.
            clues = [(line, clue) for line, clue in read if line not in claimed or isinstance(clue, Heading)]
            claimed.update(line for line, clue in clues if not (isinstance(clue, Death) and clue.hearsay))
            found[form] = clues
        for form, clues in found.items():
            items += _with_stacks(sorted(clues, key=lambda pair: positions[pair[0]]), form, positions)
    fatal = {line.number for line in lines if "terminate called" in line.text or "OMP: Error" in line.text}
    wanted = _lines_near(items) | fatal
    words = [each for own in sources.values() for each in _words(own, claimed, wanted)]
    items = [(line, item) for line, item in items if not (isinstance(item, Death) and item.hearsay and line in claimed)]
    order = {line: position for position, line in enumerate(lines)}
    return sorted([*items, *words], key=lambda pair: order[pair[0]])


def _complete_numbered_stacks(
    found: dict[Format, list[tuple[Line, Clue]]], lines: list[Line], claimed: set[Line]
) -> None:
    """Give a format the neighbours of its frames that carry on their numbering, but that it could not read.

    An unknown producer's lines may fit a known format only in part. The rest would be lost, or be a second stack.
    """
    numbered = {
        line: (form, clue)
        for form, clues in found.items()
        for line, clue in clues
        if isinstance(clue, Entry) and clue.number is not None
    }
    moved: dict[Line, Format] = {}
    for step in (1, -1) if numbered else ():
        for neighbour, line in pairwise(lines[::step]):
            if neighbour not in numbered:
                continue
            form, known = numbered[neighbour]
            reader, entry = numbered.get(line) or (None, None if line in claimed else guess_entry(line.flat))
            if entry and reader is not form and entry.number == (known.number or 0) + step:
                numbered[line], moved[line] = (form, entry), form
    for clues in found.values():
        clues[:] = [(line, clue) for line, clue in clues if line not in moved]
    for line, form in moved.items():
        found[form].append((line, numbered[line][1]))
    claimed.update(moved)


def _with_stacks(clues: list[tuple[Line, Clue]], form: Format, positions: dict[Line, int]) -> list[tuple[Line, Item]]:
    items: list[tuple[Line, Item]] = []
    stack: Stack | None = None
    misuser: Stack | None = None
    last_position = 0
    last_number: int | None = None
    for line, clue in clues:
        position = positions[line]
        if isinstance(clue, Heading):
            stack = Stack(form, clue, True, line.number)
            last_position, last_number = position, None
            if not clue.past:
                misuser = stack if clue.misuse else None
                items.append((line, stack))
            elif misuser:
                misuser.past[clue.past] = stack
        elif isinstance(clue, Block):
            if misuser:
                misuser.block = clue
        elif isinstance(clue, Entry):
            if stack is None or not _goes_on(stack, clue, last_number, position - last_position):
                # After `up` or `frame 3`, a debugger prints one frame from the middle of a stack.
                stack = Stack(form, Heading(sketch=stack is not None and bool(clue.number)), False, line.number)
                items.append((line, stack))
            stack.entries.append(clue)
            stack.last_line, last_position = line.number, position
            last_number = last_number if clue.number is None else clue.number
        else:
            items.append((line, clue))
    return [(line, item) for line, item in items if not isinstance(item, Stack) or _is_a_stack(item)]


def _goes_on(stack: Stack, entry: Entry, last_number: int | None, distance: int) -> bool:
    if entry.at_fault and stack.entries:  # another thread's
        return False
    if entry.number is None or last_number is None:
        return distance <= _LINES_BETWEEN_FRAMES
    return entry.number > last_number and distance <= _LINES_BETWEEN_NUMBERED_FRAMES


def _is_a_stack(stack: Stack) -> bool:
    """A single unnumbered line with no heading may be anything."""
    frames = [entry for entry in stack.entries if entry.frame.kind != "gap"]
    if stack.heading.unrelated or not frames or _is_a_false_alarm(stack):
        return False
    return stack.headed or len(frames) > 1 or frames[0].number is not None or frames[0].frame.kind == "python"


def _is_a_false_alarm(stack: Stack) -> bool:
    """Python's allocator and the dynamic loader read memory that is not theirs on purpose, and valgrind complains."""
    if stack.heading.misuse != "access":
        return False
    frames = [entry.frame for entry in stack.entries]
    in_pool_header = stack.block and int(stack.block.address or "0", 16) % _POOL == _ARENA_INDEX
    in_allocator = is_named(frames[0], functions.PYTHON_ALLOCATION) or is_python_library(frames[0].module)
    return bool((in_pool_header and in_allocator) or passes_through(frames[:2], _READS_AHEAD))


def _lines_near(items: list[tuple[Line, Item]]) -> set[int]:
    """Looking for dying words is slow, and they matter only beside a crash."""
    wanted: set[int] = set()
    reached = 0
    for number in sorted(line.number for line, _ in items):
        wanted.update(range(max(number - _LINES_OF_WORDS_BEFORE, reached), number + _LINES_OF_WORDS_AFTER))
        reached = number + _LINES_OF_WORDS_AFTER
    return wanted


def _words(lines: list[Line], claimed: set[Line], wanted: set[int]) -> Iterator[tuple[Line, Item]]:
    for index, line in enumerate(lines):
        if line.number not in wanted or line in claimed:
            continue
        following = lines[index + 1 : index + dying_words.MOST_MIXED_LINES]
        words = dying_words.words_at([line.text], 0)
        if words:
            texts = ["" if _is_another_record(later, claimed) else later.text for later in following]
            words = dying_words.words_at([line.text, *texts], 0) or words
            claimed.update(lines[index : index + words.lines])
            yield line, Words(words.message, words.follow_up)


def _is_another_record(line: Line, claimed: set[Line]) -> bool:
    tells_where_words_end = line.text.startswith(("what():", "terminate called")) or "Check failure" in line.text
    return (line in claimed or opens(line.text)) and not tells_where_words_end

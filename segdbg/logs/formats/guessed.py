"""The last resort: a run of lines that look like frames, in a format that no table has.

A line's number, address, library and source line are taken out wherever they stand. It is a frame if what is left is
a function's name or nothing.
"""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Heading, Line, Shape, Trait
from segdbg.logs.frames_and_signals import HEX, NUMBER, integer, lost, native, signal_named
from segdbg.logs.line_rules import Format
from segdbg.model.facts import Frame, Signal

_MAY_BE_A_FRAME = re.compile(r"0x\w{5}|\.so|\.dll|\.dylib|\.\w{1,3}[:(]\d|\w!\w|::|[0-9a-fA-F]{8}")
_NUMBER = re.compile(r"(?:(?i:frame) ?)?(?:\[bt\] )?[#\[(]? ?(?P<number>\d{1,3})[#\]):.]{0,2} ")
_PATH = r"(?<![^\s(\[<'\"`])(?:[A-Za-z]:)?[\w.~=@/\\+-]{0,400}?"
_PARTS = [
    re.compile(pattern)
    for pattern in (
        r"\(BuildId: \w+\)|\(unknown line\)|\[inlined\]|unknown function|\(offset 0x\w+\)|ip: ",
        rf"(?P<module>{_PATH}(?:\.so(?:\.\d+)*|\.dylib|\.dll|\.pyd|\.exe|/bin/[\w.-]+)(?![\w./])"
        r"|(?<![\w.])[\w.]+(?=![\w?]))"
        rf"(?: ?\+ ?(?P<offset>{HEX}))?",
        rf"(?P<file>{_PATH}\.(?:c|cc|cpp|cxx|cu|h|hpp|m|mm|rs|f|f90|F90|pyx|jl|S))(?::|\(| line )(?P<line>{NUMBER}|\?)"
        r"(?::\d+)?",
        rf" ?\+ ?(?P<into>{HEX}|{NUMBER})\b",
        r"(?<![\w=])(?P<pc>0x[0-9a-fA-F]{5,16}|(?=[a-fA-F]*\d)(?:[0-9a-fA-F]{16}|0000[0-9a-f]{4}))\b",
    )
]
_HOLE = "\0"
# A part leaves a hole, with the brackets and small words that joined it to the rest.
_AROUND_A_HOLE = re.compile(r"(?:\b(?:at|in|from|pc) |[-:@!,|=] ?)?[(\[<]?\0[)\]>]?(?: ?[-:!,|](?!:)| in\b)?")
_NESTED = re.compile(r"\([^()]*\)|<[^<>]*>|\[[^\[\]]*\]|\{[^{}]*\}")
_NAME = re.compile(r"(?:(?:void|int|bool|long|auto|[\w:]+::\w+)[*&]* )?[A-Za-z_~:?#][\w:~.$?@#!]*(?: const)?|")
_OUTERMOST = re.compile(r"_start|main|__libc_start\w+|Py_(?:Run|Bytes)?Main|_*clone3?|start_thread|RtlUserThreadStart")
_SIGNAL = re.compile(r"\bSIG(?:SEGV|ABRT|BUS|ILL|FPE)\b|(?i:segmentation (?:fault|violation)|segfault|bus error)")
_ANY_THREAD = re.compile(r"(?i)(?!.*(?:crash|current|fault|sig|trace|stack))\W*thread\b")
_HEADING = re.compile(r"(?i:\b(?:thread|signal|stack|backtrace)\b)|:$")
_UNREAD = Entry(lost("a line that segdbg cannot read as a frame"))
_FEWEST_FRAMES = 3
_LINES_OF_A_HEADING = 6
_LONGEST = 2000


def parse(lines: Sequence[Line]) -> Clues:
    entries = [guess_entry(line.flat) for line in lines]
    for indices in _runs(lines, entries):
        run = [entry for index in indices if (entry := entries[index])]
        # A list of addresses, or of libraries, is no stack.
        if len(run) < _FEWEST_FRAMES or not any(_is_telling(entry) for entry in run):
            continue
        first = lines[indices[0]]
        before = list(lines[max(indices[0] - _LINES_OF_A_HEADING, 0) : indices[0]])
        before = [line for line in before if first.number - line.number <= 2 * _LINES_OF_A_HEADING]
        if said := next((found for line in reversed(before) if (found := _SIGNAL.search(line.flat))), None):
            yield first, Death("guessed", Trait.GUESSED, Signal(name=signal_named(said[0])))
        backwards = _is_outermost_first(run, before)
        among_others = any(_ANY_THREAD.match(line.flat) for line in before[-1:])
        yield first, Heading(sketch=True, outermost_first=backwards, crashed=not among_others)
        frames = _with_programs([(entries[index] or _UNREAD).frame for index in indices])
        yield first, Entry(frames[0], None if backwards else run[0].number)
        yield from ((lines[index], Entry(frame)) for index, frame in zip(indices[1:], frames[1:], strict=True))


def _runs(lines: Sequence[Line], entries: list[Entry | None]) -> list[list[int]]:
    """One odd frame must not end a run, or the frame after it could be taken for the innermost."""
    runs: list[list[int]] = []
    for index in (index for index, entry in enumerate(entries) if entry):
        unread = range(runs[-1][-1] + 1, index) if runs else range(0)
        if runs and len(unread) <= 1 and all(_may_be_an_odd_frame(lines[at].flat) for at in unread):
            runs[-1] += [*unread, index]
        else:
            runs.append([index])
    return runs


def _may_be_an_odd_frame(text: str) -> bool:
    return bool(_NUMBER.match(text) or _MAY_BE_A_FRAME.search(text) or " at " in text) and not _HEADING.search(text)


def guess_entry(text: str) -> Entry | None:
    if len(text) > _LONGEST or not (_MAY_BE_A_FRAME.search(text) or _NUMBER.match(text)):
        return None
    numbered = _NUMBER.match(text)
    text = text[numbered.end() :] if numbered else text.removeprefix("at ")
    parts: dict[str, str] = {}
    for pattern in _PARTS:
        if found := pattern.search(text):
            parts |= {name: value for name, value in found.groupdict().items() if value}
            text = pattern.sub("" if "into" in pattern.groupindex else _HOLE, text, count=int(bool(pattern.groups)))
    name = _AROUND_A_HOLE.sub(" ", text).replace("( ", "(").strip().removeprefix("() ")
    if name.startswith("(") and name.endswith(")") and not name.startswith("(anonymous"):
        name = name[1:-1]
    if not _NAME.fullmatch(_outline(name)) or not (parts.keys() - {"into"} or (numbered and "::" in name)):
        return None
    return Entry(_frame(name, parts), int(numbered["number"]) if numbered else None)


def _outline(name: str) -> str:
    """Without arguments and template parameters, which may hold anything."""
    count = 1
    while count:
        name, count = _NESTED.subn("", name)
    return name.strip()


def _frame(name: str, parts: dict[str, str]) -> Frame:
    get = parts.get
    line = get("line") if get("line") != "?" else None
    if name.startswith("PyInit_") and get("module", "").endswith((".pyd", ".exe")) and not get("file"):
        name = ""  # often the only name that the library exports, so Windows gives it to any address
    # Beside a name, an offset may be into the function and not the library.
    offset = None if name else get("offset")
    into = integer(get("into")) or 0
    return native(name, into=into, module=get("module"), offset=offset, pc=get("pc"), file=get("file"), line=line)


def _with_programs(frames: list[Frame]) -> list[Frame]:
    """Where an address otherwise stands only beside a library, a bare word beside one is the program's name."""
    in_libraries = [frame for frame in frames if frame.pc and frame.module]
    if not in_libraries or any(frame.function for frame in in_libraries):
        return frames
    return [
        native(module=f.function, pc=f.pc) if f.pc and f.symbol == f.function and not (f.module or f.file) else f
        for f in frames
    ]


def _is_telling(entry: Entry) -> bool:
    frame = entry.frame
    return bool(frame.function or frame.pc) and (bool(frame.module or frame.file) or entry.number is not None)


def _is_outermost_first(run: list[Entry], before: list[Line]) -> bool:
    if any("most recent call last" in line.flat for line in before[-2:]):
        return True
    starts = [index for index, entry in enumerate(run) if _OUTERMOST.fullmatch(entry.frame.function or "")]
    if starts:
        return starts[-1] < len(run) - 1 - starts[0]
    numbers = [entry.number for entry in run if entry.number is not None]
    return bool(numbers) and numbers[0] > numbers[-1]


# Android and Omniverse print their frames only behind a logger's prefix, which a shape lets cleaning find.
FORMAT = Format(parse=parse, shapes=[Shape(r"#\d\d pc [0-9a-f]{8}|\d{3}: [\w.+-]{1,100}!")], guessed=True)

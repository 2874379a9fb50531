"""The backtrace of a Rust panic, short or full."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Entry, Heading, Line, Shape
from segdbg.logs.frames_and_signals import HEX, NUMBER, native
from segdbg.logs.line_rules import Format

_HEADING = "stack backtrace:"
_FRAME = re.compile(
    rf"(?P<number>{NUMBER}): (?:(?P<pc>{HEX}) - )?(?P<name>.+?)(?: at (?P<file>\S+?):(?P<line>{NUMBER})(?::\d+)?)?$"
)
_HASHES = re.compile(r"::h[0-9a-f]{16}$|\[[0-9a-f]{8,16}\]")
_LINES_BETWEEN_FRAMES = 12


def parse(lines: Sequence[Line]) -> Clues:
    expected = None
    last = 0
    for index, line in enumerate(lines):
        if line.flat.lower() == _HEADING:
            expected, last = 0, index
            yield line, Heading(crashed=True)
        elif expected is None or index - last > _LINES_BETWEEN_FRAMES:
            continue
        elif (found := _FRAME.match(line.flat)) and int(found["number"]) >= expected:
            expected, last = int(found["number"]) + 1, index
            name = _HASHES.sub("", found["name"]).removeprefix("__rustc::")
            yield line, Entry(native(name, pc=found["pc"], file=found["file"], line=found["line"]), expected - 1)


FORMAT = Format(
    parse=parse,
    shapes=(
        Shape(r"stack backtrace:|note: (?:run with|Some details)"),
        Shape(r"^\d{1,3}: (?:0x[0-9a-f]+ - |<?\w+::|<unknown>|\w+$)"),
    ),
    from_outside=True,  # no signal handler prints it
    survivable=True,
)

"""glibc's `backtrace_symbols`, bare or numbered as Open MPI, UCX, Ray, uWSGI and dmlc print it."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.values import HEX, NUMBER, native
from segdbg.model.facts import Frame

_INDEX = r"(?:\[bt\] \(\d{1,4}\) |\[\s{0,2}\d{1,4}\]:? |\(\d{1,4}\):? |#?\d{1,4}[:.]? )"
_FRAME = re.compile(
    rf"{_INDEX}?(?P<module>/[^(\[]*?|[^\s(\[]*) ?(?:\((?P<symbol>.*?)(?:\+ ?(?P<offset>{HEX}|{NUMBER}))?\))? ?"
    r"\[(?P<pc>0x[0-9a-f]{5,16})\](?: (?P<name>.+))?$"
)
_UCX_FRAME = re.compile(
    rf"\d{{1,4}} (?P<offset>0x[0-9a-f]{{16}}) (?P<name>.+?)\(\) (?P<file>\S*):(?P<line>{NUMBER})$",
)
_HEADING = re.compile(rf"=+ [Bb]acktrace:? (?:\(tid: ?(?P<tid>{NUMBER})\) )?=+|\W*backtrace of \d+")
_RAY_NAME = re.compile(r"[\w:~<>(), ]+\(\)|\w+")


def parse(lines: Sequence[Line]) -> Clues:
    for line in lines:
        if found := _HEADING.match(line.flat):
            yield line, Heading(thread=thread_ids(found["tid"]), crashed=True)
        elif frame := symbolised(line.flat):
            yield line, Entry(frame)
        elif found := _UCX_FRAME.match(line.flat):
            yield line, Entry(native(found["name"], file=found["file"], line=found["line"]))


def symbolised(text: str) -> Frame | None:
    """`module(symbol+0x1f) [0x7f00]`. Without a symbol, the offset is into the module."""
    found = _FRAME.match(text) if "[0x" in text else None
    if not found:
        return None
    offset = int(found["offset"], 16 if "x" in found["offset"] else 10) if found["offset"] else None
    if found["symbol"]:
        return native(found["symbol"], into=offset or 0, module=found["module"], pc=found["pc"])
    name = found["name"] if found["name"] and _RAY_NAME.fullmatch(found["name"]) else None
    return native(name, module=found["module"], offset=None if offset is None else hex(offset), pc=found["pc"])


FORMAT = Format(
    "glibc",
    parse,
    (
        Shape(
            r"(?:\[bt\] \(\d+\) |\[\s{0,2}\d+\] |\d{1,3} )?"
            r"(?:[\w./+-]{1,300}(?:\((?:\+0x|_Z|\)\s?\[|\w{1,200}\+0x)|\[0x[0-9a-f]{5})|^/[\w./+-]{40,300}(?:\(\w*)?$)",
            _FRAME,
        ),
        Shape(r"\[\s{0,2}\d{1,3}\](?:\s*$| (?=[./]))", _FRAME),
        Shape(r"\d{1,4} 0x[0-9a-f]{16} ", _UCX_FRAME),
        Shape(r"={4,10} [Bb]acktrace|={30}"),
    ),
)

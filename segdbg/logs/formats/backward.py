"""backward-cpp, which lists the outermost frame first and the signal last."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.values import DESCRIPTION, HEX, NUMBER, native, signal, signal_named

_HEADING = re.compile(rf"Stack trace \(most recent call (?P<end>last|first)\)(?: in thread (?P<tid>{NUMBER}))?")
_OBJECT = re.compile(rf'(?:#{NUMBER} )?Object "(?P<module>.*?)", ?at ?(?P<pc>{HEX}), ?in(?P<name>.*)')
_SOURCE = re.compile(
    rf'(?:#{NUMBER} )?(?:\| )?Source "(?P<file>.*?)", line (?P<line>{NUMBER}), in (?P<name>.*?)'
    rf"(?: ?\[(?P<pc>{HEX})\])?$"
)
_SIGNAL = re.compile(rf"(?P<description>{DESCRIPTION}) \((?P<detail>(?!core )[A-Z][^\[]{{5,60}})(?:\[(?P<at>.*)\])?\)")
_ADDRESS = re.compile(rf"{HEX}|\(nil\)")
_END_OF_STACK = "0xffffffffffffffff"


def parse(lines: Sequence[Line]) -> Clues:
    for line in lines:
        text = line.flat
        if found := _HEADING.search(text):
            thread = thread_ids(found["tid"])
            yield line, Death(form="backward", thread=thread)
            yield line, Heading(thread=thread, crashed=True, outermost_first=found["end"] == "last")
        elif found := _OBJECT.match(text):
            if found["pc"] != _END_OF_STACK:
                yield line, Entry(native(found["name"], module=found["module"], pc=found["pc"]))
        elif found := _SOURCE.match(text):
            yield line, Entry(native(found["name"], file=found["file"], line=found["line"], pc=found["pc"]))
        elif found := _SIGNAL.match(text):
            at = found["at"] if _ADDRESS.fullmatch(found["at"] or "") else None
            fatal = signal(signal_named(found["description"]), found["detail"], at)
            yield line, Death(form="psiginfo", signal=fatal)


FORMAT = Format(
    "backward-cpp",
    parse,
    (
        Shape(r"Stack trace \(most recent"),
        Shape(r'(?:#\d+ )?Object(?: "|$)', re.compile(r'.*", at \w+, in (?:\w+|.*\)(?: const)?)$')),
        Shape(r'(?:#\d+ )?(?:\| )?Source "', _SOURCE),
    ),
    from_outside=True,  # it leaves its own frames out
)

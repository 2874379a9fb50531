"""The stack that a PyTorch C++ exception carries, in its older and its newer form."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Entry, Format, Heading, Line, Shape
from segdbg.logs.values import HEX, NUMBER, lost, native

_HEADING = re.compile(r"Exception raised from .* \(most recent call first\)")
_FRAME = re.compile(
    rf"frame #(?P<number>{NUMBER}): (?:(?P<name>.+?) ?\+ ?(?P<offset>{HEX}) ?\((?P<pc>{HEX}) ?in ?(?P<module>.+)\)"
    rf"|(?P<program>[^\s()]+)\(\) \[(?P<address>{HEX})\])"
)
_CAPTURED = re.compile(
    rf"#(?P<number>{NUMBER}) (?!0x)(?P<name>.+) from (?P<place>[^()]{{1,500}}):(?P<at>{NUMBER})$",
)
_LIBRARY = re.compile(r"\.so[.\d]*$|/python[\d.]*$")


def parse(lines: Sequence[Line]) -> Clues:
    for line in lines:
        text = line.flat
        if _HEADING.search(text):
            yield line, Heading(crashed=True)
        elif (found := _FRAME.match(text)) and found["program"]:
            yield line, Entry(native(module=found["program"], pc=found["address"]), int(found["number"]))
        elif found:
            nameless = found["name"].startswith("<unknown") or found["name"] == ""
            offset, into = (found["offset"], 0) if nameless else (None, int(found["offset"], 16))
            frame = native(found["name"], into=into, module=found["module"], offset=offset, pc=found["pc"])
            yield line, Entry(frame, int(found["number"]))
        elif (found := _CAPTURED.match(text)) and _LIBRARY.search(found["place"]):
            frame = native(found["name"], module=found["place"], offset=hex(int(found["at"])))
            yield line, Entry(frame, int(found["number"]))
        elif found:
            yield line, Entry(native(found["name"], file=found["place"], line=found["at"]), int(found["number"]))
        elif text == "<omitting python frames>":
            yield line, Entry(lost("PyTorch leaves out the interpreter's frames"))


FORMAT = Format(
    "c10",
    parse,
    (
        Shape(r"frame #\d+: (?!0x)", _FRAME),
        Shape(r"#\d+ (?!0x)[\w?(]", _CAPTURED),
        Shape(r"Exception raised from", _HEADING),
        Shape(r"<omitting python frames>|C\+\+ CapturedTraceback:"),
    ),
    survivable=True,
)

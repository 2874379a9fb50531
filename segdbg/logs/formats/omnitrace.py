"""Omnitrace (ROCm Systems Profiler) and timemory, which list one stack in several ways."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Format, Heading, Line, Shape
from segdbg.logs.formats.glibc import symbolised
from segdbg.logs.values import FATAL_SIGNALS, HEX, NUMBER, native, signal
from segdbg.model.facts import Process

_CAUGHT = re.compile(
    rf"\[[\w-]+\]\[(?P<pid>{NUMBER})\]\[\d+\] Signal (?P<number>{NUMBER}) caught ?:(?P<detail>[^\[]*)"
    rf"(?:\[(?P<at>{HEX}|\(nil\))\])?"
)
_ERROR = re.compile(
    rf"\[PID=(?P<pid>{NUMBER})\]\[TID=\d+\] signal=(?P<number>{NUMBER}) (?P<detail>[^:]*(?:: \d+ \(\w+)?)"
    rf"(?:.*memory reference: (?P<at>{HEX}))?"
)
_FRAME = re.compile(rf"\[PID={NUMBER}\]\[TID=\d+\]\[(?P<number>{NUMBER})/\d+\] ?(?P<rest>.*)")
_NEAREST = re.compile(rf"(?P<name>.+) \+(?P<into>{HEX})$")


def parse(lines: Sequence[Line]) -> Clues:
    """Its TID is a count of its own, and no id of the kernel's."""
    for line in lines:
        if found := _CAUGHT.search(line.flat) or _ERROR.search(line.flat):
            fatal = signal(FATAL_SIGNALS.get(int(found["number"])), found["detail"], found["at"])
            form = f"omnitrace {found.re is _ERROR}" if found["detail"].strip() else None
            yield line, Death(form=form, signal=fatal, process=Process(pid=int(found["pid"])))
        elif found := _FRAME.match(line.flat):
            nearest = _NEAREST.match(found["rest"])
            frame = native(nearest["name"], into=int(nearest["into"], 16)) if nearest else symbolised(found["rest"])
            if frame and found["number"] == "0":
                # The names come from the nearest exported symbol, so the listing by library is the true one.
                yield line, Heading(crashed=True, sketch=bool(nearest))
            if frame:
                yield line, Entry(frame, int(found["number"]))


FORMAT = Format(
    "omnitrace",
    parse,
    (Shape(r"\[PID=\d+\]\[TID=\d+\]\[|### ERROR ###|\[(?:omnitrace|rocprof-sys)\]\[|Backtrace(?: \(\w+\))?:"),),
)

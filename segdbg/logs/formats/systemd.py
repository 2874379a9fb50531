"""systemd-coredump, from the journal or `coredumpctl info`, and eu-stack's frames in it."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Aside, Clues, Death, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.values import FATAL_SIGNALS, HEX, NUMBER, command, native
from segdbg.model.facts import Module, Process, Signal

_DUMPED = re.compile(
    rf"Process (?P<pid>{NUMBER}) \(.{{0,40}}\) of user \d+ "
    rf"(?:(?P<dumped>dumped core)|terminated abnormally with signal (?P<number>{NUMBER}))"
)
_FIELD = re.compile(r"(PID|Signal|Command Line|Executable|Hostname): (.+)")
_SIGNAL = re.compile(rf"(?P<number>{NUMBER}) \([A-Z]+\)")
_HEADING = re.compile(rf"Stack trace of thread ({NUMBER})")
_FRAME = re.compile(
    rf"#(?P<number>{NUMBER}) (?P<pc>{HEX}) (?!in )(?P<name>.+?) ?\((?P<module>[^\s()]+(?: \(deleted\))?)"
    rf"(?: ?\+ ?(?P<offset>{HEX}))?\)$"
)
_MODULE = re.compile(r"(?:Found m|M)odule (?P<path>\S+) with build-id:? (?P<id>[0-9a-f]+)")


def parse(lines: Sequence[Line]) -> Clues:
    fields: dict[str, str] = {}
    first = True
    for line in lines:
        text = line.flat
        if found := _DUMPED.search(text):
            named = _SIGNAL.match(fields.get("Signal", ""))
            number = found["number"] or (named["number"] if named else "0")
            process = Process(
                pid=int(found["pid"]),
                argv=command(fields.get("Command Line")),
                executable=fields.get("Executable"),
                host=fields.get("Hostname"),
            )
            form = "systemd dump" if found["dumped"] else "systemd signal"
            fatal = Signal(name=FATAL_SIGNALS.get(int(number)))
            yield line, Death(form=form, signal=fatal, process=process, afterwards=True)
            fields, first = {}, True
        elif found := _FIELD.match(text):
            fields[found[1]] = found[2]
            if found[1] == "Signal" and (named := _SIGNAL.match(found[2])):
                fatal = Signal(name=FATAL_SIGNALS.get(int(named["number"])))
                yield line, Death(form="coredumpctl", signal=fatal, afterwards=True)
        elif found := _HEADING.match(text):
            # The kernel writes the crashed thread first in the core.
            yield line, Heading(thread=thread_ids(found[1]), crashed=first)
            first = False
        elif found := _FRAME.match(text):
            offset = found["offset"] if found["module"] != "n/a" else None
            frame = native(found["name"], module=found["module"], offset=offset, pc=found["pc"])
            yield line, Entry(frame, int(found["number"]))
        elif found := _MODULE.match(text):
            yield line, Aside(module=Module(path=found["path"], build_id=found["id"]))


FORMAT = Format(
    "systemd-coredump",
    parse,
    (
        Shape(r"#\d+ 0x[0-9a-f]{16} (?!in )", _FRAME),
        Shape(r"(?:Message: )?Process \d+ \(.{0,40}\) of user|Stack trace of thread|ELF object binary"),
        Shape(r"(?:Found m|M)odule \S+ (?:with|from)"),
    ),
    from_outside=True,
)

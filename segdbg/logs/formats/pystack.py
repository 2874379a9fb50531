"""pystack's `core` and `remote`, which merge the two stacks themselves."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Aside, Clues, Death, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.formats.py_bt import source_after
from segdbg.logs.values import HEX, NUMBER, command, integer, native, python, signal
from segdbg.model.facts import Process

_IDS = re.compile(rf"pid: (?P<pid>{NUMBER}) ppid: (?P<parent>{NUMBER})")
_ARGUMENTS = re.compile(r"executable: .{1,300} arguments: (.*)")
_DEATH = re.compile(
    rf"The process died due (?:a segmentation fault(?: accessing address: (?P<at>{HEX}))?"
    r"|receiving signal (?P<name>SIG\w+))"
)
_HEADING = re.compile(rf"Traceback for thread (?P<tid>{NUMBER}) (?:\((?P<name>.*)\) )?\[(?P<state>.*)\] \(most recent")
_FRAME = re.compile(rf'\((?P<kind>Python|C)\) File "(?P<file>.*?)", line (?P<line>{NUMBER}), in (?P<rest>.*)')
_MODULE = re.compile(r"(?P<function>.*?)(?P<inlined> \(inlined\))? \((?P<module>[^()]{1,300})\)$")
_GIL_STATES = {"Has the GIL": "held", "Waiting for the GIL": "waiting"}


def parse(lines: Sequence[Line]) -> Clues:
    pid = parent = None
    argv: list[str] = []
    for index, line in enumerate(lines):
        text = line.flat
        if found := _IDS.match(text):
            pid, parent = integer(found["pid"]), integer(found["parent"])
        elif found := _ARGUMENTS.match(text):
            argv = command(found[1])
        elif found := _DEATH.match(text):
            process = Process(pid=pid, parent_pid=parent, argv=argv)
            fatal = signal(found["name"] or "SIGSEGV", at=found["at"])
            yield line, Death(form="pystack", signal=fatal, process=process, afterwards=True)
        elif found := _HEADING.match(text):
            gil = next((state for words, state in _GIL_STATES.items() if words in found["state"]), None)
            yield line, Heading(thread=thread_ids(found["tid"]), name=found["name"], gil=gil, outermost_first=True)
            if "Garbage collecting" in found["state"]:
                yield line, Aside(collecting=True)
        elif (found := _FRAME.match(text)) and found["kind"] == "Python":
            yield line, Entry(python(found["file"], found["line"], found["rest"], source_after(lines, index)))
        elif found and (call := _MODULE.match(found["rest"])):
            file = found["file"] if found["line"] != "0" else None
            inlined = bool(call["inlined"])
            frame = native(call["function"], module=call["module"], file=file, line=found["line"], inlined=inlined)
            yield line, Entry(frame)


FORMAT = Format(
    "pystack",
    parse,
    (
        Shape(r"Traceback for thread", _HEADING),
        Shape(r"\(Python\) File", re.compile(r".*, line \d+, in \S")),
        Shape(r"\(C\) File", re.compile(r".*, line \d+, in .* \([^()]{1,300}\)$")),
        Shape(r"The process died due|Core file information|pid: \d+ ppid:"),
    ),
    from_outside=True,
)

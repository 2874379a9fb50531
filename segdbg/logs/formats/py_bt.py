"""gdb's `py-bt`, alone or under `thread apply all`."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Aside, Clues, Entry, Heading, Line, Shape, thread_ids
from segdbg.logs.frames_and_signals import HEX, NUMBER, lost, python
from segdbg.logs.line_rules import Format, source_after

_HEADING = "Traceback (most recent call first)"
_THREAD = re.compile(rf"Thread (?P<number>[\d.]+) \((?:Thread (?P<handle>{HEX}) \()?LWP (?P<tid>{NUMBER})")
_SELECTED = re.compile(r"\[Switching to thread (?P<number>[\d.]+) ")
_FRAME = re.compile(rf'File "(?P<file>.*)", ?line ?(?P<line>{NUMBER}|\?), ?in ?(?P<function>\S*)')
_ENDS = ("(gdb)", "Traceback ", "Thread ")


def parse(lines: Sequence[Line]) -> Clues:
    thread = selected = frozenset[str]()
    inside = False
    for index, line in enumerate(lines):
        text = line.flat
        if text.startswith(_HEADING):
            inside = True
            yield line, Heading(thread=thread)
        elif found := _THREAD.match(text):
            thread, inside = thread_ids(found["tid"], found["handle"], found["number"]), False
        elif found := _SELECTED.match(text):
            thread = selected = thread_ids(number=found["number"])
        elif text.startswith(_ENDS):
            thread, inside = selected, False
        elif inside and (found := _FRAME.match(text)):
            yield line, Entry(python(found["file"], found["line"], found["function"], source_after(lines, index)))
        elif inside and text == "Garbage-collecting" and not thread:
            yield line, Aside(collecting=True)
        elif inside and text.startswith(("(unable to read python frame", "(frame information optimized out")):
            yield line, Entry(lost("gdb could not read this Python frame"))


FORMAT = Format(
    parse=parse,
    shapes=(Shape(r"Traceback \(most recent call"), Shape(r"<built-in method |Garbage-collecting|Waiting for the GIL")),
    from_outside=True,
)

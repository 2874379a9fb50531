"""Python's faulthandler and fatal errors, with the C stack that 3.14 adds."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Aside, Clues, Death, Entry, Format, Heading, Line, Shape, Words, thread_ids
from segdbg.logs.values import DESCRIPTION, HEX, NUMBER, lost, native, python, signal_named
from segdbg.model.facts import Signal

_BANNER = re.compile(rf"Fatal Python error: ?(?P<description>{DESCRIPTION})")
_WINDOWS_BANNER = re.compile(r"Windows fatal exception: .+")
_THREAD = re.compile(
    rf"(?:(?P<current>Current t)|T)hread (?P<handle>{HEX})(?: \[(?P<name>.{{0,100}})\])?(?: \(most recent|:$)"
)
_ONLY_STACK = re.compile(r"(?:Stack|Current thread's C stack trace) \(most recent call first")
_FRAME = re.compile(rf'File "?(?P<file>.*?)"?, ?line ?(?P<line>{NUMBER}|\?\?\?) ?in(?: ?(?P<function>\S+))?')
_ANY_PYTHON_FRAME = re.compile(r'File ".*", line [\d?]+,? in \S')
_C_FRAME = re.compile(
    rf'Binary file "(?P<module>.*)"(?:, ?at ?(?P<symbol>[^\s+]*)(?:\+(?P<offset>{HEX}))?)? ?\[(?P<pc>{HEX})\]'
)
_CUT = ("...", "<truncated rest of calls>", "<invalid frame>", "<freed frame>")
_TIMEOUT = re.compile(r"Timeout \(\d+:\d\d:\d\d[.\d]*\)!")


def parse(lines: Sequence[Line]) -> Clues:
    last_frame = -2
    for index, line in enumerate(lines):
        text = line.flat
        if found := _BANNER.search(text):
            yield line, Death(form="faulthandler", signal=Signal(name=signal_named(found["description"])))
        elif found := _WINDOWS_BANNER.search(text):
            yield line, Words(found[0])
        elif _TIMEOUT.search(text):
            yield line, Death(form="faulthandler timeout", signal=Signal(name="timeout"))
        elif found := _THREAD.match(text):
            ids = thread_ids(handle=found["handle"])
            yield line, Heading(thread=ids, name=found["name"], crashed=bool(found["current"]))
        elif _ONLY_STACK.match(text):
            yield line, Heading(crashed=True)
        elif found := _FRAME.match(text):
            last_frame = index
            yield line, Entry(python(found["file"], found["line"], found["function"]))
        elif found := _C_FRAME.match(text):
            last_frame = index
            symbol, offset = found["symbol"], found["offset"]
            into = int(offset, 16) if symbol and offset else 0
            in_module = None if symbol else offset
            yield line, Entry(native(symbol, into=into, module=found["module"], offset=in_module, pc=found["pc"]))
        elif text in _CUT and last_frame == index - 1:
            yield line, Entry(lost("the log leaves out frames here"))
        elif text == "Garbage-collecting" and lines[index - 1].flat.startswith(("Current thread", "Stack (")):
            yield line, Aside(collecting=True)
        elif text.startswith("Python runtime state: finalizing"):
            yield line, Aside(finalizing=True)


FORMAT = Format(
    "faulthandler",
    parse,
    (
        Shape(r"Fatal Python error:|Windows fatal exception:|Python runtime state:|Extension modules:"),
        Shape(r"(?:Current t|T)hread 0x|Current thread's C|Stack \(most", re.compile(r".*:$")),
        Shape(r'File(?: "|$)', _ANY_PYTHON_FRAME),
        Shape(r'Binary file(?: "|$)', _C_FRAME),
    ),
)

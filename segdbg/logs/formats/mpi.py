"""The signal handlers of Open MPI and UCX. Their frames are glibc's."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Format, Line, Shape, thread_ids
from segdbg.logs.values import DESCRIPTION, FATAL_SIGNALS, HEX, NUMBER, signal, signal_named
from segdbg.model.facts import Signal

_RECEIVED = re.compile(r"\W*Process received signal")
_SIGNAL = re.compile(rf"Signal: (?P<description>{DESCRIPTION}|Terminated)")
_CODE = re.compile(r"Signal code: (.*)")
_ADDRESS = re.compile(rf"Failing at address: ({HEX}|\(nil\))")
_UCX = re.compile(rf"Caught signal (?P<number>{NUMBER}) \((?P<detail>[^:()]+: .*)")
_UCX_ADDRESS = re.compile(rf"at address ?({HEX}|\(nil\))")


def parse(lines: Sequence[Line]) -> Clues:
    name, code = None, ""
    for line in lines:
        text = line.flat
        if _RECEIVED.match(text):
            name, code = None, ""
            yield line, Death(form="open mpi")
        elif found := _SIGNAL.match(text):
            name = signal_named(found["description"]) or "SIGTERM"
            yield line, Death(form="open mpi signal", signal=Signal(name=name))
        elif name and (found := _CODE.match(text)):
            code = found[1]
            yield line, Death(signal=signal(name, code))
        elif name and (found := _ADDRESS.match(text)):
            yield line, Death(signal=signal(name, code, found[1]))
        elif found := _UCX.search(text):
            at = _UCX_ADDRESS.search(found["detail"])
            fatal = signal(FATAL_SIGNALS.get(int(found["number"])), found["detail"], at[1] if at else None)
            yield line, Death(form="ucx", signal=fatal, thread=thread_ids(str(line.tid) if line.tid else None))


FORMAT = Format(
    "mpi",
    parse,
    (
        Shape(r"\*\*\* (?:Process received signal|End of error message)"),
        Shape(r"Signal(?: code)?: |Failing at address:"),
        Shape(r"Caught signal \d+ \(", re.compile(r".*(?<!nil)\)$")),
    ),
)

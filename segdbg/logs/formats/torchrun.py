"""torchrun's account of the workers that died."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Line, Shape, Trait
from segdbg.logs.frames_and_signals import FATAL_SIGNALS, NUMBER
from segdbg.logs.line_rules import Format
from segdbg.model.facts import Process, Signal

_FAILED = re.compile(
    rf"failed \(exitcode: -(?P<number>{NUMBER})\) local_rank: \d+ \(pid: (?P<pid>{NUMBER})\)"
    r"(?: of binary: (?P<path>\S+))?"
)
_HOST = re.compile(r"host ?: (\S+)$")
_RANK = re.compile(rf"rank ?: ({NUMBER}) \(local_rank")
_EXIT = re.compile(rf"exitcode ?: -(?P<number>{NUMBER}) \(pid: (?P<pid>{NUMBER})\)")


def parse(lines: Sequence[Line]) -> Clues:
    """Each worker is told of once, where it is first named, and the root cause before the others."""
    workers: dict[int, tuple[Line, str, Process]] = {}
    host = rank = summary = None
    root_cause = False
    for line in lines:
        text = line.flat
        if (found := _FAILED.search(text)) and (name := FATAL_SIGNALS.get(int(found["number"]))):
            workers[int(found["pid"])] = line, name, Process(pid=int(found["pid"]), executable=found["path"])
        elif text == "Failures:":
            summary, root_cause = line, False
        elif text.startswith("Root Cause"):
            root_cause = True
        elif found := _HOST.match(text):
            host = found[1]
        elif found := _RANK.match(text):
            rank = int(found[1])
        elif (found := _EXIT.match(text)) and (name := FATAL_SIGNALS.get(int(found["number"]))):
            pid = int(found["pid"])
            at, _, earlier = workers.get(pid, (summary if root_cause and summary else line, name, Process()))
            workers[pid] = at, name, Process(pid=pid, host=host, rank=rank, executable=earlier.executable)
    for line, name, process in workers.values():
        yield line, Death("torchrun", Trait.AFTERWARDS, Signal(name=name), process)


FORMAT = Format(parse=parse, shapes=(Shape(r"(?:exitcode|host|rank|time|traceback|error_file)\s*: |Root Cause \("),))

"""glog and Abseil, whose failure handler Ray uses."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Format, Heading, Line, Shape, thread_ids
from segdbg.logs.values import HEX, NUMBER, integer, lost, native, signal
from segdbg.model.facts import Process

_GLOG = re.compile(
    rf"(?P<name>SIG[A-Z]+) \(@(?P<at>{HEX}|\(nil\))\) received by PID (?P<pid>{NUMBER})"
    rf"(?: \(TID (?:(?P<handle>{HEX})|(?P<tid>{NUMBER}))(?: LWP (?P<lwp>{NUMBER}))?\))?"
)
_ABSEIL = re.compile(r"(?P<name>SIG[A-Z]+) received at time=\d+(?: on cpu \d+)?")
_CHECK = re.compile(r"Check failure stack trace:")
_FRAME = re.compile(
    rf"(?P<at_fault>PC: ?)?@ ?(?P<pc>{HEX}|\(nil\))(?: (?:\d+|\(unknown\))(?= ))?(?: (?P<name>.+?))?"
    rf"(?: (?:at )?(?P<file>[\w./+-]{{1,300}}):(?P<line>{NUMBER}))?$"
)
_MORE = re.compile(r"@ \.\.\. and at least (\d+) more frames")


def parse(lines: Sequence[Line]) -> Clues:
    announced = None
    for line in lines:
        text = line.flat
        if found := _GLOG.search(text):
            yield line, _glog_death(found)
            yield line, Heading(crashed=True)
        elif found := _ABSEIL.search(text):
            # Ray prints all of it again through its logger.
            yield line, Death(form=None if found[0] == announced else "abseil", signal=signal(found["name"]))
            yield line, Heading(crashed=True)
            announced = found[0]
        elif _CHECK.search(text):
            yield line, Heading(crashed=True)
        elif found := _FRAME.match(text):
            frame = native(found["name"], pc=found["pc"], file=found["file"], line=found["line"])
            if not found["at_fault"] or frame.pc != "0x0":  # glog's way to say that it does not know
                yield line, Entry(frame, at_fault=bool(found["at_fault"]))
        elif found := _MORE.match(text):
            yield line, Entry(lost(f"the log leaves out at least {found[1]} frames"))


def _glog_death(found: re.Match[str]) -> Death:
    pid = integer(found["pid"])
    # For a signal that the process sent itself, what glog prints as the address is the user and the pid.
    is_sender = found["at"] != "(nil)" and int(found["at"], 16) % 2**32 == pid and pid > 64
    fatal = signal(found["name"], at=None if is_sender else found["at"])
    thread = thread_ids(found["tid"] or found["lwp"], found["handle"])
    return Death(form="glog", signal=fatal, process=Process(pid=pid), thread=thread)


FORMAT = Format(
    "glog",
    parse,
    (
        Shape(r"(?:PC: )?@ (?:0x|\.\.\. and)", re.compile(r"(?:PC: )?@ \S+ (?!\d+$)\S")),
        Shape(r"\*\*\* (?:SIG[A-Z]+|Aborted at|Check failure)", re.compile(r".*\*\*\*$")),
    ),
)

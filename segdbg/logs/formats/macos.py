"""macOS crash reports, and the frames of its `backtrace_symbols`."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Aside, Clues, Death, Entry, Format, Heading, Line, Shape, Words, thread_ids
from segdbg.logs.values import HEX, NUMBER, native, signal
from segdbg.model.facts import Frame, Module, Process

_FIELD = re.compile(r"(Process|Parent Process|Path|Crashed Thread|Triggered by Thread): (.+)")
_PID = re.compile(rf"\[({NUMBER})\]$")
_EXCEPTION = re.compile(r"Exception Type: (?P<type>EXC_\w+)(?: \((?P<name>SIG[A-Z]+))?")
_ADDRESS = re.compile(rf"Exception (?:Codes|Subtype): (?P<code>KERN_\w+) at (?P<at>{HEX})")
_THREAD = re.compile(rf"Thread (?P<number>{NUMBER})(?P<crashed> Crashed)?:(?:: ?(?P<name>.*)|$| Dispatch queue)")
_ELSEWHERE = re.compile(r"(?:Application Specific|Last Exception) Backtrace")
_FRAME = re.compile(
    rf"(?P<number>{NUMBER}) (?P<module>\S.{{0,100}}?) (?P<pc>0x[0-9a-f]{{1,16}}) "
    rf"(?:(?P<name>.+?) ?\+ ?(?P<into>[0-9]{{1,20}})|\?\?\?)"
    rf"(?: \((?P<file>[^()]+):(?P<line>{NUMBER})\))?(?P<inlined> \[inlined\])?"
)
_IMAGE = re.compile(rf"{HEX} - {HEX} \+?(?P<name>.{{1,100}}?) \(.{{0,60}}\) <[\w-]+> (?P<path>/.+)")
_OWN_WORDS = re.compile(r"(?:BUG IN (?:CLIENT OF )?LIB\w+|\*\*\* error for object|\*\*\* multi-threaded process).*")


def parse(lines: Sequence[Line]) -> Clues:
    fields: dict[str, str] = {}
    name = None
    for line in lines:
        text = line.flat
        if found := _FIELD.match(text):
            fields[found[1]] = found[2]
        elif found := _EXCEPTION.match(text):
            name = found["name"]
            crashed = (fields.get("Crashed Thread") or fields.get("Triggered by Thread") or "").partition(" ")[0]
            pid, parent = (_PID.search(fields.get(key, "")) for key in ("Process", "Parent Process"))
            process = Process(
                pid=int(pid[1]) if pid else None,
                parent_pid=int(parent[1]) if parent else None,
                executable=fields.get("Path"),
            )
            thread = thread_ids(number=crashed)
            yield line, Death(form="macos", signal=signal(name), process=process, thread=thread, afterwards=True)
            fields = {}
        elif found := _ADDRESS.match(text):
            yield line, Death(signal=signal(name, found["code"], found["at"]))
        elif found := _THREAD.match(text):
            called = (found["name"] or "").partition("Dispatch queue")[0].strip() or None
            yield line, Heading(thread=thread_ids(number=found["number"]), name=called, crashed=bool(found["crashed"]))
        elif _ELSEWHERE.match(text):
            yield line, Heading(unrelated=True)
        elif found := _FRAME.match(text):
            yield line, Entry(_frame(found), int(found["number"]))
        elif found := _IMAGE.match(text):
            yield line, Aside(module=Module(path=found["path"]))
        elif found := _OWN_WORDS.match(text):
            yield line, Words(found[0], late=True)


def _frame(found: re.Match[str]) -> Frame:
    into = int(found["into"] or 0)
    from_the_start = found["module"] != "???" and re.fullmatch(HEX, found["name"] or "")
    return native(
        found["name"],
        into=into,
        module=found["module"],
        offset=hex(into) if from_the_start else None,
        pc=found["pc"],
        file=found["file"],
        line=found["line"],
        inlined=bool(found["inlined"]),
    )


FORMAT = Format(
    "macos",
    parse,
    (
        Shape(r"\d{1,3} [\w?.+-]{1,100} 0x[0-9a-f]", _FRAME),
        Shape(r"Thread \d+(?: Crashed:|:| crashed with)|Binary Images:|0x[0-9a-f]+ - 0x"),
        Shape(r"(?:Exception (?:Type|Codes|Subtype|Note)|Crashed Thread|(?:Parent )?Process|Path|Identifier): "),
    ),
    from_outside=True,
)

"""lldb: `bt` and `bt all`, on Linux or macOS."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Heading, Line, Shape, Trait, thread_ids
from segdbg.logs.frames_and_signals import HEX, NUMBER, native, signal
from segdbg.logs.line_rules import Format
from segdbg.model.facts import Frame, Process, Signal

_STOPPED = re.compile(rf"Process ({NUMBER}) stopped")
_THREAD = re.compile(rf"(?P<selected>[*•-] )?thread #(?P<number>{NUMBER})(?:[:,]|$)")
_NAME = re.compile(r"name = '([^']*)'")
_TID = re.compile(rf"tid = ({NUMBER})\b")
_REASON = re.compile(r"stop reason ?= ?(?:(?:signal )?(?P<name>SIG[A-Z]+)|(?P<mach>EXC_\w+|hit program assert))(.*)")
_ADDRESS = re.compile(rf"address ?[=:] ?({HEX})")
_MACH_EXCEPTIONS = {
    "EXC_BAD_INSTRUCTION": "SIGILL",
    "EXC_ARITHMETIC": "SIGFPE",
    "EXC_BREAKPOINT": "SIGTRAP",
    "hit program assert": "SIGABRT",
}
_FRAME = re.compile(
    rf"(?:[*•-] )?frame #(?P<number>{NUMBER}): (?P<pc>{HEX})(?: (?P<module>[^`]{{1,200}})(?:`(?P<call>.*))?)?$"
)
_NOTES = re.compile(r"(?: \[(?:opt|inlined|artificial)\]){1,3}$")
_PLACE = re.compile(rf"(?: ?\+ ?(?P<into>{NUMBER}))?(?: at (?P<file>[^\s:]+)(?::(?P<line>{NUMBER}))?(?::\d+)?)?$")
_ARGUMENTS = re.compile(r"\((?:\w{1,200}|\(null\))?=")
_WITHOUT_BACKTICK = re.compile(r"(?P<module>\S*?\.(?:dylib|so(?:\.\d+)*)|Python(?=_?Py))(?P<call>.+)")


def parse(lines: Sequence[Line]) -> Clues:
    pid = None
    told: tuple[int | None, Signal] | None = None
    for line in lines:
        text = line.flat
        if found := _STOPPED.match(text):
            pid = int(found[1])
        elif found := _THREAD.match(text):
            name, tid = _NAME.search(text), _TID.search(text)
            ids = thread_ids(tid[1] if tid else None, number=found["number"])
            fatal = _signal(text)
            # The stop is told again at each backtrace, and for a core it may be told of every thread.
            if fatal and told != (pid, fatal) and (found["selected"] or not told):
                told = pid, fatal
                yield line, Death("lldb", Trait.LIVE_DEBUGGER | Trait.LAST_OUTPUT, fatal, Process(pid=pid), ids)
            yield line, Heading(thread=ids, name=name[1] if name else None)
        elif found := _FRAME.match(text):
            yield line, Entry(_frame(found), int(found["number"]))


def _signal(text: str) -> Signal | None:
    found = _REASON.search(text)
    if not found or found["name"] == "SIGSTOP":
        return None
    detail = found[3]
    name = found["name"] or _MACH_EXCEPTIONS.get(found["mach"])
    if found["mach"] == "EXC_BAD_ACCESS":
        # macOS delivers protection failures (codes 2 and 10) and ARM's alignment faults (257 and 259) as SIGBUS.
        name = "SIGBUS" if re.search(r"code=(?:2|10|257|259)\b", detail) else "SIGSEGV"
        detail = "by the kernel" if "GPFLT" in detail else detail.replace("code=1,", "not mapped,")
    at = _ADDRESS.search(detail)
    return signal(name, detail, at[1] if at else None)


def _frame(found: re.Match[str]) -> Frame:
    module, call = found["module"], found["call"]
    if module and call is None and (joined := _WITHOUT_BACKTICK.match(module)):  # Markdown took it for code
        module, call = joined["module"], joined["call"]
    inlined = "[inlined]" in (call or "")
    call = _NOTES.sub("", call or "").rpartition(" [inlined] ")[2]
    place = _PLACE.search(call, max(len(call) - 400, 0))
    assert place  # every part of it is optional
    name = _ARGUMENTS.split(call[: place.start()], 1)[0].removeprefix("::")
    into = int(place["into"] or 0)
    return native(
        name, into=into, module=module, pc=found["pc"], file=place["file"], line=place["line"], inlined=inlined
    )


FORMAT = Format(
    parse=parse,
    shapes=(
        Shape(r"(?:\* )?frame #\d+: 0x", r".*(?:\+ \d+|:\d+|\]|`\w+)$"),
        Shape(r"(?:\* )?thread #\d+|\(lldb\)|Process \d+ (?:stopped|launched|exited)|Target \d+: "),
    ),
    from_outside=True,
)

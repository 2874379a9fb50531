"""AddressSanitizer and its relatives."""

import re
from collections.abc import Sequence

from segdbg.logs.clues import Clues, Death, Entry, Heading, Line, Shape, Trait, Words
from segdbg.logs.frames_and_signals import HEX, NUMBER, integer, native, signal
from segdbg.logs.line_rules import Format, block_from
from segdbg.model.facts import Frame, Process, Signal

_ERROR = re.compile(
    rf"={{0,2}}(?P<pid>{NUMBER})?={{0,2}} ?ERROR: (?P<words>(?P<tool>\w+)Sanitizer:? (?P<kind>[\w-]+).*)"
)
_SIGNALS = {"SEGV": "SIGSEGV", "BUS": "SIGBUS", "FPE": "SIGFPE", "ILL": "SIGILL", "ABRT": "SIGABRT", "TRAP": "SIGTRAP"}
_ADDRESS = re.compile(rf"on (?:unknown )?address ({HEX})")
_ACCESS = re.compile(r"The signal is caused by a (READ|WRITE) memory access")
_HIGH_ADDRESS = "caused by a dereference of a high value address"
_FRAME = re.compile(rf"#(?P<number>{NUMBER}) (?P<pc>{HEX})(?: in)?(?P<rest>(?: .*)?)")
_BUILD_ID = re.compile(r" \(BuildId: [0-9a-f]+\)$")
_MODULE = re.compile(
    rf" \((?:(?P<module>[^()]{{1,500}}?)(?::(?:arm64e?|x86_64h?))?\+(?P<offset>{HEX})|<unknown module>)\)$"
)
_SOURCE = re.compile(rf" (?P<file>\S+?):(?P<line>{NUMBER})(?::\d+)?$| (?P<bare>[^\s/]*/\S+)$")
_MISUSES = {
    "heap-use-after-free": "use-after-free",
    "heap-buffer-overflow": "overflow",
    "attempting double-free": "double-free",
    "attempting free on address": "invalid-free",
}
_BLOCK = re.compile(
    rf"(?P<address>{HEX}) is located (?P<distance>{NUMBER}) bytes (?:to the )?(?P<side>\w+) (?:of )?"
    rf"(?P<size>{NUMBER})-byte region"
)
_PAST = re.compile(r"(?:previously )?(freed|allocated) by thread")
_SUMMARY = re.compile(r"SUMMARY: \w+Sanitizer: .*")


def parse(lines: Sequence[Line]) -> Clues:
    inside = False
    heading = Heading(crashed=True)
    for index, line in enumerate(lines):
        text = line.flat
        if found := _ERROR.match(text):
            misuse = next((kind for name, kind in _MISUSES.items() if name in text), None)
            inside, heading = True, Heading(crashed=True, misuse=misuse, unrelated=found["tool"] == "Leak")
            if not heading.unrelated:
                yield line, Words(found["words"])
                yield line, _death(found, [after.flat for after in lines[index + 1 : index + 4]])
        elif (found := _FRAME.match(text)) and (inside or _MODULE.search(_BUILD_ID.sub("", text))):
            if found["number"] == "0":
                yield line, heading
                heading = Heading(unrelated=True)  # such as where a thread was created
            yield line, Entry(_frame(found), int(found["number"]))
        elif found := _BLOCK.match(text):
            yield line, block_from(found.groupdict())
        elif found := _PAST.match(text):
            heading = Heading(past=found[1])
        elif found := _SUMMARY.match(text):
            inside = False
            yield line, Words(found[0], follow_up=True, late=True)


def _death(found: re.Match[str], following: list[str]) -> Death:
    fatal = Signal()
    if name := _SIGNALS.get(found["kind"].replace("stack-overflow", "SEGV")):
        hints = " ".join(following)
        at, access = _ADDRESS.search(found["words"]), _ACCESS.search(hints)
        detail = "by the kernel" if _HIGH_ADDRESS in hints else ""
        fatal = signal(name, detail, at[1] if at else None, access[1].lower() if access and not detail else None)
    return Death("sanitizer", Trait.LAST_OUTPUT, fatal, Process(pid=integer(found["pid"])))


def _frame(found: re.Match[str]) -> Frame:
    rest = _BUILD_ID.sub("", found["rest"])
    if place := _MODULE.search(rest):
        return native(rest[: place.start()], module=place["module"], offset=place["offset"], pc=found["pc"])
    if place := _SOURCE.search(rest):
        return native(rest[: place.start()], file=place["file"] or place["bare"], line=place["line"], pc=found["pc"])
    return native(rest, pc=found["pc"])


FORMAT = Format(
    parse=parse,
    shapes=(
        Shape(r"#\d+ 0x[0-9a-f]{4,12} ", r".*(?::\d+|\+0x[0-9a-f]+\)|module>\)|BuildId: \w+\))$"),
        Shape(
            r"==\d+==|SUMMARY: |(?:READ|WRITE) of size|AddressSanitizer"
            r"|(?:freed|(?:previously )?allocated) by thread|0x\w+ is located"
        ),
    ),
    from_outside=True,  # it leaves its own frames out
)

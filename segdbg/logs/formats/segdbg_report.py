"""segdbg's own text report. Its facts are read, and its conclusions are drawn again."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from segdbg.logs.clues import Aside, Clue, Clues, Death, Entry, Heading, Line, Shape, Trait, Words, thread_ids
from segdbg.logs.frames_and_signals import HEX, NUMBER, address, integer, lost, native, python
from segdbg.logs.line_rules import Format
from segdbg.model.facts import Frame, Module, Process, Signal
from segdbg.native.symbols.shorten import bare_name
from segdbg.render.full_sections import PAST_TITLES

_TITLES = "Crash|Use after free|(?:Double|Invalid) free|Buffer overflow|Heap corruption detected"
_HEADLINE = re.compile(rf"(?:(?P<name>SIG[A-Z]+)|{_TITLES})(?:: (?P<title>[^,]*))?(?:, in (?P<who>.*))?$")
_WHO = re.compile(
    rf"(?:rank (?P<rank>{NUMBER})(?: on (?P<host>\S+))?(?: \(|$))?(?:(?:worker )?process (?P<pid>{NUMBER}))?"
    rf"(?: \(child of (?P<parent>{NUMBER})\))?"
)
_FAULT = re.compile(rf"(?:(?P<access>read|write) at|(?P<jump>jump) to|(?:fault|error) at) (?P<at>{HEX})")
_NULL_ACCESS = re.compile(r"^(?:certain|likely): .{0,80}?NULL.{0,80}? (0x[0-9a-f]{1,5})\b")
_CULPRIT = "(?:Crashed|Stopped|Read|Written|Used|Bad free) in"
_LABELS = f"Your code|Python|{_CULPRIT}|(?:Lost|Died|Freed|Made) at|Message|Test|Job|Repeats|Cause|Also|Try|Missing"
_LABEL = re.compile(rf"({_LABELS}) (.*)")
_MISUSE = re.compile("(?:Read|Written|Used|Bad free) in |(?:Freed|Made) at ")
_PACKAGE = re.compile(r"(?P<module>\S+) (?:[·-] )?(?P<package>[A-Za-z][\w.-]*)(?: (?P<version>\d\S*))?$")
_THREAD = re.compile(
    rf'(?:Thread(?: (?P<tid>{NUMBER}))?(?: "(?P<name>.*)")?|\d+ threads with the same stack[^(]*?)'
    r"(?: \((?P<states>.*)\))?(?:, most recent call first|: no frames)?$"
)
_GIL_STATES = {"holds the GIL": "held", "waits for the GIL": "waiting", "GIL released": "released"}
_TAGS = r"Py|C\+\+|C|Rust|Cy|F|Asm|JIT|\?"
_FRAME = re.compile(rf"(?P<tag>{_TAGS}) (?P<rest>.+?)(?P<inlined> \(inlined\))?$")
_FOLD = re.compile(r"[…~] (.+)")
_PLACE = re.compile(rf"(?P<pc>{HEX})|(?P<file>.+):(?P<line>{NUMBER})|(?P<module>.+?)(?:\+(?P<offset>{HEX}))?")
_LOOKS_LIKE_A_PLACE = re.compile(r"(?::\d+|\+0x[0-9a-f]+|[.…]so[.\d]*|\.dylib)$")
_FIELD = re.compile(r"(code|address|access|instruction) (.+)")
_CLOSING = "Verdict: "
_UNDER_CLOSING = re.compile("at |(?:certain|likely|possible): |No cause is known")
_CLOSING_TITLE = re.compile(rf"Verdict: (?P<name>SIG[A-Z]+).*?(?: on rank (?P<rank>{NUMBER}))?(?:, (?P<place>at .*))?$")
_CLOSING_PLACE = re.compile(rf"at (?P<file>.+?):(?P<line>{NUMBER})(?: in (?P<function>[^:]+))?(?:: (?P<source>.*))?$")
_SOURCE_INDENT = 7
"""How much further than its frame the text view indents a line of code."""
_SECTIONS: tuple[str, ...] = (
    "Signal",
    "Process",
    "Environment",
    "Variables",
    "Packages",
    "Libraries",
    "Last output",
    "Report",
)
_SECTIONS += tuple(PAST_TITLES.values())


def parse(lines: Sequence[Line]) -> Clues:
    has_report = False
    for index, line in enumerate(lines):
        found = _HEADLINE.match(line.flat)
        if found and any(_LABEL.match(after.flat) for after in lines[index + 1 : index + 4]):
            has_report = True
            yield line, _death(found)
            end = next((at for at in range(index + 1, len(lines)) if _HEADLINE.match(lines[at].flat)), len(lines))
            closing = next((at for at in range(index + 1, end) if lines[at].flat.startswith(_CLOSING)), end)
            yield from _body(lines[index + 1 : closing])
        elif _is_closing(lines[index : index + 2]):
            if not has_report:
                yield from ((line, clue) for clue in _closing(line.flat, lines[index + 1].flat))
            # It may quote what other formats look for. A third line is its own only if it lines up with the second.
            second, *third = lines[index + 1 : index + 3]
            own = [line, second, *(each for each in third if each.indent == second.indent)]
            yield from ((each, Aside()) for each in own)


def _is_closing(lines: Sequence[Line]) -> bool:
    return len(lines) > 1 and lines[0].flat.startswith(_CLOSING) and bool(_UNDER_CLOSING.match(lines[1].flat))


def _closing(title: str, below: str) -> Iterator[Clue]:
    """For a paste of the last screen alone. Its frames are not read, since the innermost may have scrolled away."""
    if not (found := _CLOSING_TITLE.match(title)):
        return
    process = Process(rank=integer(found["rank"]))
    yield Death("segdbg", Trait.AFTERWARDS | Trait.OWN_REPORT, Signal(name=found["name"]), process)
    if place := _CLOSING_PLACE.match(found["place"] or below):
        yield Heading(crashed=True)
        yield Entry(lost("the top of the report was not pasted: `segdbg show` prints all of it"))
        yield Entry(python(place["file"], place["line"], place["function"] or "", place["source"]))


def _death(found: re.Match[str]) -> Death:
    fault = _FAULT.search(found["title"] or "")
    fatal = Signal(name=found["name"])
    if fault:
        fatal = replace(fatal, address=address(fault["at"]), access="execute" if fault["jump"] else fault["access"])
    who = _WHO.match(found["who"] or "")
    assert who  # every part of it is optional
    pid, parent, rank = (integer(who[part]) for part in ("pid", "parent", "rank"))
    process = Process(pid=pid, parent_pid=parent, is_child=bool(parent) or None, rank=rank, host=who["host"])
    return Death("segdbg", Trait.AFTERWARDS | Trait.OWN_REPORT, fatal, process)


def _body(lines: Sequence[Line]) -> Clues:
    end = next((at for at, line in enumerate(lines) if _THREAD.match(line.flat) or line.flat in _SECTIONS), len(lines))
    start = next((at for at, line in enumerate(lines) if line.flat), 0)
    verdict = lines[: next((at for at in range(start, end) if not lines[at].flat), end)]
    rows = _rows(verdict)
    # Every line is claimed, since a cause or a message may quote what other formats look for.
    yield from ((line, Aside(had_memory_error=bool(_MISUSE.match(line.flat)))) for line in verdict)
    yield from ((verdict[0], clue) for clue in _verdict(rows))
    section = None
    for index, line in enumerate(lines[end:], end):
        text = line.flat
        if text in _SECTIONS:
            section = text
        elif section:
            if section == "Signal" and (found := _FIELD.match(text)):
                yield line, Death(signal=_signal_field(found[1], found[2]))
            elif section.startswith(("Last output", "Where")):
                yield line, Aside()  # so that no other format reads it as a second crash
        elif found := _THREAD.match(text):
            states = (found["states"] or "").split(", ")
            gil = next((_GIL_STATES[state] for state in states if state in _GIL_STATES), None)
            thread = thread_ids(found["tid"])
            yield line, Heading(thread=thread, name=found["name"], crashed="crashed" in states, gil=gil)
        elif found := _FRAME.match(text):
            below = lines[index + 1 : index + 2]
            source = next((each.text for each in below if each.indent == line.indent + _SOURCE_INDENT), None)
            yield line, Entry(_in_its_library(_frame(found, line, source), rows.get("Crashed in", [])))
        elif found := _FOLD.match(text):
            yield line, Entry(lost(found[1]))


def _rows(lines: Sequence[Line]) -> dict[str, list[str]]:
    rows: dict[str, list[str]] = {}
    label = ""
    for line in lines:
        found = _LABEL.match(line.flat)
        label = re.sub(_CULPRIT, "Crashed in", found[1]) if found else label
        rows.setdefault(label, []).append(found[2] if found else line.flat)
    return rows


def _verdict(rows: dict[str, list[str]]) -> Iterator[Clue]:
    if "Message" in rows:
        yield Words(" ".join(rows["Message"]).replace("' what(): ", "'\nwhat(): "), follow_up=True, late=True)
    if found := _NULL_ACCESS.search(" ".join(rows.get("Cause", []))):
        yield Death(signal=Signal(address=address(found[1])))
    place = " ".join(rows.get("Crashed in", []))
    if (found := _PACKAGE.search(place[-300:])) and (" · " in place or " - " in place or "+0x" in found["module"]):
        path = found["module"].partition("+0x")[0]
        yield Aside(module=Module(path=path, package=found["package"], version=found["version"]))


def _signal_field(name: str, value: str) -> Signal:
    if name == "address":
        return Signal(address=address(value) if re.fullmatch(HEX, value) else None)
    return replace(Signal(), **{name: value})


def _frame(found: re.Match[str], line: Line, source: str | None) -> Frame:
    name, *places = _columns(found, line)
    if found["tag"] == "?":
        name, places = "", [name, *places]
    parts: dict[str, str | None] = {}
    for place in places:
        if described := _PLACE.fullmatch(place):
            parts |= {key: value for key, value in described.groupdict().items() if value}
    if found["tag"] == "Py":
        return python(parts.get("file") or parts.get("module") or "", parts.get("line"), name, source)
    module, offset, pc, file, number = map(parts.get, ("module", "offset", "pc", "file", "line"))
    return native(name, module=module, offset=offset, pc=pc, file=file, line=number, inlined=bool(found["inlined"]))


def _columns(found: re.Match[str], line: Line) -> list[str]:
    """A frame's name and places. Two spaces separate them, unless the paste lost its spacing."""
    if line.text != line.flat:
        return re.split(r"\s{2,}", line.text.removeprefix(found["tag"]).removesuffix("(inlined)").strip())
    name, _, last = found["rest"].rpartition(" ")
    return [name, last] if name and _LOOKS_LIKE_A_PLACE.search(last) else [found["rest"]]


def _in_its_library(frame: Frame, culprit: list[str]) -> Frame:
    """A frame with a source line is shown without its library, but the verdict names the culprit's."""
    if frame.kind != "native" or frame.module or not frame.function:
        return frame
    name, place = bare_name(frame.function), " ".join(culprit)
    module = place.removeprefix(f"{name} ").partition(" ")[0] if place.startswith(f"{name} ") else None
    return replace(frame, module=module)


FORMAT = Format(
    parse=parse,
    shapes=(
        Shape(r"Verdict: SIG[A-Z]+|(?:certain|likely|possible): it stopped with: "),
        Shape(rf"^(?:{_LABELS}|{_TAGS})\s\s|SIG[A-Z]+: [a-z]|Thread (?:\d+ )?\((?:main|crashed)|(?:Py|C\+\+)\s\s"),
    ),
    from_outside=True,
)

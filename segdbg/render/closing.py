"""The verdict once more, in two or three lines. On a small screen the top of a report has scrolled away by its end."""

from msgspec.structs import replace

from segdbg.frames import origins
from segdbg.model.causes import Cause, Trait
from segdbg.model.report import PythonLocation, Report
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.headline import what_happened
from segdbg.render.lines import WIDTH, Line, Span, clean, columns, cut_end, cut_middle, fit, wrap
from segdbg.render.verdict import no_known_cause

_LABEL, _INDENT = "Verdict: ", "  "
_ROOM = WIDTH - len(_INDENT)
_SHORTEST_NAME = 16
_LONGEST_MESSAGE = 2000
_TOLD_BY_MESSAGE = {cause.id for cause in Cause if Trait.HAS_MESSAGE in cause.traits}


def closing_lines(report: Report) -> list[Line]:
    """What happened and in which package; the line of Python; the cause, which gets a second line if there is room."""
    report = _at_the_loss(report)
    cause, place = _cause(report), _place(report)
    title = _title(report, WIDTH - len(_LABEL))
    if place and columns(cause) > _ROOM:
        shorter = _title(report, WIDTH - columns(f"{_LABEL}, at {place}"))
        if shorter and _names_as_much(shorter, report):
            title, place = f"{shorter}, at {place}", ""
    lines = [[Span(_LABEL, "bold"), Span(title, "bold" if report.kind == "snapshot" else "bold red")]]
    if place and (location := report.python_location):
        is_own = origins.python_origin(location.file) is origins.Origin.USER
        function = f" in {cut_middle(clean(location.function), 28)}" if location.function else ""
        source = f": {clean(location.source.strip())}" if location.source else ""
        lines.append([Span(f"{_INDENT}at "), Span(place + function, "bold cyan" if is_own else ""), Span(source)])
    lines += ([Span(_INDENT + text)] for text in wrap(cause, _ROOM, 3 - len(lines)))
    return list(map(fit, lines))


def _at_the_loss(report: Report) -> Report:
    """Where a lost reference made the job crash is chance, so the call that lost it is shown in its place."""
    dropped = report.memory_error and report.memory_error.dropped
    calls = [frame for frame in dropped.frames if frame.kind == "python"] if dropped else []
    if not calls:
        return report
    call = origins.users_frame(calls)
    place = PythonLocation(file=call.file, line=call.line, function=call.function, source=call.source)
    return replace(report, python_location=place, culprit=None)


def _title(report: Report, room: int) -> str:
    """The longest that fits. The package is given up last, and the kind of fault first, since the cause repeats it."""
    what, culprit = what_happened(report), report.culprit
    signal = what.partition(": ")[0]
    package = _package(report)
    rank = "" if report.process.rank is None else f" on rank {report.process.rank}"
    titles = []
    if culprit and culprit.function:
        owner = f" ({package})" if package else ""
        titles.append(f"{what} in {telling_name(culprit.function, WIDTH)}{owner}{rank}")
        brief = signal if report.findings else what
        if (left := room - columns(f"{brief} in {owner}{rank}")) >= _SHORTEST_NAME:
            titles.append(f"{brief} in {telling_name(culprit.function, left)}{owner}{rank}")
    inside = f" in {package}" if package else ""
    titles += [f"{what}{inside}{rank}", f"{signal}{inside}{rank}"]
    return next((title for title in titles if columns(title) <= room), cut_end(titles[-1], max(room, 1)))


def _package(report: Report) -> str:
    """Of the code that crashed. A library in no package is named only for want of a function."""
    culprit = report.culprit
    if culprit is None:
        return ""
    library = places.module_name(culprit.module) if culprit.module and not culprit.function else ""
    return places.package_and_version(culprit.package, culprit.version) or library


def _names_as_much(title: str, report: Report) -> bool:
    return title.startswith(what_happened(report).partition(": ")[0]) and _package(report) in title


def _place(report: Report) -> str:
    location = report.python_location
    if not (location and location.file):
        return ""
    return places.file_and_line(places.python_file(location.file, report), location.line, 36)


def _cause(report: Report) -> str:
    if not report.findings:
        return no_known_cause(report).replace("None is known", "No cause is known").partition(" segdbg cannot see")[0]
    finding = report.findings[0]
    summary = finding.summary
    if finding.id in _TOLD_BY_MESSAGE and report.message:
        # A C++ exception's own words follow the runtime's.
        words = " ".join(report.message[:_LONGEST_MESSAGE].split("what():", 1)[-1].split())
        # Cut the middle, because a failed check ends with the values that failed it.
        summary = f"it stopped with: {cut_middle(words, _ROOM + _ROOM // 2)}"
    return f"{clean(finding.confidence)[:20]}: {summary}"

"""The labelled lines under the headline: where it happened, why, and what to try."""

from collections.abc import Iterator, Sequence

from segdbg.frames import origins
from segdbg.frames.collective_calls import number_ranges
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE
from segdbg.model.report import Finding, Report
from segdbg.render import places
from segdbg.render.call_words import call_words
from segdbg.render.fitted_names import telling_name
from segdbg.render.hang_rows import hang_rows, no_verdict
from segdbg.render.headline import headline
from segdbg.render.lines import (
    WIDTH,
    Line,
    Span,
    Unindented,
    clean,
    columns,
    counted,
    cut_middle,
    pad,
    shortened,
    wrap,
    wrap_advice,
)
from segdbg.render.memory_history import moments

_LABEL_WIDTH = 14
ROOM = WIDTH - _LABEL_WIDTH  # for the text beside a label
_TESTS_NAMED = 2
_FIRST_COLUMN = 30
_MAX_LINES = 36
_MESSAGE_LINES = 5
_GAPS = 3
_CAUSES_IN_BRIEF = 2
_VERBS: dict[object, str] = {"read": "Read", "write": "Written"}
_CONFIDENCE_STYLES = {None: "bold", POSSIBLE: "bold", CERTAIN: "bold green", LIKELY: "bold yellow"}


def verdict_lines(report: Report, *, everything: bool) -> list[Line]:
    """Unless `everything` is asked for, it leaves more than half of the screen to the stacks."""
    rows = [
        *_location(report, everything),
        *labelled("Called", wrap(call_words(report.call), ROOM, None if everything else 2) if report.call else []),
        *_culprit(report, everything),
        *_memory_history(report, everything),
        *_message(report, everything),
        *_process(report, everything),
    ]
    gaps = _gaps(report, everything)
    rows += _findings(report, None if everything else _MAX_LINES - len(rows) - len(gaps))
    rows += gaps
    title = [Span(headline(report), "bold red" if report.kind != "snapshot" else "bold")]
    return [title, [], *rows] if rows else [title]


def cause_lines(report: Report) -> list[Line]:
    """The line and the cause in brief, to go above an investigation's cures."""
    error = report.memory_error
    if error and error.dropped:  # where it crashed is chance
        lines, findings = list(_memory_history(report, False)), report.findings[:1]
    else:
        lines = [*_location(report, False), *(_culprit(report, False) if error else ())]
        lines += [*_memory_history(report, False), *_message(report, False)]
        findings = report.findings[:_CAUSES_IN_BRIEF]
    for index, finding in enumerate(findings):
        lines += _finding("Also" if index else "Cause", finding, 0 if index else 2, 0)
    return lines


def advice_lines(report: Report) -> list[Line]:
    advice = next((finding.advice for finding in report.findings if finding.advice), None)
    return labelled("Try", _advice(advice, 10)) if advice else []


def no_known_cause(report: Report) -> str:
    """What can be said without a finding."""
    if report.kind == "killed":
        return "None is known. A SIGKILL does not say who sent it."
    if report.is_of_live_process and report.threads:
        return no_verdict(report)
    culprit = report.culprit
    running = culprit and places.package_and_version(culprit.package, culprit.version)
    if culprit and not running and culprit.module:
        running = places.shown_name(culprit.module)
    return f"None is known. The code that was running is in {running}." if running else "None is known."


def culprit_label(report: Report) -> str:
    error, signal = report.caught_misuse, report.signal
    if error and error.found_later:
        return "Noticed in"
    if error and (signal is None or report.kind != "log" or signal.address == error.address):
        verb = "Bad free" if error.kind in ("double-free", "invalid-free") else _VERBS.get(signal and signal.access)
        return f"{verb or 'Used'} in"
    return "Stopped in" if report.is_of_live_process else "Crashed in"


def repeats_text(report: Report) -> str:
    repeats = report.repeats
    if not repeats or not repeats.count:
        return ""
    ranks = f" (rank{'s' * (len(repeats.ranks) > 1)} {number_ranges(repeats.ranks)})" if repeats.ranks else ""
    verb = "got the signal" if report.process.worker_signal else "crashed"
    return f"{counted(repeats.count, 'more process', 'more processes')} {verb} at the same place{ranks}"


def labelled(label: str, texts: Sequence[str], style: str = "") -> list[Line]:
    lines = [[_label("" if index else label), Span(text, style)] for index, text in enumerate(texts)]
    return [line[1:] if isinstance(line[1].text, Unindented) else line for line in lines]


def _label(name: str) -> Span:
    return Span(pad(f"  {name}", _LABEL_WIDTH), "bold" if name else "")


def _pair(label: str, first: str, second: str, style: str, everything: bool) -> list[Line]:
    """`first` and `second` on one line if they fit, else on two."""
    first = first if everything else cut_middle(first, ROOM)
    for left in (pad(first, _FIRST_COLUMN) + "  ", first + "  "):
        if not second or columns(left + second) <= ROOM:
            return [[_label(label), Span(first, style), Span(left[len(first) :] + second)]]
    below = [second] if everything or columns(second) <= ROOM else wrap(second, ROOM, 2)
    return labelled(label, [first], style) + labelled("", below)


def _location(report: Report, everything: bool) -> list[Line]:
    location = report.python_location
    if location is None:
        return []
    function = f" in {cut_middle(clean(location.function), 36)}" if location.function else ""
    file = places.python_file(location.file, report) if location.file else "?"
    place = places.file_and_line(file, location.line, None if everything else min(ROOM - columns(function), 44))
    label = "Your code" if origins.python_origin(location.file) is origins.Origin.USER else "Python"
    return _pair(label, place + function, clean((location.source or "").strip()), "bold cyan", everything)


def _culprit(report: Report, everything: bool) -> list[Line]:
    culprit = report.culprit
    if culprit is None or not (culprit.function or culprit.module):
        return []
    package = places.package_and_version(culprit.package, culprit.version)
    if culprit.function:
        name = telling_name(culprit.function, ROOM)
        module = places.module_name(culprit.module, max(ROOM - columns(package) - 3, 24)) if culprit.module else ""
    else:
        name, module = places.module_and_offset(culprit.module or "", culprit.offset, ROOM), ""
    return _pair(culprit_label(report), name, " · ".join(filter(None, (module, package))), "bold magenta", everything)


def _memory_history(report: Report, everything: bool) -> Iterator[Line]:
    for moment in moments(report):
        yield from _pair(moment.label, moment.place, moment.detail, "bold cyan", everything)
        yield from labelled("", wrap(moment.agent, ROOM, None if everything else 2), "dim")


def _message(report: Report, everything: bool) -> list[Line]:
    limit = None if everything else _MESSAGE_LINES
    parts = (report.message or "").strip().splitlines()[: limit and limit + 1]
    if limit:  # cut the middle, because a failed check ends with the values that failed it
        parts = [cut_middle(part, (limit - 2) * ROOM) for part in parts]
    lines = [line for part in parts for line in wrap(part, ROOM, limit and limit + 1)]
    return labelled("Message", shortened(lines, limit, ROOM))


def earlier_tests_text(report: Report) -> str:
    tests = report.process.earlier_tests
    more = f" and {len(tests) - _TESTS_NAMED:,} before them" if tests[_TESTS_NAMED:] else ""
    return ", ".join(tests[-_TESTS_NAMED:]) + more


def _process(report: Report, everything: bool) -> Iterator[Line]:
    process = report.process
    limit = None if everything else 2
    if process.test:
        yield from labelled("Test", wrap(process.test, ROOM, limit))
    if process.earlier_tests:
        yield from labelled("After", wrap(earlier_tests_text(report), ROOM, limit and 3))
    if process.job:
        host = f", on {process.host}" if process.host and process.rank is None else ""
        yield from labelled("Job", wrap(process.job + host, ROOM, limit and 1))
    for label, text in hang_rows(report):
        yield from labelled(label, wrap(text, ROOM, limit and 4))
    yield from labelled("Repeats", wrap(repeats_text(report), ROOM, limit))


def _findings(report: Report, room: int | None) -> list[Line]:
    if not report.findings:
        label = "Verdict" if report.kind == "snapshot" else "Cause"
        return labelled(label, wrap(no_known_cause(report), ROOM, room and 6))
    lines: list[Line] = []
    for index, finding in enumerate(report.findings):
        label = "Also" if index else "Cause"
        if room is None:
            lines += _finding(label, finding, None, None)
            continue
        # Evidence is shown for the first finding only. Then whatever fits: with advice, without it, or a count.
        versions = [_finding(label, finding, 0 if index else 3, 10), _finding(label, finding, 0, 0 if index else 6)]
        fitting = [version for version in versions if len(lines) + len(version) < room]
        if index and not fitting:
            return lines + labelled(label, [f"{counted(len(report.findings) - index, 'more finding')}, with --all"])
        lines += fitting[0] if fitting else versions[-1]
    return lines


def _finding(label: str, finding: Finding, evidence: int | None, most_advice: int | None) -> list[Line]:
    everything = evidence is None
    confidence = clean(finding.confidence)[:20] + ":"
    lines = labelled(label, wrap(f"{confidence} {finding.summary}", ROOM, None if everything else 4))
    first, style = lines[0][1].text, _CONFIDENCE_STYLES[finding.level]
    lines[0][1:] = [Span(first[: len(confidence)], style), Span(first[len(confidence) :])]
    for item in finding.evidence[:evidence]:
        texts = wrap(item, ROOM - 2, None if everything else 2)
        lines += labelled("", [("  " if index else "- ") + text for index, text in enumerate(texts)], "dim")
    if finding.advice and most_advice != 0:
        lines += labelled("Try", _advice(finding.advice, most_advice))
    return lines


def _advice(advice: str, limit: int | None) -> list[str]:
    parts = advice[: limit and limit * WIDTH].splitlines()
    lines = [line for part in parts for line in wrap_advice(part, ROOM, split_words=limit is not None)]
    return shortened(lines, limit, ROOM)


def _gaps(report: Report, everything: bool) -> list[Line]:
    shown = report.gaps if everything else report.gaps[:_GAPS]
    lines: list[Line] = []
    for index, gap in enumerate(shown):
        texts = wrap(f"{gap.what}: {gap.why}", ROOM, None if everything else 2)
        if gap.remedy and (everything or index == 0):
            texts += _advice(gap.remedy, None if everything else 3)
        lines += labelled("" if index else "Missing", texts, "yellow")
    if len(shown) < len(report.gaps):
        lines += labelled("", [f"and {len(report.gaps) - len(shown)} more, with --all"], "yellow")
    return lines

"""Many reports at a glance: one entry for each signature."""

import re
from collections.abc import Iterable

from segdbg.frames.collective_calls import number_ranges
from segdbg.model.report import Group, PythonLocation, Report
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.headline import what_happened
from segdbg.render.lines import Line, Span, clean, counted, first_few, fit, join, wrap
from segdbg.render.verdict import ROOM, culprit_label, labelled

_IDLE_SHOWN = 3


def render_listing(groups: list[Group], *, colour: bool = False) -> str:
    bugs, idle = [group for group in groups if not group.is_idle], [group for group in groups if group.is_idle]
    lines: list[Line] = [[Span(f"{_total(bugs)}, earliest first" if bugs else "No crash or hang was found.")]]
    for group in bugs:
        lines += [[], fit([Span(f"{group.count:,} × {what_happened(group.first)}", "bold red")])]
        for label, text in _rows(group).items():
            lines += labelled(label, wrap(text, ROOM, 2))
        lines += labelled("First", [clean(group.reports[0])], "dim")  # whole, so that it can be copied
    if idle:
        lines += [[], [Span(f"Only looked at, with no cause found: {_total(idle)}", "bold")]]
    for group in idle[-_IDLE_SHOWN:]:
        place = group.first.python_location
        where = f" at {_place(place, group.first)}" if place and place.file else ""
        lines += [fit([Span(clean(f"  {group.count:,} × {what_happened(group.first)}{where}"))])]
        lines += [[Span(f"    {clean(group.reports[-1])}", "dim")]]
    if earlier := idle[:-_IDLE_SHOWN]:
        lines += [[Span(f"  and {len(earlier):,} earlier: --format json lists all", "dim")]]
    return join(lines, colour=colour)


def _total(groups: list[Group]) -> str:
    return f"{counted(sum(len(group.reports) for group in groups), 'report')}, {counted(len(groups), 'signature')}"


def _rows(group: Group) -> dict[str, str]:
    report = group.first
    culprit = report.culprit
    rows = {}
    if culprit:
        module = places.module_and_offset(culprit.module, culprit.offset, ROOM) if culprit.module else ""
        name = telling_name(culprit.function, ROOM) if culprit.function else module
        package = "; ".join(f"{each} {_some(group.versions[each])}".strip() for each in sorted(group.versions))
        owner = package or (places.module_name(culprit.module) if culprit.function and culprit.module else "")
        rows[culprit_label(report)] = " · ".join(filter(None, (name, owner)))
    rows["Python"] = _some((_place(location, report) for location in group.locations.values()), most=3)
    if len(group.python_versions) > 1:
        rows["Versions"] = f"Python {_some(group.python_versions)}"
    finding = next(iter(report.findings), None)
    times = dict.fromkeys(time[:19].replace("T", " ") for time in (report.time, group.last_time) if time)
    return rows | {
        "Cause": f"{finding.confidence}: {finding.summary}" if finding else "None is known.",
        "Ranks": number_ranges(list(group.ranks)),
        "Hosts": _some(group.hosts),
        "When": f"{' to '.join(times)} UTC" if times else "",
        "Count": "It may include repeats from before --since." if group.counts_earlier else "",
        "Signature": report.signature or "",
    }


def _place(location: PythonLocation, report: Report) -> str:
    place = places.file_and_line(places.python_file(location.file or "", report), location.line, 44)
    return f"{place} in {location.function}" if location.function else place


def _some(names: Iterable[str], most: int = 6) -> str:
    """In order, with 2.9 before 2.10."""
    ordered = sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(9), name))
    return first_few(ordered, most)

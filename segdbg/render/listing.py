"""Many reports at a glance: one entry for each signature."""

from segdbg.model.report import Group
from segdbg.render import places
from segdbg.render.fitted_names import telling_name
from segdbg.render.headline import what_happened
from segdbg.render.lines import Line, Span, clean, counted, fit, join, wrap
from segdbg.render.verdict import ROOM, culprit_label, labelled, rank_ranges


def render_listing(groups: list[Group], *, colour: bool = False) -> str:
    reports = sum(len(group.reports) for group in groups)
    lines: list[Line] = [[Span(f"{counted(reports, 'report')}, {counted(len(groups), 'signature')}, earliest first")]]
    for group in groups:
        lines += [[], fit([Span(f"{group.count:,} × {what_happened(group.first)}", "bold red")])]
        for label, text in _rows(group).items():
            lines += labelled(label, wrap(text, ROOM, 2))
        lines += labelled("First", [clean(group.reports[0])], "dim")  # whole, so that it can be copied
    return join(lines, colour=colour)


def _rows(group: Group) -> dict[str, str]:
    report = group.first
    culprit, location = report.culprit, report.python_location
    rows = {}
    if culprit:
        module = places.module_and_offset(culprit.module, culprit.offset, ROOM) if culprit.module else ""
        name = telling_name(culprit.function, ROOM) if culprit.function else module
        package = places.package_and_version(culprit.package, culprit.version)
        owner = package or (places.module_name(culprit.module) if culprit.function and culprit.module else "")
        rows[culprit_label(report)] = " · ".join(filter(None, (name, owner)))
    if location and location.file:
        place = places.file_and_line(places.python_file(location.file, report), location.line, 44)
        rows["Python"] = f"{place} in {location.function}" if location.function else place
    finding = next(iter(report.findings), None)
    hosts = sorted(group.hosts)
    times = dict.fromkeys(time[:19].replace("T", " ") for time in (report.time, group.last_time) if time)
    return rows | {
        "Cause": f"{finding.confidence}: {finding.summary}" if finding else "None is known.",
        "Ranks": rank_ranges(list(group.ranks)),
        "Hosts": ", ".join(hosts[:6]) + (f" and {len(hosts) - 6:,} more" if len(hosts) > 6 else ""),
        "When": f"{' to '.join(times)} UTC" if times else "",
        "Signature": report.signature or "",
    }

"""`segdbg list`: saved reports and bundles, grouped by signature."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from segdbg.commands.printing import print_json, print_text, wants_colour
from segdbg.errors import SegdbgError
from segdbg.model.facts import Process, Repeats, Signal
from segdbg.model.report import Culprit, Finding, PythonLocation, Report
from segdbg.model.text import printable
from segdbg.render.listing import Group, render_listing
from segdbg.storage.decoding import Versioned, decode_part
from segdbg.storage.folders import REPORT_FILE, default_folders
from segdbg.storage.loading import nothing_saved, read_json, saved_in

_MANY_FILES = 2000
_MOST_READERS = 4


class Skipped(msgspec.Struct):
    """Any JSON object."""


class Summary(Versioned, kw_only=True):
    """A report without its large parts, which the decoder then skips."""

    kind: str
    time: str | None = None
    process: Process = msgspec.field(default_factory=Process)
    signal: Signal | None = None
    threads: list[Skipped] = []
    repeats: Repeats | None = None
    python_location: PythonLocation | None = None
    culprit: Culprit | None = None
    findings: list[Finding] = []
    signature: str | None = None


class Saved(NamedTuple):
    time: str | None
    path: str


def list_reports(folder: Path | None, *, output_format: str) -> None:
    if folder and not os.path.isdir(folder):
        raise SegdbgError(f"{folder} is not a folder", "Name the folder that --out pointed at, or use `segdbg show`.")
    folders = [folder] if folder else default_folders()
    groups = _grouped(_summaries(folders))
    if output_format == "json":
        print_json([{"signature": g.first.signature, "count": g.count, "reports": g.reports} for g in groups])
    elif groups:
        print_text(render_listing(groups, colour=wants_colour(sys.stdout)))
    else:
        nothing = nothing_saved(folders)
        print_text(
            "".join(f"{printable(line)}\n" for line in (f"No reports in {folders[0]}.", *nothing.remedy.splitlines()))
        )


def _summaries(folders: list[Path]) -> Iterator[tuple[str, Summary]]:
    """A bundle of a report that is also here is the same crash, and is left out."""
    files = sorted((file for folder in folders for file in saved_in(folder)), key=lambda file: file.name != REPORT_FILE)
    captured = set()
    for file, summary in zip(files, _read_all(files), strict=True):
        if isinstance(summary, SegdbgError):
            print(f"segdbg: skipped: {printable(summary.cause)}", file=sys.stderr)
            continue
        crash = (summary.time, summary.process.pid, summary.signature)
        if file.name == REPORT_FILE:
            captured.add(crash)
            yield str(file.parent), summary
        elif crash not in captured:
            yield str(file), summary


def _read_all(files: list[Path]) -> Iterator[Summary | SegdbgError]:
    """Every byte is checked, so that a damaged report is noticed. For thousands, several cores share that."""
    if len(files) < _MANY_FILES:
        yield from map(_read, files)
        return
    from concurrent.futures import ProcessPoolExecutor

    try:
        pool = ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS))
    except (OSError, NotImplementedError):  # a container with no /dev/shm has no semaphores
        yield from map(_read, files)
        return
    with pool:
        yield from pool.map(_read, files, chunksize=100)


def _read(file: Path) -> Summary | SegdbgError:
    try:
        return decode_part(read_json(file), file, Summary)
    except SegdbgError as error:
        return error


def _grouped(summaries: Iterator[tuple[str, Summary]]) -> list[Group]:
    """Only each group's earliest summary is kept, so that memory grows with the paths alone."""
    groups: dict[str, Group] = {}
    members: dict[str, list[Saved]] = {}
    for path, summary in summaries:
        key = summary.signature or path  # reports with no signature are not known to be alike
        if key not in groups:
            groups[key], members[key] = Group(_as_report(summary)), []
        group, process, repeats = groups[key], summary.process, summary.repeats or Repeats()
        if _order(summary.time) < _order(group.first.time):
            group.first = _as_report(summary)
        members[key].append(Saved(summary.time, path))
        group.count += 1 + repeats.count
        group.ranks.update(repeats.ranks, [] if process.rank is None else [process.rank])
        group.hosts.update([process.host] if process.host else [])
    for key, group in groups.items():
        saved = sorted(members[key], key=lambda item: _order(item.time))
        group.reports = [item.path for item in saved]
        group.last_time = saved[-1].time
    return sorted(groups.values(), key=lambda group: _order(group.first.time))


def _order(time: str | None) -> tuple[bool, str]:
    return time is None, time or ""


def _as_report(summary: Summary) -> Report:
    signal = summary.signal and msgspec.structs.replace(summary.signal, registers=None)
    process = msgspec.structs.replace(summary.process, argv=[])
    slim: dict[str, Any] = {"signal": signal, "threads": [], "process": process, "findings": summary.findings[:2]}
    return Report(**msgspec.structs.asdict(summary) | slim)

"""Saved reports and bundles, grouped by signature."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.frames.origins import Origin, python_origin
from segdbg.model.facts import Process, Repeats, Signal, Thread
from segdbg.model.report import Culprit, Finding, Group, PythonLocation, Report
from segdbg.storage.decoding import Versioned, decode_part
from segdbg.storage.folders import REPORT_FILE
from segdbg.storage.loading import read_json, saved_in

_MANY_FILES = 2000
_MOST_READERS = 4


class Skipped(msgspec.Struct):
    """Stands for a JSON object whose fields are not read."""


class Summary(Versioned, kw_only=True):
    """A report without its large parts, which the decoder then skips."""

    kind: str
    time: str | None = None
    process: Process = msgspec.field(default_factory=Process)
    signal: Signal | None = None
    threads: list[Skipped] = []
    repeats: Repeats | None = None
    last_repeat: str | None = None
    python_location: PythonLocation | None = None
    culprit: Culprit | None = None
    findings: list[Finding] = []
    signature: str | None = None

    @property
    def is_idle(self) -> bool:
        """Whether nothing points to a bug: in a snapshot, or in a hung job's launcher, which runs no user's code."""
        if self.findings or self.process.worker_signal:
            return False
        place = self.python_location
        is_in_own_code = place is not None and python_origin(place.file) is Origin.USER
        return self.kind == "snapshot" or (self.kind == "hang" and not is_in_own_code)


def group_reports(
    folders: list[Path], on_skip: Callable[[SegdbgError], None], since: datetime | None = None
) -> list[Group]:
    """The earliest group comes first, and the idle ones last. `on_skip` is told of each file that cannot be read."""
    # Only each group's earliest summary is kept, so that memory grows with the paths alone.
    groups: dict[str, Group] = {}
    members: dict[str, list[tuple[str | None, str]]] = {}
    hangs: dict[tuple[str, ...], set[str]] = {}  # by the job's command
    for path, summary in _summaries(folders, on_skip):
        is_earlier = since is not None and _moment(summary.time, path) < since
        if since and is_earlier and not (summary.last_repeat and _moment(summary.last_repeat, path) >= since):
            continue
        key = summary.signature or path  # reports with no signature are not known to be alike
        if key not in groups:
            groups[key], members[key] = Group(_as_report(summary)), []
        group, process, repeats = groups[key], summary.process, summary.repeats or Repeats()
        if (summary.is_idle, _order(summary.time)) < (group.is_idle, _order(group.first.time)):
            group.first, group.is_idle = _as_report(summary), summary.is_idle
        members[key].append((summary.time, path))
        if summary.kind == "hang" and not process.worker_signal:
            hangs.setdefault(tuple(process.job_argv or ()), set()).add(key)
        group.count += repeats.count + (not is_earlier)
        group.counts_earlier |= is_earlier and repeats.count > 1
        group.last_time = max(filter(None, (group.last_time, summary.time, summary.last_repeat)), default=None)
        group.ranks.update(repeats.ranks, [] if process.rank is None else [process.rank])
        group.hosts.update([process.host] if process.host else [])
        group.python_versions.update([process.python_version] if process.python_version else [])
        if (culprit := summary.culprit) and culprit.package:
            group.versions.setdefault(culprit.package, set()).update([culprit.version] if culprit.version else [])
        if (location := summary.python_location) and location.file:
            group.locations.setdefault((location.function, location.line), location)
    # A job that is installed as a package hangs in no code of the user's, and then it is not only its launcher.
    for key in [key for keys in hangs.values() if all(groups[each].is_idle for each in keys) for key in keys]:
        groups[key].is_idle = False
    for key, group in groups.items():
        saved = sorted(members[key], key=lambda item: _order(item[0]))
        group.reports = [path for _, path in saved]
    return sorted(groups.values(), key=lambda group: (group.is_idle, _order(group.first.time)))


def _moment(time: str | None, path: str) -> datetime:
    """A pasted log has no time, so its report counts from when it was saved."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(time or "").astimezone()
    with suppress(OSError):
        return datetime.fromtimestamp(os.path.getmtime(path)).astimezone()
    return datetime.now().astimezone()


def _summaries(folders: list[Path], on_skip: Callable[[SegdbgError], None]) -> Iterator[tuple[str, Summary]]:
    """A bundle of a report that is also here is the same crash, and is left out."""
    files = sorted((file for folder in folders for file in saved_in(folder)), key=lambda file: file.name != REPORT_FILE)
    captured = set()
    for file, summary in zip(files, _read_all(files), strict=True):
        if isinstance(summary, SegdbgError):
            on_skip(summary)
            continue
        crash = (summary.time, summary.process.pid, summary.signature)
        if file.name == REPORT_FILE:
            captured.add(crash)
            yield str(file.parent), summary
        elif crash not in captured:
            yield str(file), summary


def _read_all(files: list[Path]) -> Iterator[Summary | SegdbgError]:
    """Each file is parsed whole, so that damage is noticed. With thousands of files, several cores share the work."""
    if len(files) < _MANY_FILES:
        yield from map(_read, files)
        return
    from concurrent.futures import ProcessPoolExecutor

    try:
        pool = ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS))
    except (OSError, NotImplementedError):  # a container with no /dev/shm has no semaphores
        debug_log.note_failure("reading reports in parallel")
        yield from map(_read, files)
        return
    with pool:
        yield from pool.map(_read, files, chunksize=100)


def _read(file: Path) -> Summary | SegdbgError:
    try:
        return decode_part(read_json(file), file, Summary)
    except SegdbgError as error:
        return error


def _order(time: str | None) -> tuple[bool, str]:
    return time is None, time or ""


def _as_report(summary: Summary) -> Report:
    signal = summary.signal and msgspec.structs.replace(summary.signal, registers=None)
    process = msgspec.structs.replace(summary.process, argv=[], job_argv=[])
    threads = [Thread()] * len(summary.threads)  # only their number is shown
    slim: dict[str, Any] = {"signal": signal, "threads": threads, "process": process, "findings": summary.findings[:2]}
    return Report(**msgspec.structs.asdict(summary) | slim)

"""The variables that are worth setting or unsetting, by what points to them."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.switches import NEVER_UNSET, SWITCHES, Switch
from segdbg.experiments.versions.installed import Package
from segdbg.frames.libraries import C_RUNTIME, belongs_to, is_python_library, library_name
from segdbg.frames.origins import package_path
from segdbg.model.environment import normalised
from segdbg.model.report import Report
from segdbg.render.lines import cut_end

_LONGEST_VALUE_SHOWN = 14
_MOST_BYTES_SEARCHED = 200 << 20
_MOST_FOUND = 6
_COUNTS_THREADS = re.compile(r"\w*THREADS(_NUM)?|\w+_PARALLELISM")
_NAME_BEFORE = re.compile(rb"(?<=\0)[A-Z][A-Z0-9_]*_(?:NUM_|N|MAX_)\Z")


class Variables(NamedTuple):
    """Each holds groups that can be tried together."""

    advised: list[list[Change]]
    """By a finding."""
    for_one_thread: list[list[Change]]
    on_the_stack: list[list[Change]]
    """The switches of the libraries that were running."""
    others: list[list[Change]]


def worth_changing(crash: Report, suspects: list[Package], present: Mapping[str, str]) -> Variables:
    frames = [frame for thread in crash.threads if thread.crashed or crash.kind == "hang" for frame in thread.frames]
    paths = {frame.module for frame in frames if frame.module}
    running = _names_of(crash, paths) | {(package_path(frame.file) or "").partition("/")[0] for frame in frames}
    loaded = _names_of(crash, [module.path for module in crash.modules]) | {package.name for package in suspects}
    known = _suiting(crash, [each for each in SWITCHES if each.is_read_by(loaded)])
    found = [Switch(re.compile(".*"), name, ("1",)) for name in islice(_thread_counts_in(paths), _MOST_FOUND)]
    switches = list({each.variable: each for each in [*known, *found]}.values())
    advice = " ".join(finding.advice or "" for finding in crash.findings)
    advised = [each for each in switches if f"{each.variable}=" in advice]
    switches = [each for each in switches if each not in advised]
    near = [each for each in switches if each.is_read_by(running)]
    counts = [each for each in switches if _COUNTS_THREADS.fullmatch(each.variable) and each not in near]
    unset = [_variable(name, None) for name in _read_variables(crash, suspects, present)]
    rest = _groups([each for each in switches if each not in near + counts], present)
    return Variables(
        _groups(advised, present), _groups(counts, present), _groups(near, present), [unset, *rest] if unset else rest
    )


def with_the_gil(crash: Report) -> list[list[Change]]:
    return [[_variable("PYTHON_GIL", "1")]] if crash.interpreter and crash.interpreter.free_threaded else []


def _suiting(crash: Report, switches: list[Switch]) -> list[Switch]:
    """The first for each variable. The release that was loaded need not be the only one that is installed."""
    loaded = [(module.package, module.version) for module in crash.modules if module.package and module.version]
    versions = {normalised(name): version for name, version in [*crash.environment.packages.items(), *loaded]}
    first: dict[str, Switch] = {}
    for switch in switches:
        if switch.suits(versions, crash.environment.cpu_flags):
            first.setdefault(switch.variable, switch)
    return list(first.values())


def _names_of(crash: Report, paths: Iterable[str]) -> set[str]:
    """Of those libraries, and of their packages."""
    return {name for path in paths for name in (library_name(path), normalised(crash.package_at(path) or ""))}


def _groups(switches: list[Switch], present: Mapping[str, str]) -> list[list[Change]]:
    """The first value of each, then the second, and so on."""
    groups = []
    for rank in range(max((len(switch.values) for switch in switches), default=0)):
        settings = [(switch.variable, switch.values[rank]) for switch in switches if rank < len(switch.values)]
        groups.append([_variable(name, value) for name, value in settings if present.get(name) != value])
    return [group for group in groups if group]


def _variable(name: str, value: str | None) -> Change:
    words = f"{name} unset" if value is None else f"{name}={cut_end(value, _LONGEST_VALUE_SHOWN)}"
    return Change("variable", words, name, value, {name: value})


def _thread_counts_in(paths: Iterable[str]) -> Iterator[str]:
    """The names like OMP_NUM_THREADS that those libraries hold."""
    for data in _contents(sorted(path for path in paths if not is_python_library(path))):
        at = 0
        while (at := data.find(b"THREADS\0", at + 1)) > 0:
            if start := _NAME_BEFORE.search(data[max(at - 60, 0) : at]):
                yield start[0].decode() + "THREADS"


def _read_variables(crash: Report, suspects: list[Package], present: Mapping[str, str]) -> list[str]:
    """Those of the job's that Python or a loaded library reads. One that only the job reads, as DRY_RUN, must stay."""
    names = [name for name in present if re.fullmatch(r"[A-Z]\w{3,}", name) and not NEVER_UNSET.fullmatch(name)]
    own = [
        f"{name.upper().replace('-', '_')}_" for package in suspects for name in (package.name, *package.modules[:1])
    ]
    prefixes = ("PYTHON", "LD_", "LC_", "NPY_", "QT_", *own)
    read = {name for name in names if name.startswith(prefixes) or name in crash.environment.variables}
    on_stack = {frame.module for frame in crash.all_frames}
    for data in _contents(sorted((module.path for module in crash.modules), key=lambda path: path not in on_stack)):
        read |= {name for name in names if name not in read and _holds_name(data, name)}
    return sorted(read)


def _contents(paths: Iterable[str]) -> Iterator[mmap.mmap]:
    room = _MOST_BYTES_SEARCHED
    for path in (path for path in paths if not belongs_to(path, C_RUNTIME) and os.path.isfile(path)):
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            yield data
            if (room := room - len(data)) <= 0:
                return


def _holds_name(data: mmap.mmap, name: str) -> bool:
    at = -1
    while (at := data.find(name.encode() + b"\0", at + 1)) > 0:
        if not re.match(rb"\w", data[at - 1 : at]):
            return True
    return False

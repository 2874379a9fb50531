"""Which collective or transfer a thread of a distributed job is in, and the words for where a job's ranks are."""

import re
from collections.abc import Sequence
from itertools import groupby

from segdbg.frames.libraries import base_name
from segdbg.frames.stacks import current_call, python_frames
from segdbg.model.facts import Facts, Peers, Thread

_UNNAMED = "a collective"
_NAME = (
    r"(?:all_?(?:reduce|gather|to_?all)|reduce|broadcast|bcast|gather|scatter|(?:monitored_)?barrier|(?:ex)?scan"
    r"|s?send|recv|m?probe|finalize|(?:init|destroy)_process_group|new_group)\w*"
)
_CALL = re.compile(_NAME, re.IGNORECASE)
_CALL_IN_SOURCE = re.compile(rf"\.({_NAME})\(", re.IGNORECASE)
_TRANSFER = re.compile(r"s?send|recv|m?probe|wait", re.IGNORECASE)
_TORCH_FILE = "torch/distributed/distributed_c10d.py"
_TORCH_WAIT = re.compile(r"c10d::\S*(?:Work\w*::wait|Reducer::finalize_backward)")
_MPI_LIBRARY = re.compile(r"libmpi(?:ch)?[.-]")
_MPI_FUNCTION = re.compile(rf"P?MPI_({_NAME}|wait\w*)", re.IGNORECASE)
_GROUPS_TOLD = 4


def collective_of(thread: Thread, facts: Facts) -> str | None:
    """The name by which the user called it, where that can be told."""
    python, native = python_frames(thread), current_call(thread, facts)
    in_torch = (frame.function or "" for frame in reversed(python) if (frame.file or "").endswith(_TORCH_FILE))
    if name := next(filter(_CALL.fullmatch, in_torch), None):
        return name
    if any(_TORCH_WAIT.search(frame.function or "") for frame in native):
        return _UNNAMED
    if not any(_MPI_LIBRARY.match(base_name(frame.module)) for frame in native):
        return None
    # mpi4py builds its collectives on objects from other calls, so the Python line comes before MPI's own name.
    written = _CALL_IN_SOURCE.findall(python[0].source or "") if python else []
    called = (_MPI_FUNCTION.fullmatch(frame.function or "") for frame in reversed(native))
    return written[0] if len(written) == 1 else next((found[1] for found in called if found), None)


def is_transfer(call: str) -> bool:
    """Whether it concerns only two ranks."""
    return bool(_TRANSFER.match(call))


def where_ranks_are(peers: Sequence[Peers]) -> str:
    """`ranks 0 and 2 are in all_reduce at train.py:31; rank 1 is in barrier at train.py:40`."""
    told = [*peers[: _GROUPS_TOLD - 1], peers[-1]] if len(peers) > _GROUPS_TOLD else peers
    clauses = []
    for group in told:
        words = [who(group), "are" if len(group.ranks or group.pids) > 1 else "is"]
        words += [f"in {group.call}"] if group.call else []
        words += [f"at {base_name(group.place.file or '?')}:{group.place.line}"] if group.place else []
        clauses.append(" ".join(words if group.call or group.place else [*words, "elsewhere"]))
    return "; ".join(clauses) + ("; others are elsewhere" if len(told) < len(peers) else "")


def who(group: Peers) -> str:
    numbers, noun = (group.ranks, "rank") if group.ranks else (group.pids, "process")
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    listed = " and ".join(map(str, numbers)) if len(numbers) == 2 else number_ranges(numbers)
    return f"{'ranks' if group.ranks else 'processes'} {listed}"


def number_ranges(numbers: Sequence[int]) -> str:
    """`0-3, 7` for 0, 1, 2, 3 and 7."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    ranges = ([number for _, number in run] for _, run in runs)
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in ranges)

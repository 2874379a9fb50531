"""Reports on the processes of one job, side by side: where its ranks are, and which process to read first."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain, compress, takewhile

from msgspec.structs import replace

from segdbg.frames.collective_calls import collective_of
from segdbg.frames.origins import Origin, python_origin, users_frame
from segdbg.frames.stacks import main_thread, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts, Frame, Peers
from segdbg.model.report import Report

_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_ROOT_CAUSES = (Cause.DEADLOCK.id, Cause.AFTER_FORK.id)


def peers_of(reports: Sequence[Report]) -> list[list[Peers]]:
    """For each report, where the ranks of its job were. It is empty for a process that is no rank."""
    places = [_place_of(report) for report in reports]
    peers: list[list[Peers]] = [[] for _ in reports]
    for members in _jobs(reports, places):
        groups: dict[Hashable, list[Peers]] = {}
        for each in (places[member] for member in members):
            groups.setdefault((each.call, each.place and (each.place.file, each.place.line)), []).append(each)
        # Of two groups of one size, the odd one is that which is in no collective, or else that without rank 0.
        joined = sorted(map(_joined, groups.values()), key=lambda each: (-len(each.pids), not each.call, each.ranks))
        for member in members:
            peers[member] = joined
    return peers


def world_size(facts: Facts) -> int | None:
    sizes = (facts.environment.variables.get(name, "") for name in _WORLD_SIZES)
    return next((int(size) for size in sizes if size.isdecimal() and len(size) < 10), None)


def own_group(facts: Facts) -> Peers | None:
    process = facts.process
    return next((each for each in facts.peers if process.rank in each.ranks or _is_by_pid(each, process.pid)), None)


def reading_order(reports: Sequence[Report]) -> list[int]:
    """Positions in `reports`: a process with a cause of its own, the odd ranks, the others, and idle launchers."""
    alike = Counter(report.signature for report in reports)
    launchers = idle_launchers(reports)
    in_own_code = list(map(_is_in_own_code, reports))
    parents = {report.process.parent_pid for report in compress(reports, in_own_code)}

    def order(position: int) -> tuple[bool, bool, int, bool, bool, bool, int]:
        report, group = reports[position], own_group(reports[position])
        return (
            not has_root_cause(report),
            group is None,
            -report.peers.index(group) if group else 0,
            position in launchers,
            not in_own_code[position],
            report.process.pid in parents,
            alike[report.signature],
        )

    return sorted(range(len(reports)), key=order)


def has_root_cause(report: Report) -> bool:
    """Whether it hangs for a reason of its own."""
    return any(each.id in _ROOT_CAUSES and each.level in (CERTAIN, LIKELY) for each in report.findings)


def idle_launchers(reports: Sequence[Report]) -> set[int]:
    """Those with no finding that are no rank or, in a job without ranks, are not in the user's code."""
    has_ranks = any(report.peers for report in reports)
    members = [bool(report.peers) if has_ranks else _is_in_own_code(report) for report in reports]
    telling = {at for at, report in enumerate(reports) if report.findings or members[at]}
    return set(range(len(reports))) - telling if telling else set()


def _is_by_pid(group: Peers, pid: int | None) -> bool:
    return not group.ranks and pid in group.pids


def _is_in_own_code(report: Report) -> bool:
    """A forked worker has its parent's frames beneath its own, however idle it is."""

    def is_workers_own(frame: Frame) -> bool:
        return not (frame.file or "").endswith("multiprocessing/popen_fork.py")

    stacks = chain(map(python_frames, report.threads), (task.frames for task in report.tasks))
    own = (list(takewhile(is_workers_own, frames)) for frames in stacks)
    return any(frames and python_origin(users_frame(frames).file) is Origin.USER for frames in own)


def _place_of(report: Report) -> Peers:
    main = main_thread(report)
    # A rank whose main thread is at work is not stuck, though another of its threads listens for messages.
    is_at_work = main and python_frames(main) and (main.wait is None or main.wait.on in ("sleep", "gil"))
    threads = [*([main] if main else []), *([] if is_at_work else report.threads)]
    calls = ((thread, collective_of(thread, report)) for thread in threads)
    thread, call = next(((thread, call) for thread, call in calls if call), (main, None))
    frames, process = python_frames(thread), report.process
    return Peers(
        ranks=[] if process.rank is None else [process.rank],
        pids=[process.pid or 0],
        call=call,
        place=replace(users_frame(frames), locals=None) if frames else None,
        moving=bool(thread and thread.moving),
    )


def _jobs(reports: Sequence[Report], places: list[Peers]) -> list[list[int]]:
    """One process for each rank. A rank's shell and its workers have its variables too."""
    pythons = {report.process.pid for report, place in zip(reports, places, strict=True) if place.place and place.ranks}
    spawners = {report.process.parent_pid for report, place in zip(reports, places, strict=True) if place.call}

    def fitness(at: int) -> tuple[bool, ...]:
        return bool(places[at].call), bool(places[at].place), reports[at].process.parent_pid not in pythons

    jobs: dict[Hashable, dict[int | None, int]] = {}
    for at in sorted(range(len(reports)), key=fitness, reverse=True):
        process = reports[at].process
        if process.rank is not None:
            jobs.setdefault(process.job, {}).setdefault(process.rank, at)
        elif places[at].call or (process.parent_pid in spawners and _is_in_own_code(reports[at])):
            jobs.setdefault(process.parent_pid, {})[process.pid] = at  # as torch.multiprocessing.spawn starts them

    def has_others(members: list[int]) -> bool:
        """A host may run only one of a job's ranks."""
        first = members[0]
        return len(members) > 1 or bool(places[first].ranks and (world_size(reports[first]) or 0) > 1)

    return list(filter(has_others, (list(members.values()) for members in jobs.values())))


def _joined(members: list[Peers]) -> Peers:
    members = sorted(members, key=lambda each: (each.ranks, each.pids))
    return replace(
        members[0],
        ranks=[rank for each in members for rank in each.ranks],
        pids=[pid for each in members for pid in each.pids],
        moving=any(each.moving for each in members),
    )

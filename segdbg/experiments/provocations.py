"""The settings that may make a rare crash frequent, and how one gets into a job."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from segdbg.analysis.conclude import analyse
from segdbg.errors import SegdbgError
from segdbg.experiments.likeness import involves_threads
from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.suspicions import Suspicion, raised_by
from segdbg.experiments.trial import Provocation, Trial
from segdbg.frames.libraries import FOREIGN_CALLERS, PROVOKER, belongs_to, may_be_extension
from segdbg.frames.origins import users_frame
from segdbg.frames.stacks import python_frames
from segdbg.launch.job.needs_glibc import refuse_guard_on_musl
from segdbg.launch.job.preloading import own_library, with_library
from segdbg.model.facts import SIGNAL_FRAME, Thread
from segdbg.model.options import Guard
from segdbg.model.report import Report

STALL = Provocation("threads are stalled", delays="stall,")
MEETING = Provocation("threads meet", delays="meet,")
SLOW_MALLOC = Provocation("malloc is delayed", delays="malloc")
COLLECTING = Provocation("garbage is collected at every chance", call="collect_often()")
SLOW_EXIT = Provocation("the exit is slowed", delays="exit", call="linger_at_exit()")
QUICK_EXIT = Provocation("the exit comes early for other threads", delays="others", call="hold_threads_back()")
GUARDED = Provocation("the guard is on", guard=Guard.NATIVE)
BLIND = (STALL, MEETING, SLOW_MALLOC, COLLECTING, SLOW_EXIT, QUICK_EXIT)
"""For a job that has not yet been seen to crash."""


def worth_trying(crashes: Sequence[Report], command: list[str]) -> list[Provocation]:
    """Those that the reports point to. If they point to none, all that could matter."""
    with_threads = sorted(crashes, key=lambda report: not involves_threads(report))
    crash, stall = with_threads[0], _stall_in_suspects(with_threads[0])
    meeting = [each for report in with_threads for each in _meeting(report, stall)][:1]
    by_suspicion = {
        Suspicion.EXIT: [SLOW_EXIT, QUICK_EXIT],
        Suspicion.COLLECTOR: [COLLECTING],
        Suspicion.DEADLOCK: [stall, *meeting, SLOW_MALLOC],
        Suspicion.FORK: [stall, SLOW_MALLOC],
        Suspicion.RACE: [stall, *meeting, SLOW_MALLOC, COLLECTING, GUARDED],
        Suspicion.LIFETIME: [COLLECTING, GUARDED],
        Suspicion.LIBRARY_THREADS: [SLOW_MALLOC, stall],
    }
    pointed_to = [each for suspicion in raised_by(*crashes) for each in by_suspicion.get(suspicion, ())]
    usual = [COLLECTING, GUARDED, *([stall, SLOW_MALLOC] if crash.threads[1:] else [])]
    return [each for each in dict.fromkeys(pointed_to or usual) if is_available(each, command)]


def is_available(provocation: Provocation, command: list[str]) -> bool:
    with suppress(SegdbgError):
        if provocation.guard:
            refuse_guard_on_musl(command[0])
            own_library("guard")
        return bool(not provocation.delays or own_library("provoker"))
    return False


def provoked(trial: Trial, provocation: Provocation) -> Trial:
    return trial._replace(provocation=provocation, guard=provocation.guard)


def probe_for(trial: Trial) -> Probe | None:
    """The trial's own, which then makes the provocation too."""
    if not (trial.provocation and trial.provocation.call):
        return trial.probe
    probe, code = trial.probe or Probe(), Path(__file__).with_name("provoker.py").read_text(encoding="utf-8")
    provoke = f"{code}\n{trial.provocation.call}"
    return probe._replace(first=f"exec({provoke!r}, {{}})\n{probe.first}")


def with_delays(environment: list[bytes], provocation: Provocation | None) -> list[bytes]:
    if not (provocation and provocation.delays):
        return environment
    return with_library(environment, own_library("provoker"), {"SEGDBG_DELAYS": provocation.delays})


def without_delays(report: Report) -> Report:
    """A thread that sleeps in a delay is shown at work, where it was delayed."""

    def at_work(thread: Thread) -> Thread:
        frames = thread.frames
        if thread.crashed or not (own := [at for at, each in enumerate(frames) if belongs_to(each.module, PROVOKER)]):
            return thread
        rest = frames[own[-1] + 1 :]
        return replace(thread, frames=rest[1:] if rest and rest[0].function == SIGNAL_FRAME else rest, wait=None)

    threads = [*map(at_work, report.threads)]
    return report if threads == report.threads or report.kind == "hang" else analyse(replace(report, threads=threads))


def _stall_in_suspects(crash: Report) -> Provocation:
    """The GIL is released by an extension, which need not be the library that crashed."""
    stacks = [thread.frames for thread in crash.threads if python_frames(thread)]
    on_stack = {frame.module for frames in stacks for frame in frames}
    packages = {crash.package_at(path) for path in on_stack} - {None}
    paths = [each.path for each in crash.modules if each.path in on_stack or each.package in packages]
    paths += [each.path for each in crash.modules if belongs_to(each.path, FOREIGN_CALLERS)]
    names = sorted({os.path.basename(path) for path in paths if may_be_extension(path)})
    return STALL._replace(delays="".join(f"{word}," for word in ["stall", *names]))


def _meeting(crash: Report, stall: Provocation) -> list[Provocation]:
    named = [frame for frame in python_frames(crash.located_thread) if not (frame.function or "<").startswith("<")]
    function = users_frame(named).function if named else None
    delays = stall.delays.replace(STALL.delays, MEETING.delays, 1)
    return [Provocation(f"{MEETING.words} at {function}", delays, f"meet_at({function!r})")] if function else []

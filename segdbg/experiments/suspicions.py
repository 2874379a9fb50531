"""What a report points to. Each suspicion has its provocations, and its changes to try."""

from enum import Enum, auto

from segdbg.experiments.likeness import has_finding, has_lost_reference, is_at_exit, suggests_misuse
from segdbg.frames.idle_threads import is_idle
from segdbg.frames.stacks import main_thread, python_frames, was_freed_by_another_thread
from segdbg.model.causes import Cause
from segdbg.model.report import Report


class Suspicion(Enum):
    """The more specific come first."""

    STACK = auto()
    INSTALL = auto()
    FORK = auto()
    EXIT = auto()
    COLLECTOR = auto()
    DEADLOCK = auto()
    RACE = auto()
    """Between the job's own threads."""
    LIFETIME = auto()
    LIBRARY_THREADS = auto()
    SURROUNDINGS = auto()
    IMPORTS = auto()


def raised_by(*reports: Report) -> list[Suspicion]:
    """Those of the first report come first, but for a race that was seen: its damage may show anywhere."""
    seen = [Suspicion.RACE for report in reports if has_finding(report, Cause.CONCURRENT_ENTRY)]
    raised = [suspicion for each in map(_evidence, reports) for suspicion in Suspicion if each[suspicion]]
    return list(dict.fromkeys(seen + raised))


def _evidence(report: Report) -> dict[Suspicion, object]:
    def has(*causes: Cause) -> bool:
        return has_finding(report, *causes)

    crashed, main = report.crashed_thread, main_thread(report)
    in_python = [thread for thread in report.threads if python_frames(thread)]
    in_worker = crashed is not None and crashed is not main
    at_exit = is_at_exit(report)
    has_rival = in_worker or any(thread is not crashed and not is_idle(thread) for thread in in_python)
    may_be_damage = suggests_misuse(report)
    return {
        Suspicion.STACK: has(Cause.STACK_OVERFLOW),
        Suspicion.INSTALL: has(Cause.MIXED_INSTALL, Cause.ABI_MISMATCH),
        Suspicion.FORK: has(Cause.AFTER_FORK) or report.process.forked or was_spawned(report),
        Suspicion.EXIT: at_exit,
        Suspicion.COLLECTOR: has(Cause.DURING_GC),
        Suspicion.DEADLOCK: report.kind == "hang" and not has(Cause.AFTER_FORK),
        Suspicion.RACE: has(Cause.CONCURRENT_ENTRY)
        or was_freed_by_another_thread(report)
        or (len(in_python) > 1 and (has_rival or may_be_damage) and not at_exit),
        Suspicion.LIFETIME: (has(Cause.USE_AFTER_FREE, Cause.DOUBLE_FREE) or may_be_damage)
        and not has_lost_reference(report),
        Suspicion.LIBRARY_THREADS: (in_worker and not python_frames(crashed))
        or has(Cause.AFTER_FORK)
        or any(thread is not main and not python_frames(thread) and not is_idle(thread) for thread in report.threads),
        Suspicion.SURROUNDINGS: has(Cause.PRELOADED_LIBRARY, Cause.ILLEGAL_INSTRUCTION),
        Suspicion.IMPORTS: has(Cause.DURING_IMPORT, Cause.DUPLICATE_RUNTIME, Cause.SYMBOL_CLASH) or at_exit,
    }


def was_spawned(report: Report) -> bool:
    return any("from multiprocessing." in argument for argument in report.process.argv)

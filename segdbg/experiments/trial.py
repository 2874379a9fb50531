"""One run of a job, out of sight, that leaves no process behind.

Each run is followed by a fork of segdbg in a session of its own. So Ctrl-C reaches segdbg and not the job, and whatever
that fork traces is the job's, however it has detached itself.
"""

import os
import resource
import select
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from segdbg.analysis.conclude import analyse
from segdbg.errors import GdbError, SegdbgError
from segdbg.launch.job.output import JobOutput
from segdbg.launch.job.streams import Streams
from segdbg.launch.job.tail import as_lines, file_tail
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.runner import Job, Runner
from segdbg.linux import forking, proc
from segdbg.linux.readiness import is_ready
from segdbg.linux.shared_value import SharedValue
from segdbg.linux.signals import ENDING_SIGNALS, send_to_all
from segdbg.model.options import ReportOptions, RunOptions
from segdbg.model.report import Report
from segdbg.render.text import render_text
from segdbg.storage.loading import load

_REPORTS = "*/report.json"
_TICK = 0.2
NO_GDB = GdbError("this run was a quick one, without gdb", "Use segdbg run.")


class Run(NamedTuple):
    status: int | None
    """None if it ran out of time."""
    has_crashed: bool
    report: Report | None
    """Of the first crash."""
    seconds: float
    output: list[str]
    """Its last lines."""


class Trial(NamedTuple):
    command: list[str]
    environment: list[bytes]
    gdb: str | GdbError
    is_guarded: bool
    seconds: float
    seconds_after_crash: float
    """A pool waits for its crashed worker for ever, and a server starts another."""


def import_capture(scratch: Path) -> None:
    """Once, so that the capture of each crash need not."""
    Reporter(ReportSetup(ReportOptions(scratch), NO_GDB), JobOutput(), None).prepare()


def warm_up(report: Report) -> None:
    """The rules and views compile their patterns on first use. Later forks then have them already."""
    render_text(analyse(report))


def as_entries(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]


def run_once(trial: Trial, scratch: Path, tick: Callable[[], None]) -> Run:
    """`tick` is called while it waits, and may raise to end the run."""
    folder = scratch / "run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    started = time.monotonic()
    with closing(SharedValue()) as result:
        pipe = done, done_writer = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # an interruption here would lose the fork
        follower = forking.fork("experiment", partial(_follow, trial, folder, result, pipe, mask))
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(done_writer)
            has_ended = _wait(trial, folder, done, tick)
            took, answer = time.monotonic() - started, result.get()
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
            os.kill(follower, signal.SIGSTOP)  # or it would report the kills, even into the next run's folder
            os.waitid(os.P_PID, follower, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            _kill_all_under(follower)
            os.kill(follower, signal.SIGKILL)
            os.waitpid(follower, 0)
            os.close(done)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if has_ended and answer is None:
        raise SegdbgError("segdbg lost track of a run of the job", "Set SEGDBG_LOG=FILE, and report this as a bug.")
    if isinstance(answer, list):
        raise SegdbgError(*answer)
    status, has_crashed = answer or (None, False)
    report = last_report(scratch)
    return Run(status, has_crashed or bool(report), report, took, as_lines(file_tail(f"{folder}/output") or b""))


def last_report(scratch: Path) -> Report | None:
    """Of the first crash in the last run, even if that run was cut short."""
    saved = [load(file)[0] for file in (scratch / "run").glob(_REPORTS)]
    return min(saved, key=lambda each: (each.kind != "crash", each.time or ""), default=None)


def input_file() -> str | None:
    """segdbg's stdin, if it is a file that has a name."""
    path = os.path.realpath("/proc/self/fd/0")
    return path if os.path.isfile(path) else None


def _wait(trial: Trial, folder: Path, done: int, tick: Callable[[], None]) -> bool:
    """Whether the job ended in time."""
    deadline = time.monotonic() + trial.seconds
    while not is_ready(done, select.POLLIN, _TICK):
        if any(folder.glob(_REPORTS)):
            deadline = min(deadline, time.monotonic() + trial.seconds_after_crash)
        if time.monotonic() >= deadline:
            return False
        tick()
    return True


def _follow(
    trial: Trial, folder: Path, result: SharedValue, pipe: tuple[int, int], mask: set[int | signal.Signals]
) -> None:
    segdbgs_end, done = pipe
    os.close(segdbgs_end)
    os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # the thread must take none from the runner
    (watchdog := threading.Thread(target=_end_with_segdbg, args=(done,), daemon=True)).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    try:
        output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        streams = Streams({0: _input(), 1: output, 2: output})
        job = Job(trial.command, trial.environment, streams, JobOutput(streams))
        setup = ReportSetup(ReportOptions(folder), trial.gdb, trial.command, is_guarded=trial.is_guarded)
        outcome = Runner(RunOptions(), setup).run(job, Announcer(job.output, None))
        result.set((outcome.status, outcome.crash_signal is not None))
    except SegdbgError as error:
        result.set([error.cause, error.remedy])
    with suppress(BrokenPipeError):
        os.write(done, b".")
    watchdog.join()  # segdbg finds the job's remaining processes by their tracer, and then kills this one


def _end_with_segdbg(done: int) -> None:
    """If segdbg is killed, the pipe loses its reader."""
    is_ready(done, select.POLLERR)
    _kill_all_under(os.getpid())
    os._exit(1)


def _input() -> int:
    """A file can be read afresh by every run. A pipe or a terminal cannot."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.open("/proc/self/fd/0", os.O_RDONLY)
    return os.open(os.devnull, os.O_RDONLY)


def _kill_all_under(follower: int) -> None:
    killed: set[int] = set()
    while fresh := {*proc.traced_by(follower), *proc.descendants(follower)} - killed:
        send_to_all(list(fresh), signal.SIGKILL)
        killed |= fresh

"""One run of a job, out of sight, that leaves no process behind.

Each run is followed by a fork of segdbg in a session of its own. So Ctrl-C reaches segdbg and not the job, and whatever
that fork traces is the job's, however it has detached itself.
"""

import ctypes
import os
import resource
import select
import shutil
import signal
import stat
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

_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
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


def import_capture(scratch: Path) -> None:
    """Once, so that the capture of each crash need not."""
    Reporter(ReportSetup(ReportOptions(scratch), NO_GDB), JobOutput(), None).prepare()


def warm_up(report: Report) -> None:
    """The rules and views compile their patterns on first use. Later forks then have them already."""
    render_text(analyse(report))


def as_entries(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]


def run_once(trial: Trial, scratch: Path, seconds: float, tick: Callable[[], None]) -> Run:
    """`tick` is called while it waits, and may raise to end the run."""
    folder = scratch / "run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    started = time.monotonic()
    with closing(SharedValue()) as result:
        done, done_writer = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # an interruption here would lose the fork
        follower = forking.fork("experiment", partial(_follow, trial, folder, result, done_writer, mask))
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(done_writer)
            while not is_ready(done, select.POLLIN, _TICK) and time.monotonic() - started < seconds:
                tick()
            took, answer = time.monotonic() - started, result.get()
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
            _kill_all_under(follower)
            os.kill(follower, signal.SIGKILL)
            os.waitpid(follower, 0)
            os.close(done)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if answer is None and took < seconds:
        raise SegdbgError("segdbg lost track of a run of the job", "Set SEGDBG_LOG=FILE, and report this as a bug.")
    if isinstance(answer, list):
        raise SegdbgError(*answer)
    status, has_crashed = answer or (None, False)
    # A job may hang after one of its workers has crashed, so a report counts even when the time ran out.
    saved = [load(file)[0] for file in folder.glob("*/report.json")]
    report = min(saved, key=lambda each: (each.kind != "crash", each.time or ""), default=None)
    return Run(status, has_crashed or bool(report), report, took, as_lines(file_tail(f"{folder}/output") or b""))


def _follow(trial: Trial, folder: Path, result: SharedValue, done: int, mask: set[int | signal.Signals]) -> None:
    parent = os.getppid()
    os.setsid()
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)  # the runner passes it on to the job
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
    if os.getppid() == parent:
        os.write(done, b".")
        signal.sigwait({signal.SIGTERM})  # segdbg finds the job's remaining processes by their tracer
    _kill_all_under(os.getpid())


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

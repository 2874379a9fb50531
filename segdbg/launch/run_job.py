"""`segdbg run`: start a job as if segdbg were not there, and report every crash in it."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial

from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import GdbError, SegdbgError, TracingRefused
from segdbg.launch.job.forwarding import Forwarder, SignalQueue
from segdbg.launch.job.inheritance import Inheritance
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.supervised_job import Job
from segdbg.launch.watch.watch_launcher import WatchedRun
from segdbg.linux import permission
from segdbg.model.options import ReportOptions, RunOptions
from segdbg.model.printable import printable
from segdbg.native.arch import cpus


def run(command: list[str], options: RunOptions, reporting: ReportOptions) -> int:
    """Returns the exit status."""
    try:
        permission.require_own_proc()
    except TracingRefused as refusal:
        if not options.best_effort:
            raise
        _become_job(command, refusal)
    inheritance = Inheritance()
    _check(options)
    output = JobOutput()
    announcer = Announcer(output)
    reporter = Reporter(reporting, _gdb(reporting.gdb, options, announcer), output, sys.stderr)
    reporter.debug = options.debug
    with closing(SignalQueue()) as signals:
        if options.relay_output:
            output.relay_for(inheritance)
        with closing(Forwarder()) as forwarder:
            job = Job(command, options, inheritance, signals, forwarder, reporter, announcer)
            status = _repeat(job)
    output.flush(timeout=None)
    announcer.sum_up()
    return 128 + job.crash_signal if options.fail_on_crash and status == 0 and job.crash_signal else status


def _check(options: RunOptions) -> None:
    if not cpus.of_kernel().is_supported and (options.launcher == "watch" or options.debug):
        raise SegdbgError(f"--launcher watch and --debug work on {cpus.SUPPORTED_NAMES} only", "Leave them out.")
    if options.debug and not (os.isatty(0) and os.isatty(1)):
        raise SegdbgError("--debug needs a terminal for its prompt", "Run it from one, with stdin and stdout on it.")


def _gdb(asked: str | None, options: RunOptions, announcer: Announcer) -> str | GdbError:
    try:
        return find_gdb(asked)
    except GdbError as error:
        if not options.best_effort:
            raise
        announcer.say(_warning(error, "a report would have no native stack"))
        return error


def _repeat(job: Job) -> int:
    launcher = _launcher(job)
    for attempt in range(1, job.options.repeat + 1):
        try:
            status = launcher()
        except TracingRefused as refusal:
            if not job.options.best_effort:
                raise
            job.announcer.say(_warning(refusal, "running the job untraced"))
            launcher = WatchedRun(job, traced=False)
            status = launcher()
        if job.crash_signal and job.options.repeat > 1:
            job.announcer.say(f"it crashed in run {attempt} of {job.options.repeat}")
        if job.crash_signal or job.should_stop_repeating:
            break
    return status


def _launcher(job: Job) -> Callable[[], int]:
    gdb = job.reporter.gdb
    if isinstance(gdb, GdbError) or (cpus.of_kernel().is_supported and job.options.launcher != "gdb"):
        return WatchedRun(job, traced=cpus.of_kernel().is_supported)
    from segdbg.launch.under_gdb.gdb_launcher import run_under_gdb

    return partial(run_under_gdb, job, gdb)


def _become_job(command: list[str], refusal: TracingRefused) -> None:
    """Without /proc there is nothing to watch with."""
    print(f"segdbg: {_warning(refusal, 'running the job once, with no other option')}", file=sys.stderr, flush=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command])


def _warning(error: SegdbgError, consequence: str) -> str:
    return f"warning: {printable(error.cause)}; {consequence}\n  " + error.remedy.replace("\n", "\n  ")

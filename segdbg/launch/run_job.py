"""`segdbg run`: the job gets all that segdbg inherited, and is run until it crashes or the repeats are used up."""

import os
import signal
import sys
from contextlib import closing

from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import GdbError, SegdbgError, TracingRefused
from segdbg.launch.job.forwarding import Forwarder
from segdbg.launch.job.output import JobOutput, is_file
from segdbg.launch.job.streams import Streams
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.runner import Job, Outcome, Runner
from segdbg.linux import proc
from segdbg.model.options import Guard, Launcher, ReportOptions, RunOptions
from segdbg.model.printable import printable
from segdbg.native.arch import machines

_TIMED_OUT = 124
_WITHOUT_TRACING = "Or catch crashes with no tracer: segdbg run --launcher preload -- COMMAND"
_OUTPUT_PATIENCE = 5.0
"""Seconds that segdbg waits, after the job has ended, for a reader that takes nothing."""


def run(
    command: list[str], options: RunOptions, reporting: ReportOptions, streams: Streams, forwarder: Forwarder
) -> int:
    """Returns the exit status."""
    _check(options, streams)
    environment = proc.strings("self", "environ")  # not os.environ: Python's locale coercion adds LC_CTYPE to it
    if options.guard:
        from segdbg.launch.guarding import guarded
        from segdbg.launch.job.needs_glibc import refuse_guard_on_musl

        refuse_guard_on_musl(command[0])
        environment = guarded(environment, options.guard)
    gdb = _gdb(reporting.gdb, options)
    setup = ReportSetup(reporting, gdb, command, debug=options.debug, is_guarded=options.guard is not None)
    with closing(Runner(options, setup, forwarder)) as runner:
        output = JobOutput(streams, relays=options.relay_output, counts_all=options.stall is not None)
        announcer = Announcer(output, sys.stderr, setup)
        job = Job(command, environment, streams, output)
        try:
            _choose_launcher(runner, announcer, options)
            outcome = _repeat(runner, job, announcer, options)
            if options.guard and os.isatty(2) and not (outcome.status or outcome.crash_signal or outcome.timed_out):
                announcer.say(_saw_nothing(options.guard))
            if outcome.status and not (outcome.crash_signal or outcome.timed_out):
                from segdbg.launch.reporting.failed_elsewhere import failed_elsewhere

                if remark := failed_elsewhere(output.tail(None).lines):
                    announcer.say(remark)
        except SegdbgError:
            announcer.finish(_OUTPUT_PATIENCE)
            raise
    # A paused terminal will be resumed. The relay outlives segdbg, unless that is a container's first process.
    must_wait = (os.isatty(2) or os.getpid() == 1) and not (outcome.timed_out or runner.signals.was_told_to_end)
    announcer.finish(None if must_wait else _OUTPUT_PATIENCE)
    if outcome.timed_out:
        return _TIMED_OUT
    if options.fail_on_crash and outcome.status == 0 and outcome.crash_signal:
        return 128 + outcome.crash_signal
    return outcome.status


def _choose_launcher(runner: Runner, announcer: Announcer, options: RunOptions) -> None:
    """--best-effort falls from a tracer to the preloaded handler, and from that to seeing only the job's end."""
    try:
        runner.prepare()
    except SegdbgError as error:
        if not options.best_effort:
            if isinstance(error, TracingRefused):
                raise TracingRefused(error.cause, f"{error.remedy}\n{_WITHOUT_TRACING}") from None
            raise
        if runner.stop_tracing():
            announcer.say(f"warning: {printable(error.cause)}; using --launcher preload instead")
        else:
            announcer.say(_warning(error, "running the job untraced"))


def _repeat(runner: Runner, job: Job, announcer: Announcer, options: RunOptions) -> Outcome:
    for attempt in range(1, options.repeat + 1):
        if options.keep_going:
            from segdbg.launch.keep_going.sessions import run_to_the_end

            outcome = run_to_the_end(runner, job, announcer)
        else:
            outcome = runner.run(job, announcer, gives_streams_away=options.repeat == 1)
        if outcome.crash_signal and options.repeat > 1:
            announcer.say(f"it crashed in run {attempt} of {options.repeat}")
        if outcome.crash_signal or outcome.timed_out or runner.signals.was_told_to_end:
            break
    return outcome


def _saw_nothing(guard: Guard) -> str:
    unseen = "" if guard is Guard.ALL else "\n  --guard-all also checks Python's own objects and buffers."
    return f"the guard saw no misuse. It moves memory about, which may have hidden a crash.{unseen}"


def _gdb(asked: str | None, options: RunOptions) -> str | GdbError:
    try:
        return find_gdb(asked)
    except GdbError as error:
        if not options.best_effort:
            without = "Or add --best-effort, for reports with Python frames but no native stack."
            raise GdbError(error.cause, f"{error.remedy}\n{without}") from None
        announcer = Announcer(JobOutput(), sys.stderr)
        announcer.say(_warning(error, "a report would have no native stack"))
        announcer.finish(_OUTPUT_PATIENCE)
        return error


def _check(options: RunOptions, streams: Streams) -> None:
    if options.stall and not options.relay_output and not all(map(is_file, streams.sources.keys() & {1, 2})):
        cause = "--stall cannot see output that --no-capture leaves to a terminal or a pipe"
        raise SegdbgError(cause, "Leave --no-capture out, or send stdout and stderr to files.")
    if not machines.is_this_one_supported() and (options.launcher is Launcher.watch or options.debug):
        raise SegdbgError(f"--launcher watch and --debug work on {machines.SUPPORTED_NAMES} only", "Leave them out.")
    if options.debug and not (os.isatty(0) and os.isatty(1)):
        raise SegdbgError("--debug needs a terminal for its prompt", "Run it from one, with stdin and stdout on it.")


def become_job(command: list[str], refusal: TracingRefused) -> None:
    """Without /proc, segdbg can do nothing for the job, so it gets out of the way."""
    print(f"segdbg: {_warning(refusal, 'running the job once, with no other option')}", file=sys.stderr, flush=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command])


def _warning(error: SegdbgError, consequence: str) -> str:
    return f"warning: {printable(error.cause)}; {consequence}\n  " + error.remedy.replace("\n", "\n  ")

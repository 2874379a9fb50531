"""A run as a function: a command, its environment and its streams go in, and how it ended and its reports come out."""

import os
import signal
from collections.abc import Callable
from contextlib import closing, suppress

from segdbg import debug_log
from segdbg.errors import SegdbgError
from segdbg.launch.job.exec_errors import raise_if_exec_failed
from segdbg.launch.job.forwarding import Forwarder, SignalQueue
from segdbg.launch.job.inheritance import Launch
from segdbg.launch.job.output import JobOutput
from segdbg.launch.job.streams import Streams
from segdbg.launch.job.trampoline import become
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.watch.seize import check_tracing, fork_traced
from segdbg.linux import forking, proc, seizing
from segdbg.linux.cgroup import OomCounter
from segdbg.linux.signals import send_to_all
from segdbg.model.light_typing import TYPE_CHECKING, NamedTuple, TextIO
from segdbg.model.options import Launcher, RunOptions
from segdbg.native.arch import machines

if TYPE_CHECKING:
    from segdbg.launch.reporting.reporter import Reporter
    from segdbg.launch.supervision import Supervisor
    from segdbg.launch.under_gdb.gdb_launcher import GdbLauncher
    from segdbg.launch.untraced.listener import Listener
    from segdbg.launch.watch.tracer import Tracer

_TERM_GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL, after a timeout."""
_BETWEEN_LOOKS = 0.2


class Job(NamedTuple):
    command: list[str]
    environment: list[bytes]
    """As `NAME=value`. A dict could not hold the odd and repeated names that a real environment can."""
    streams: Streams
    output: JobOutput
    """Keeps the last lines that go to the stderr in `streams`."""
    before_exec: Callable[[], None] | None = None
    """Called in the job's first process. `--launcher gdb` cannot do that."""
    has_hung: "Callable[[Supervisor], bool] | None" = None
    """Asked a few times a second. If it says so, the job is killed."""
    reporter: "Callable[[ReportSetup, JobOutput, TextIO | None], Reporter] | None" = None
    """Makes its reports, in the place of a plain `Reporter`."""
    time_used: float = 0.0
    """Seconds of the timeout that earlier parts of the job have taken."""


class Outcome(NamedTuple):
    status: int
    """The first process's, as a shell would report it."""
    timed_out: bool
    crash_signal: int | None
    """Of the first crash in any process, whether or not it could be reported."""
    reports: list[Notice]


class Runner:
    """Runs jobs, one at a time. Until it is closed, the signals that segdbg gets are kept for the job."""

    def __init__(self, options: RunOptions, reporting: ReportSetup, forwarder: Forwarder | None = None) -> None:
        self._options, self._reporting = options, reporting
        self.signals = SignalQueue(forwarder)
        self._tracer: Tracer | None = None
        self._listener: Listener | None = None
        self._is_traced = options.launcher is not Launcher.preload
        self._is_prepared = False

    def prepare(self) -> None:
        """Raises if the launcher cannot work here."""
        if not self._is_prepared:
            self._is_prepared = True
            (check_tracing if self._is_traced else self._listen)()

    def run(self, job: Job, announcer: Announcer, *, gives_streams_away: bool = False) -> Outcome:
        """Run the job once. With `gives_streams_away`, segdbg closes its own copies as soon as the job has started."""
        signals, timeout = self.signals, self._options.timeout
        self.prepare()
        signals.on_resize = job.output.resize
        argv = [os.fsencode(argument) for argument in job.command]
        launch = Launch(
            argv,
            job.environment,
            job.streams.holders,
            signals.ignored_before,
            signals.blocked_before,
            os.getpgrp(),
            job.streams.open_files_limit,
        )
        oom, (failures, failure_pipe) = OomCounter(os.getpid()), os.pipe()
        under_gdb = self._gdb_launcher(job, announcer)
        with debug_log.step("starting the job"):
            pid = under_gdb.start(launch, failure_pipe) if under_gdb else self._start(job, launch, failure_pipe)
        os.close(failure_pipe)
        signals.pass_on(0, pid, has_just_started=True)
        if gives_streams_away:
            job.streams.let_go(keep={0, 1, 2} if self._options.debug else {2})
        # The launcher is imported while the job starts up. Anything that happens to the job waits for it.
        from segdbg.launch.supervision import FirstProcess

        with closing(under_gdb or self._launcher(job, announcer)) as launcher:
            launcher.follow(FirstProcess(pid, job.command, proc.as_variables(job.environment), oom, True))
            if stall := self._options.stall:
                from segdbg.launch.job.silence import Silence

                launcher.onlooker.silence = Silence(
                    stall, lambda: job.output.has_written(lambda: announcer.bytes_printed)
                )
            while job.has_hung and not launcher.run_until(lambda: launcher.status is not None, _BETWEEN_LOOKS):
                if job.has_hung(launcher):
                    _end_job(launcher, 0)
            time_left = (timeout or float("inf")) - job.time_used
            timed_out = not launcher.run_until(lambda: launcher.status is not None, time_left)
            if timed_out:
                launcher.onlooker.report_on_all()
                announcer.say(f"the job was still running after {timeout:g} s, and is being ended")
                _end_job(launcher, _TERM_GRACE)
            launcher.run_until(lambda: launcher.is_done)
        raise_if_exec_failed(failures, job.command[0])
        assert launcher.status is not None
        return Outcome(launcher.status, timed_out, launcher.crash_signal, launcher.reports)

    def stop_tracing(self) -> bool:
        """Run the next jobs untraced. Returns whether the handler can catch their crashes."""
        self._is_traced = False
        with suppress(SegdbgError):
            self._listen()
        return self._listener is not None

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self.signals.close()

    def _listen(self) -> None:
        from segdbg.launch.untraced.listener import Listener

        if not machines.is_this_one_supported():
            raise SegdbgError(f"--launcher preload works on {machines.SUPPORTED_NAMES} only", "Leave it out.")
        self._listener = Listener()

    @property
    def _is_watched(self) -> bool:
        return self._is_traced and machines.is_this_one_supported()

    def _start(self, job: Job, launch: Launch, failure_pipe: int) -> int:
        def work() -> None:
            if job.before_exec:
                job.before_exec()
            become(launch, failure_pipe)

        if self._listener:
            launch = launch._replace(environment=self._listener.added_to(launch.environment))
        return fork_traced(work, seizing.FOLLOW_TREE) if self._is_watched else forking.fork("job", work)

    def _gdb_launcher(self, job: Job, announcer: Announcer) -> "GdbLauncher | None":
        is_wanted = self._options.launcher is Launcher.gdb or not self._is_watched
        if not (is_wanted and self._is_traced and isinstance(self._reporting.gdb, str)):
            return None
        from segdbg.launch.crash_policy import CrashPolicy
        from segdbg.launch.under_gdb.gdb_launcher import GdbLauncher

        return GdbLauncher(self._reporter(job, announcer), announcer, self.signals, CrashPolicy())

    def _launcher(self, job: Job, announcer: Announcer) -> "Supervisor":
        shared = self._reporter(job, announcer), announcer, self.signals
        if self._is_watched:
            from segdbg.launch.watch.tracer import Tracer
            from segdbg.launch.watch.watch_launcher import WatchLauncher

            self._tracer = self._tracer or Tracer()
            return WatchLauncher(*shared, self._tracer)
        from segdbg.launch.crash_policy import CrashPolicy
        from segdbg.launch.untraced.plain_launcher import PlainLauncher
        from segdbg.launch.untraced.preload_launcher import PreloadLauncher

        return PreloadLauncher(*shared, self._listener) if self._listener else PlainLauncher(*shared, CrashPolicy())

    def _reporter(self, job: Job, announcer: Announcer) -> "Reporter":
        from segdbg.launch.reporting.reporter import Reporter

        return (job.reporter or Reporter)(self._reporting, job.output, announcer.stream)


def _end_job(launcher: "Supervisor", grace: float) -> None:
    def kill_all() -> bool:
        remaining = launcher.processes()
        send_to_all(remaining, signal.SIGKILL)
        return not remaining

    launcher.is_ending_job = True
    send_to_all(launcher.processes(), signal.SIGTERM, signal.SIGCONT)
    launcher.run_until(lambda: not launcher.processes(), grace)
    launcher.run_until(kill_all, _TERM_GRACE)

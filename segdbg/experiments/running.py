"""Runs trials for real: each in a sandbox, out of sight, and followed by a fork of segdbg that is in there too."""

import fcntl
import os
import pickle
import resource
import select
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from segdbg.analysis.comparison import reading_order
from segdbg.analysis.conclude import analyse
from segdbg.capture.gdb.locate import find_gdb
from segdbg.errors import GdbError, SegdbgError
from segdbg.experiments import provocations
from segdbg.experiments.hang_watch import Hang, HangWatch
from segdbg.experiments.probe.notes import Notes
from segdbg.experiments.trial import Handle, Limits, Run, Trial
from segdbg.isolation import choice, kernel, processes, refusals
from segdbg.isolation.keeper import OWN_FOLDER, Inside, Work
from segdbg.isolation.means import IN_PLACE, Kind, Means
from segdbg.isolation.refusals import Refusal
from segdbg.isolation.sandboxes import Sandboxes
from segdbg.launch import runner
from segdbg.launch.guarding import guarded
from segdbg.launch.job.needs_glibc import refuse_guard_on_musl
from segdbg.launch.job.output import JobOutput
from segdbg.launch.job.streams import Streams, inheritable_descriptors
from segdbg.launch.job.tail import TAIL_BYTES, as_lines, file_tail
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.launch.reporting.reporter import Reporter
from segdbg.linux.job_files import is_under
from segdbg.linux.memory_file import memory_descriptor
from segdbg.model.options import ReportOptions, RunOptions
from segdbg.model.report import Report
from segdbg.model.strings import map_strings
from segdbg.render.headline import headline

_NO_GDB = GdbError("this run was a quick one, without gdb", "Use segdbg run.")
_MOMENT = 200
"""Milliseconds."""
_MOST_BYTES_OF_REPORTS = 8 << 20
_PUNCH_HOLE = 3
_KILLED = 137
_REPORT_IT = "Set SEGDBG_LOG=FILE, and report this as a bug."
_LAUNCHERS = ("watch.watch_launcher", "untraced.preload_launcher", "watch.kills")


class _Exit(NamedTuple):
    status: int
    has_crashed: bool


class _Crash(NamedTuple):
    report: Report
    has_gpu_open: bool


class RealRunner:
    """`scratch` is the command's temporary folder, and the descriptor that keeps it."""

    def __init__(self, job: Trial, scratch: tuple[str, int], *, in_place: bool, reaches_out: bool) -> None:
        self.job, (self._scratch, in_use) = job, scratch
        self.gdb = find_gdb(None)
        self.inputs = {number: file_behind(number) for number in {0, *inheritable_descriptors()} - {1, 2}}
        self._kept_open = [in_use, *self.inputs]
        self._choose = partial(choice.best_means, self._scratch, job.folder, job.variables, reaches_out=reaches_out)
        self.sandboxes = self.sandboxes_of(IN_PLACE if in_place else self._choose())
        self._others: Sandboxes | None = None
        self._cut_off: Sandboxes | None = None
        self._is_warm = False
        _import_for_followers()

    @property
    def means(self) -> Means:
        return self.sandboxes.means

    def start(self, trial: Trial, limits: Limits) -> Handle:
        if trial.guard:
            refuse_guard_on_musl(trial.command[0])
        return _Running(trial, limits, self)

    def ended(self, handles: Sequence[Handle]) -> list[Handle]:
        by_descriptor = {each.sandbox.fileno(): each for each in handles if isinstance(each, _Running)}
        events = select.poll()
        for descriptor in by_descriptor:
            events.register(descriptor, select.POLLIN)
        return [by_descriptor[descriptor] for descriptor, _ in events.poll(_MOMENT)]

    def learn(self, refusals: Sequence[Refusal]) -> bool:
        return self.sandboxes.learn(refusals)

    def switch_isolation(self) -> bool:
        if not self._others and self.means.kind is Kind.LAYER:
            with suppress(SegdbgError):
                self._others = self.sandboxes_of(self._choose(kind=Kind.COPY))
        if self._others:
            self.sandboxes, self._others = self._others, self.sandboxes
        return self._others is not None

    def warm_up(self, report: Report) -> None:
        """The rules compile their patterns on first use. Later forks then have them already."""
        if not self._is_warm:
            self._is_warm = True
            headline(analyse(report))

    def close(self) -> None:
        for sandboxes in filter(None, (self.sandboxes, self._others, self._cut_off)):
            sandboxes.close()

    def sandboxes_for(self, trial: Trial) -> Sandboxes:
        if not (trial.is_cut_off and self.means.reaches_out):
            return self.sandboxes
        self._cut_off = self._cut_off or self.sandboxes_of(self._choose(reaches_out=False))
        return self._cut_off

    def sandboxes_of(self, means: Means) -> Sandboxes:
        return Sandboxes(means, self._scratch, self.job.folder, self.job.variables, self._kept_open)


class _Running:
    """What the follower has to tell comes through files in memory, which neither the job nor a full disk can spoil."""

    def __init__(self, trial: Trial, limits: Limits, owner: RealRunner) -> None:
        self._trial, self._limits, self._owner, self._sandboxes = trial, limits, owner, owner.sandboxes_for(trial)
        self._output, self._news, self._stacks = files = [*map(memory_descriptor, ("output", "news", "stacks"))]
        self._stacks_taken = 0
        self._probe = provocations.probe_for(trial)
        for file in files:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        self._deadline = time.monotonic() + limits.seconds
        self.sandbox = self._sandboxes.start(
            Work(self._follow, self._must_end, Notes.read if self._probe else lambda _: Notes()),
            {**trial.files, **(self._probe.files if self._probe else {})},
            kept_open=files,
            at_once=limits.at_once,
            care=max(trial.care, limits.least_care),
            base=trial.base,
        )

    def end(self) -> Run:
        try:
            ended = self.sandbox.end()
            news, tail = list(_unpickled(self._news)), file_tail(f"/proc/self/fd/{self._output}")
            seen = self._taken_stacks() if ended.was_cut_short else []
        except OSError as error:
            raise SegdbgError(
                f"a run of the job could not be isolated: {error.strerror or error}", _REPORT_IT
            ) from None
        finally:
            for file in (self._output, self._news, self._stacks):
                os.close(file)
        if error_of_run := next((each for each in news if isinstance(each, SegdbgError)), None):
            raise error_of_run
        root, crashes = self.sandbox.plan.root, [each for each in news if isinstance(each, _Crash)]
        report = min((each.report for each in crashes), key=_first_crash_first, default=None)
        hang = None if report else next((each for each in news if isinstance(each, Hang)), None)
        report = hang.report if hang else report
        exit_ = next((each for each in news if isinstance(each, _Exit)), None)
        # A job that kills its own process group takes the follower along.
        status = exit_.status if exit_ else None if ended.was_cut_short or hang else _KILLED
        output = [line.replace(root, "") for line in as_lines(tail or b"")] if root else as_lines(tail or b"")
        has_crashed, refused = bool(report or (exit_ and exit_.has_crashed)), ended.refusals
        if status and not has_crashed:
            refused += refusals.told_by_failure(output, self._trial.folder, self.sandbox.plan.means)
        return Run(
            status,
            has_crashed,
            report and self._as_the_users(report, root),
            ended.seconds,
            output,
            ended.collected if isinstance(ended.collected, Notes) else Notes(),
            [each for each in dict.fromkeys(refused) if each.is_by_isolation],
            ended.usage._replace(has_gpu=ended.usage.has_gpu or any(each.has_gpu_open for each in crashes)),
            hang.places if hang else frozenset(),
            self._as_the_users(seen[reading_order(seen)[0]], root) if seen else None,
        )

    def _as_the_users(self, report: Report, root: str) -> Report:
        self._owner.warm_up(report)
        report = provocations.without_delays(report) if self._trial.provocation else report
        report = map_strings(report, lambda text: text.replace(root, "")) if root else report
        return replace(report, process=replace(report.process, job_argv=self._owner.job.command))

    def _must_end(self) -> bool:
        if os.fstat(self._news).st_size:
            self._deadline = min(self._deadline, time.monotonic() + self._limits.seconds_after_crash)
        if (old_output := os.fstat(self._output).st_size - 16 * TAIL_BYTES) > 0:
            kernel.call("fallocate", self._output, _PUNCH_HOLE, 0, old_output)
        return time.monotonic() >= self._deadline

    def _follow(self, inside: Inside) -> None:
        trial, sandboxes = self._trial, self._sandboxes
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        if is_under(trial.folder, OWN_FOLDER):
            os.chdir(inside.root + trial.folder)
        command = [sandboxes.translated(word, inside.root) for word in trial.command]
        variables = sandboxes.variables_under(inside.root, trial.variables)
        variables |= self._probe.variables(variables, inside.root) if self._probe else {}
        environment = [os.fsencode(f"{name}={value}") for name, value in variables.items()]
        try:
            streams = Streams({**_fresh_inputs(self._owner.inputs), 1: self._output, 2: self._output})
            environment = guarded(environment, trial.guard) if trial.guard else environment
            environment = provocations.with_delays(environment, trial.provocation)
            has_servers = sandboxes.means.reaches_out or bool(variables.get("DISPLAY"))
            watch = HangWatch(self._limits, self._taken_stacks, self._bytes_written, has_servers=has_servers)
            job = runner.Job(command, environment, streams, JobOutput(streams), inside.confine, watch.has_hung)
            gdb = self._owner.gdb if trial.with_gdb else _NO_GDB
            setup = ReportSetup(ReportOptions(), gdb, command, is_guarded=bool(trial.guard), take=self._take)
            outcome = runner.Runner(RunOptions(trial.launcher), setup).run(job, Announcer(job.output, None))
            os.write(self._news, pickle.dumps(watch.hang or _Exit(outcome.status, outcome.crash_signal is not None)))
        except SegdbgError as error:
            os.write(self._news, pickle.dumps(error))
        except Exception:
            os.write(self._news, pickle.dumps(SegdbgError("segdbg lost track of a run of the job", _REPORT_IT)))
            raise

    def _take(self, report: Report) -> None:
        """The process is still held. This is called in a fork of the follower."""
        if report.kind == "hang":
            os.write(self._stacks, pickle.dumps(report))
        elif os.fstat(self._news).st_size < _MOST_BYTES_OF_REPORTS:
            os.write(self._news, pickle.dumps(_Crash(report, processes.has_gpu_open([report.process.pid or 0]))))

    def _taken_stacks(self) -> list[Report]:
        start, self._stacks_taken = self._stacks_taken, os.fstat(self._stacks).st_size
        return [each for each in _unpickled(self._stacks, start) if isinstance(each, Report)]

    def _bytes_written(self) -> int:
        return os.fstat(self._output).st_size


def _import_for_followers() -> None:
    """Once, so that each run and each crash need not."""
    Reporter(ReportSetup(ReportOptions(), _NO_GDB), JobOutput(), None).prepare()
    for name in _LAUNCHERS:
        import_module(f"segdbg.launch.{name}")


def file_behind(descriptor: int) -> str | None:
    """One that can be read afresh by every run, as a pipe or a terminal cannot. A here-document's has no name."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and _access(descriptor) == os.O_RDONLY:
            path = os.path.realpath(link := f"/proc/self/fd/{descriptor}")
            return path if os.path.isfile(path) else link
    return None


def input_file() -> str | None:
    """segdbg's stdin, if it is a file that has a name."""
    path = file_behind(0)
    return None if not path or path.startswith("/proc/") else path


def unread_pipes() -> list[int]:
    """segdbg's descriptors that have input which no trial gets."""
    pipes = (number for number in inheritable_descriptors() if Path(f"/proc/self/fd/{number}").is_fifo())
    return [number for number in pipes if _access(number) == os.O_RDONLY]


def _access(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _fresh_inputs(inputs: dict[int, str | None]) -> dict[int, int]:
    """The job has the descriptors that segdbg was given, but none of them leads to anything real."""
    for number, path in inputs.items():
        try:
            fresh = os.open(path, os.O_RDONLY) if path else os.open(os.devnull, os.O_RDWR)
        except OSError as error:
            raise SegdbgError(f"cannot open the job's input {path}: {error.strerror}", "Copy it to a file.") from None
        os.dup2(fresh, number, inheritable=False)
    return {number: number for number in inputs}


def _unpickled(descriptor: int, start: int = 0) -> Iterator[object]:
    with open(f"/proc/self/fd/{descriptor}", "rb") as file, suppress(EOFError, pickle.UnpicklingError):
        file.seek(start)
        while True:
            yield pickle.load(file)


def _first_crash_first(report: Report) -> tuple[bool, str]:
    return report.kind != "crash", report.time or ""

"""Watches one run for a hang, from inside its sandbox."""

import math
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from segdbg.analysis.comparison import reading_order
from segdbg.analysis.conclude import analyse
from segdbg.capture.collect import timestamp
from segdbg.capture.threads.blocking_calls import wait_seen_from_outside
from segdbg.experiments.standstill import WITH_A_DEADLOCK, WITHOUT_PROOF, Place, Standstill
from segdbg.experiments.trial import Limits
from segdbg.isolation import processes
from segdbg.launch.supervision import Supervisor
from segdbg.linux import proc
from segdbg.model.facts import Facts, Gap, Process, Thread
from segdbg.model.report import Report
from segdbg.model.stop import Reason

_FIRST_LOOK, _FIRST_LOOK_FOR_A_KNOWN_HANG = 2.0, 0.4
"""Seconds of quiet after which the stacks are read."""
_LOOK_AT_A_BUSY_JOB = 20.0
"""A first run may never end. Its owner is then told where it was."""
_SHARE_OF_A_CORE = 0.05
"""Threads that only poll use less."""
_TICK = 1 / os.sysconf("SC_CLK_TCK")
_WAKES_OF_A_POLLER = 2
_WAKES_BY_ITSELF = re.compile(r"anon_inode:.*(?:timerfd|inotify|io_uring).*")
_NO_STACKS = Gap(what="the stacks", why="ptrace is refused here", remedy="Run `segdbg doctor`.")


class Hang(NamedTuple):
    report: Report
    """On the process that tells most."""
    places: frozenset[Place]
    """Empty if it only took too long."""


class HangWatch:
    """`taken` returns the reports made since it was last called. `output` tells how much the job has written."""

    def __init__(
        self, limits: Limits, taken: Callable[[], list[Report]], output: Callable[[], int], *, has_servers: bool
    ) -> None:
        self._limits, self._taken, self._output, self._has_servers = limits, taken, output, has_servers
        self._started = time.monotonic()
        self._look_at, self._was_seen = _FIRST_LOOK, False
        self._begin_quiet((), 0)
        self.hang: Hang | None = None

    def has_hung(self, job: Supervisor) -> bool:
        """Call it a few times a second."""
        if job.crash_signal or not job.is_idle:
            return False
        if (lasted := time.monotonic() - self._started) > (self._limits.timeout or math.inf):
            self._note_hang(self._look(job).reports, frozenset())
        elif (quiet_for := self._quiet_for(_processes_of(job))) >= self._look_at:
            standstill = self._look(job)
            # The processes are not stopped at the same instant, so a hang that is not yet known must be seen twice.
            if standstill.is_like(self._limits.known_hang) or (
                quiet_for >= self._patience(standstill) and quiet_for >= self._patience(self._look(job))
            ):
                self._note_hang(standstill.reports, standstill.places)
            steps = (_FIRST_LOOK, WITH_A_DEADLOCK, self._patience(standstill), WITHOUT_PROOF, 3 * quiet_for)
            self._look_at = min(step for step in steps if step > quiet_for)
        elif self._limits.seconds == math.inf and lasted > _LOOK_AT_A_BUSY_JOB and not self._was_seen:
            self._look(job)
        return self.hang is not None and not job.crash_signal

    def _patience(self, standstill: Standstill) -> float:
        patience = standstill.patience
        if patience == math.inf or (patience == WITHOUT_PROOF and self._limits.timeout):
            return math.inf
        # A run that is about to be cut short has already lasted far longer than the others.
        return min(patience, self._started + self._limits.seconds - _FIRST_LOOK - self._quiet_since)

    def _begin_quiet(self, state: object, seconds_used: float) -> None:
        self._state, self._seconds_used, self._quiet_since = state, seconds_used, time.monotonic()
        self._look_at = _FIRST_LOOK_FOR_A_KNOWN_HANG if self._limits.known_hang else _FIRST_LOOK
        self._times_asleep: dict[int, int] = {}
        self._wakes: Counter[int] = Counter()
        self._blocked: dict[int, int] = {}
        """The wakes, by the last look, of the threads that were blocked then."""

    def _quiet_for(self, pids: list[int]) -> float:
        """How long the job has written nothing, kept its processes, used next to no CPU and woken no blocked thread."""
        quiet_for = time.monotonic() - self._quiet_since
        try:
            state, used = (pids, self._output()), sum(map(proc.cpu_ticks, pids)) * _TICK
            if state == self._state and used - self._seconds_used <= 2 * _TICK + _SHARE_OF_A_CORE * quiet_for:
                before = self._times_asleep
                self._times_asleep = {tid: proc.times_asleep(tid) for pid in pids for tid in proc.threads(pid)}
                self._wakes.update(tid for tid, times in self._times_asleep.items() if before.get(tid, times) != times)
                if all(self._wakes[tid] - wakes < _WAKES_OF_A_POLLER for tid, wakes in self._blocked.items()):
                    return quiet_for
        except OSError:  # a process or a thread has just ended
            state, used = ([], 0), 0
        self._begin_quiet(state, used)
        return 0

    def _look(self, job: Supervisor) -> Standstill:
        pids = _processes_of(job)
        job.report_on(pids, Reason.TIMED_OUT)
        self._was_seen = True
        self._times_asleep = {}  # the look has woken them all
        reports = {report.process.pid: report for report in self._taken()}
        has_alarm = False
        for pid in pids:
            with suppress(OSError):
                reports[pid] = reports.get(pid) or _without_stacks(pid, job.first.pid)
                has_alarm |= proc.has_signal(proc.status(pid), signal.SIGALRM, "SigCgt")
        files = processes.open_files(pids)
        has_server = self._has_servers and any(name.startswith("socket:") for name in files)
        standstill = Standstill(
            list(reports.values()),
            {tid for tid, wakes in self._wakes.items() if wakes >= _WAKES_OF_A_POLLER},
            has_alarm,
            has_server or processes.has_gpu_open(pids) or any(map(_WAKES_BY_ITSELF.fullmatch, files)),
        )
        self._blocked = {tid: self._wakes[tid] for tid in standstill.blocked}
        return standstill

    def _note_hang(self, reports: Sequence[Report], places: frozenset[Place]) -> None:
        self.hang = Hang(reports[reading_order(reports)[0]], places) if reports else None


def _processes_of(job: Supervisor) -> list[int]:
    """With those that have left their parents, and become the children of the sandbox's keeper."""
    orphans = set(proc.descendants(os.getppid())) - {os.getpid(), *proc.descendants(os.getpid())}
    return sorted({*job.processes(), *filter(proc.has_running_thread, orphans)})


def _without_stacks(pid: int, first: int) -> Report:
    process = Process(pid=pid, argv=proc.arguments(pid), is_child=pid != first, forked=proc.forked_without_exec(pid))
    threads = [Thread(tid=tid, wait=wait_seen_from_outside(tid)) for tid in proc.threads(pid)]
    return analyse(Facts(kind="hang", time=timestamp(time.time()), process=process, threads=threads, gaps=[_NO_STACKS]))

"""The process that sets a sandbox up, answers for it while its work runs, and leaves nothing of it behind.

keeper          in a session of its own, so Ctrl-C does not reach it. With a PID namespace, its first process
└─ the work     in the sandbox's view of the files, but not behind the gate
   └─ the job   calls `Inside.confine` before it starts
"""

import errno
import os
import resource
import select
import signal
import socket
import stat
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from segdbg.isolation import gate, kernel, mounts, namespaces, outside, privileges, processes, scratch, seccomp
from segdbg.isolation.file_rules import TEMPORARY_FOLDERS
from segdbg.isolation.kept import Base
from segdbg.isolation.layout import Layout
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.mirror import Mirror, make_dead_end, put_file
from segdbg.isolation.opened import Opened
from segdbg.isolation.refusals import OUT_OF_SPACE, SOME_SERVER, Refusal
from segdbg.isolation.space import Space
from segdbg.linux import forking
from segdbg.linux.job_files import is_under, read_text

OWN_FOLDER = "/.segdbg"
"""Under a sandbox's root, for files that are segdbg's and not the user's."""
_TICK = 0.1
_MOST_REFUSALS = 100
_SHARE_FOR_MEASURING = 0.02


class Inside(NamedTuple):
    root: str
    """What comes before each real path. Empty where the job keeps its paths."""
    confine: Callable[[], None]


class Plan(NamedTuple):
    means: Means
    layout: Layout
    folder: str
    """The sandbox's own, or the mount point of its tmpfs."""
    most_bytes: int
    working_folder: str
    variables: Mapping[str, str]
    files: Mapping[str, str]
    """Texts that stand in the place of these files."""
    base: Base = Base()
    outlets: tuple[str, ...] = ()
    """Folders of segdbg's own, in which what the work writes is real."""
    keep_in: str = ""
    """Where a layer's changes are kept once the work has ended."""

    @property
    def root(self) -> str:
        return "" if self.means.own_mounts else f"{self.folder}/root"


class Work(NamedTuple):
    """All three are called in other processes than segdbg's."""

    run: Callable[[Inside], None]
    must_end: Callable[[], bool] = lambda: False
    collect: Callable[[str], object] = lambda root: None
    """Called after the end, while the sandbox's files are still there."""


class Usage(NamedTuple):
    cores: float = 0
    memory: int = 0
    space: int = 0
    files_written: int = 0
    has_gpu: bool = False
    has_fixed_name: bool = False
    """Whether it has taken a port or a temporary file's name on the machine, which a second job at once could not."""
    has_opened_watched: bool | None = None


class Ended(NamedTuple):
    was_cut_short: bool
    refusals: list[Refusal]
    seconds: float = 0
    usage: Usage = Usage()
    collected: object = None


def temporary_folder(root: str) -> str:
    """A short way to the `$TMPDIR` under that root. The name of a socket in it may have only 107 bytes."""
    return f"{os.path.dirname(root)}/t"


def keep(plan: Plan, work: Work, line: socket.socket, answer: Callable[[Ended | OSError], None]) -> None:
    """The work ends early if anything is heard from `line`, such as its end."""

    def guard_and_answer() -> None:
        try:
            if plan.means.own_processes:
                kernel.set_for_process(kernel.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            answer(_Keeper(plan, work, line, machine).run())
        except OSError as error:
            answer(Ended(True, [OUT_OF_SPACE]) if error.errno in (errno.ENOSPC, errno.EDQUOT) else error)

    os.setsid()
    machine = os.open(f"/proc/{os.getppid()}", os.O_PATH)
    try:
        if plan.means.own_mounts:
            namespaces.enter(plan.means)
    except OSError as error:
        answer(error)
        return
    if plan.means.own_processes:
        os.waitpid(forking.fork("keeper", guard_and_answer), 0)
    else:
        guard_and_answer()


class _Keeper:
    def __init__(self, plan: Plan, work: Work, line: socket.socket, machine: int) -> None:
        self._plan, self._means, self._work, self._line = plan, plan.means, work, line
        self._usage, self._measure_at = Usage(), 0.0
        self._build(machine)
        self._gate = gate.Gate(plan.means, plan.root, plan.outlets, plan.variables, machine)
        self._opened = Opened(plan.base.watched, plan.root)

    def run(self) -> Ended:
        kernel.set_for_process(kernel.SET_CHILD_SUBREAPER, 1)
        started = time.monotonic()
        to_keeper, to_job = socket.socketpair()
        done, is_done = os.pipe()
        worker = forking.fork("experiment", partial(self._do_work, to_keeper, is_done))
        os.close(is_done)
        try:
            was_cut_short = not self._watch(done, to_job)
            refusals = [OUT_OF_SPACE] if self._is_out_of_space() else []
        finally:
            os.kill(worker, signal.SIGKILL)  # first, or it would report the other kills
            os.waitpid(worker, 0)
            processes.end_all()
            for path in self._gate.files.claimed:
                scratch.remove(path)
        refusals += list(dict.fromkeys(self._gate.refused))[:_MOST_REFUSALS]
        if self._means.own_network and not self._means.has_gate and _has_failed_to_connect():
            refusals.append(SOME_SERVER)
        seconds = time.monotonic() - started
        if self._plan.keep_in and not was_cut_short:
            self._view.keep_changes(self._plan.keep_in, self._plan.outlets)
        return Ended(was_cut_short, refusals, seconds, self._final_usage(seconds), self._work.collect(self._plan.root))

    def _build(self, machine: int) -> None:
        plan, means = self._plan, self._means
        table = mounts.mount_table() if means.own_mounts else {}
        if means.in_memory:
            mounts.mount_memory(plan.folder, plan.most_bytes)
        else:
            os.mkdir(plan.folder)
        self._space = Space(plan.folder, plan.most_bytes)
        if means.own_mounts:
            kept = {name for name in outside.kept_sockets(plan.variables) if name.startswith("/")}
            others = outside.socket_files(machine)
            sockets = mounts.Sockets(kept | others if means.reaches_out else kept, others)
            self._view = mounts.View(means, plan.layout, plan.folder, table, plan.base.kept)
            self._view.enter(sockets, plan.outlets)
        elif plan.files or means.kind is Kind.COPY:
            folders = {path for path in plan.layout.folders if not any(is_under(f"{path}/", o) for o in plan.outlets)}
            Mirror(plan.root, folders, plan.layout.files, self._link).build(plan.layout.hidden, plan.root)
            os.symlink(plan.root + plan.variables["TMPDIR"], temporary_folder(plan.root))
        for path, text in plan.files.items():
            put_file(plan.root + path, text)
        os.chdir(plan.working_folder if means.kind is Kind.NONE else plan.root + plan.working_folder)

    def _link(self, path: str, mode: int) -> None:
        is_pipe = stat.S_ISFIFO(mode) and self._means.kind is Kind.COPY  # reading it would take another's data
        (make_dead_end if is_pipe else os.symlink)(path, self._plan.root + path)

    def _do_work(self, to_keeper: socket.socket, is_done: int) -> None:
        def confine() -> None:
            if means.kind is not Kind.NONE:
                privileges.drop()
            if means.kind is Kind.COPY and not means.own_mounts:
                privileges.write_only_under([self._plan.root, *self._plan.outlets, "/dev", "/proc", *TEMPORARY_FOLDERS])
            if means.has_gate:
                gate.put_up(means, to_keeper)

        means = self._means
        self._line.close()
        os.setsid()
        kernel.set_for_process(kernel.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        self._work.run(Inside(self._plan.root, confine))
        os.write(is_done, b".")  # its forks have the pipe too

    def _watch(self, done: int, to_job: socket.socket) -> bool:
        """Whether the work has ended by itself."""
        events = select.poll()
        for descriptor in (done, self._line.fileno(), to_job.fileno()):
            events.register(descriptor, select.POLLIN)
        look_at = time.monotonic() + _TICK
        while True:
            for descriptor, event in events.poll(max(look_at - time.monotonic(), 0) * 1000):
                if descriptor in (done, self._line.fileno()):
                    return descriptor == done
                if descriptor == to_job.fileno():
                    events.register(socket.recv_fds(to_job, 1, 1)[1][0], select.POLLIN)
                elif event & select.POLLIN:
                    seccomp.answer_one(descriptor, self._gate.judge)
                else:
                    events.unregister(descriptor)
            if time.monotonic() >= look_at:
                if self._work.must_end() or self._is_out_of_space():
                    return False
                self._measure()
                if self._gate.files.claimed:
                    scratch.note_claimed(self._plan.folder, self._gate.files.claimed)
                look_at = time.monotonic() + _TICK

    def _is_out_of_space(self) -> bool:
        return self._means.kind is not Kind.NONE and self._space.is_used_up(self._gate.files.claimed)

    def _measure(self) -> None:
        """The more processes a machine has, the longer this takes, and the less often it is done."""
        if (started := time.monotonic()) >= self._measure_at:
            usage, own = self._usage, processes.all_own()
            self._usage = usage._replace(
                memory=max(usage.memory, processes.resident_bytes(own)),
                space=max(usage.space, self._space.used),
                has_gpu=usage.has_gpu or processes.has_gpu_open(own),
            )
            self._measure_at = started + (time.monotonic() - started) / _SHARE_FOR_MEASURING

    def _final_usage(self, seconds: float) -> Usage:
        usage, children = self._usage, resource.getrusage(resource.RUSAGE_CHILDREN)
        return Usage(
            (children.ru_utime + children.ru_stime) / seconds,
            max(usage.memory, children.ru_maxrss << 10),
            max(usage.space, self._space.used),
            self._space.files_written(),
            usage.has_gpu,
            self._gate.files.has_wanted_a_name or self._gate.sockets.took_a_name,
            self._opened.any(),
        )


def _has_failed_to_connect() -> bool:
    """By the counters of the sandbox's own network. Lines of names and lines of values take turns there."""
    lines = read_text("/proc/net/snmp").splitlines()
    counters = zip(" ".join(lines[::2]).split(), " ".join(lines[1::2]).split(), strict=True)
    happened = {name for name, value in counters if value != "0"}
    has_own_server = "PassiveOpens" in happened  # a job may call that before it listens
    return "OutNoRoutes" in happened or not (has_own_server or happened.isdisjoint({"AttemptFails", "NoPorts"}))

"""Turns a stop or a death into a notice. The heavy rooms are imported only then, so that waiting costs little."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from importlib import import_module

from segdbg import debug_log
from segdbg.errors import GdbError, SegdbgError
from segdbg.launch.job.output import JobOutput, Window
from segdbg.launch.reporting.notice import Notice
from segdbg.launch.reporting.report_setup import ReportSetup
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.light_typing import TYPE_CHECKING, TextIO
from segdbg.model.options import ReportOptions
from segdbg.model.stop import Death, Reason, Stop, Tail

if TYPE_CHECKING:
    from segdbg.capture.collect import Capture
    from segdbg.capture.gdb.session import Session
    from segdbg.launch.reporting.saved_core import SavedCore
    from segdbg.model.facts import Facts, MemoryMisuse
    from segdbg.model.report import Report
    from segdbg.model.supervisors import Ending

_COPIED_TOGETHER = 64
# These are imported while gdb is at work. gdb may be waiting for its next command, so each is a short step.
_NEEDED_AFTER_UNWINDING = (
    "capture.threads.native_sources",
    "capture.dying_message",
    "capture.environment.process_facts",
    "capture.environment.mismatches",
    "capture.foreign_bindings",
    "analysis.wording",
    "analysis.signature",
    "analysis.conclude",
    "render.text",
    "render.printing",
    "share.redact.secret_values",
    "share.redact.private_values",
    "launch.reporting.known_crashes",
)


class Reporter:
    """For one run. `stream` is where the notices will be printed."""

    reads_every_crash = False
    """Even one that is known, and would only be counted."""

    def __init__(self, setup: ReportSetup, output: JobOutput, stream: TextIO | None) -> None:
        self._setup, self.output, self._stream = setup, output, stream
        self.options, self.gdb, self.debug = setup.options, setup.gdb, setup.debug
        self.first_pid, self.is_for_trial = 0, setup.take is not None
        self.silent_for: float | None = None
        """The limit of `--stall`, while the reports on a stall are made."""
        self.request: tuple[ReportOptions, Callable[[bytes], None]] | None = None
        """While snapshots are made for `segdbg attach`: its options, and where they go instead of being saved."""

    @contextmanager
    def session(self, tid: int | None = None) -> Iterator["Session | GdbError"]:
        """`tid` is a thread of the live process that it is for."""
        from segdbg.capture.gdb.head_start import loading_commands
        from segdbg.capture.gdb.index_cache import seal_new_indexes
        from segdbg.capture.gdb.invocation import start_mi

        try:
            if isinstance(self.gdb, GdbError):
                raise self.gdb
            process = start_mi(self.gdb, first=loading_commands(tid) if tid else ())
        except GdbError as error:
            debug_log.note_failure("starting gdb")
            yield error
            return
        from segdbg.capture.gdb.session import Session

        with closing(Session(process)) as session:
            session.chores += (partial(import_module, f"segdbg.{name}") for name in _NEEDED_AFTER_UNWINDING)
            yield session
        if tid:
            seal_new_indexes()

    def prepare(self) -> None:
        """Import all that a capture needs, so that each of many workers need not."""
        for name in ("capture.collect", "capture.live_target", "storage.loading", *_NEEDED_AFTER_UNWINDING):
            import_module(f"segdbg.{name}")

    def report_held(
        self,
        stop: Stop,
        memory: ProcessMemory,
        window: Window | None = None,
        *,
        attached: "Session | None" = None,
        wait_for_turn: Callable[[bool], None] | None = None,
    ) -> Notice | None:
        """`wait_for_turn` is called before gdb is started, and is told whether the process may die meanwhile."""
        tail, capture = self.output.tail(stop.live_tid, window), None
        if wait_for_turn:
            capture = self._capture(stop, memory, tail)
            wait_for_turn(capture.copy_everything())
        with self._setup.ledger.locked():
            may_be_known = stop.fatal and not stop.is_echo and self._setup.known_crashes.get()
        if may_be_known and not self.reads_every_crash:
            from segdbg.launch.reporting.known_crashes import counted_if_known

            capture = capture or self._capture(stop, memory, tail)
            with debug_log.sparing("looking for a known crash"):
                if notice := counted_if_known(capture, self._setup):
                    return notice
        with nullcontext(attached) if attached else self.session(stop.live_tid) as session:
            capture = capture or self._capture(stop, memory, tail)
            notice = self.report(capture, session, is_attached=attached is not None)
            if notice and notice.folder and not notice.only_counted and self.options.save_core:
                notice = _core(capture, memory, notice.folder).moved_beside(notice)
            if notice and self.debug and not notice.only_counted and isinstance(self.gdb, str):
                from segdbg.launch.reporting.debug_prompt import open_prompt

                print(f"\n{notice.in_full}", file=sys.stderr, flush=True)
                open_prompt(self.gdb, capture)
                return notice._replace(text="", closing="")
            return notice

    def report_running(
        self, pids: list[int], reason: Reason, skipped: Callable[[int, SegdbgError], None]
    ) -> Iterator[Notice]:
        """On processes that are not being traced. Each is stopped only while its stacks are copied.

        All are copied before gdb works on any, so that the reports show nearly one moment.
        """
        for first in range(0, len(pids), _COPIED_TOGETHER):
            with ExitStack() as cleanup:
                early = [cleanup.enter_context(self.session())]  # it starts up meanwhile
                self.prepare()  # before the pauses, not in one
                finishers = []
                for pid in pids[first : first + _COPIED_TOGETHER]:
                    try:
                        finishers.append(self._copy_running(pid, reason, early, cleanup))
                    except SegdbgError as error:  # it has exited, or is not ours to trace
                        skipped(pid, error)
                yield from filter(None, (finish() for finish in finishers))

    def _copy_running(
        self, pid: int, reason: Reason, sessions: list["Session | GdbError"], cleanup: ExitStack
    ) -> Callable[[], Notice | None]:
        """Returns what makes the report. That uses up one of `sessions`, if there is any."""
        from segdbg.launch.watch.pause import paused

        def finish() -> Notice | None:
            with nullcontext(sessions.pop()) if sessions else self.session() as session:
                notice = self.report(capture, session)
            return core.moved_beside(notice) if core else notice

        tail = self.output.tail(pid)
        with paused(pid, reason) as stop:
            memory = cleanup.enter_context(closing(ProcessMemory(stop.live_tid)))
            capture = self._capture(stop, memory, tail)
            core = _core(capture, memory, self._setup.out_name) if self.options.save_core and not self.request else None
            if capture.copy_stacks():
                return finish
            notice = finish()
            return lambda: notice

    def report_death(self, death: Death, environ: dict[str, str]) -> Notice:
        from segdbg.capture.dead_process import facts_of_death

        tail = self.output.tail(None)
        facts = facts_of_death(death, environ, tail)
        if facts.kind == "crash":
            from segdbg.logs.printed_stacks import with_printed_stacks

            with debug_log.sparing("reading the job's output"):
                facts = with_printed_stacks(facts, tail.recent)
        return self.save(self._concluded(facts, environ, os.getuid()))

    def report_killed(
        self,
        stop: Stop,
        memory: ProcessMemory,
        death: Death,
        environ: dict[str, str],
        wait_for_turn: Callable[[bool], None],
    ) -> Notice:
        """On a process that has stopped on its way out. It may be let go, or lose its memory, before it is copied."""
        from segdbg.native.memory import read_available

        capture = self.capture_of(stop, memory)
        capture.copy_everything()
        was_in_time = any(read_available(memory, context.sp, 1) for context in stop.contexts.values())
        wait_for_turn(True)
        from segdbg.capture.dead_process import with_kill

        with self.session() if was_in_time else nullcontext() as session:
            facts = capture.facts(session) if session else None
        if facts is None:
            return self.report_death(death, environ)
        return self.save(self._concluded(with_kill(facts, death), capture.target.environ, capture.target.uid))

    def capture_of(self, stop: Stop, memory: ProcessMemory) -> "Capture":
        return self._capture(stop, memory, self.output.tail(stop.live_tid))

    def report_on_stuck(self, capture: "Capture", ending: "Ending") -> "Report":
        """From a copy of a worker that may have gone since. It is not saved yet."""
        from msgspec.structs import replace

        with self.session() as session:
            facts = capture.facts(session)
        assert facts  # only a handled fault can turn out to be nothing
        process = replace(facts.process, worker_signal=ending.signal, supervisor=ending.supervisor)
        facts = replace(facts, kind=Reason.TIMED_OUT.value, process=process)
        return self._concluded(facts, capture.target.environ, capture.target.uid)

    def compare(self, notices: list[Notice], pause: Callable[[float], object] | None = None) -> list[Notice]:
        from segdbg.launch.reporting.job_verdict import compared
        from segdbg.render.printing import wants_colour

        try:
            return compared(notices, self.options, pause, colour=wants_colour(self._stream))
        except Exception:  # each process has its report in any case
            debug_log.note_failure("comparing the processes")
            return notices

    def report(self, capture: "Capture", session: "Session | GdbError", *, is_attached: bool = False) -> Notice | None:
        facts = capture.facts(session, is_attached=is_attached, read_misuse=_read_misuse)
        if facts is None:
            return None
        report = self._concluded(facts, capture.target.environ, capture.target.uid)
        if self.request and report.kind == Reason.SNAPSHOT.value:
            import msgspec

            self.request[1](msgspec.json.encode(report))
            return None
        notice = self.save(report)
        with debug_log.sparing("remembering the crash"):
            from segdbg.launch.reporting.known_crashes import remember

            remember(capture, report, notice, self._setup)
        return notice

    def save(self, report: "Report") -> Notice:
        from segdbg.launch.reporting.saved_report import save_and_describe
        from segdbg.render.printing import wants_colour

        with debug_log.step("saving the report"):
            return save_and_describe(report, self._setup, colour=wants_colour(self._stream))

    def _capture(self, stop: Stop, memory: ProcessMemory, tail: Tail) -> "Capture":
        from segdbg.capture.collect import Capture
        from segdbg.capture.live_target import live_target

        options = self.request[0] if self.request and stop.reason is Reason.SNAPSHOT else self.options
        return Capture(live_target(stop, memory, self.first_pid), options, tail)

    def _concluded(self, facts: "Facts", environ: dict[str, str], uid: int | None) -> "Report":
        from msgspec.structs import replace

        from segdbg.launch.reporting.saved_report import conclude, with_run

        if facts.kind == Reason.TIMED_OUT.value and not facts.process.worker_signal:
            facts = replace(facts, process=replace(facts.process, silent_for=self.silent_for))
        with debug_log.step("the analysis"):
            return conclude(with_run(facts, self._setup), environ, uid)


def _core(capture: "Capture", memory: ProcessMemory, folder: str) -> "SavedCore":
    from pathlib import Path

    from segdbg.launch.reporting.saved_core import SavedCore

    return SavedCore(capture.target, memory, Path(folder))


def _read_misuse(text: str) -> "MemoryMisuse | None":
    from segdbg.logs.crash_memory import memory_error_in

    return memory_error_in(text)

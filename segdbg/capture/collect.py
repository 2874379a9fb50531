"""A target becomes facts. A step that fails becomes a gap, so that there is always a report.

The later steps import their modules late, so that those imports can happen while gdb is starting.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.analysis.location import python_thread
from segdbg.capture.after_death import CodeFromFiles, files_outlive_it
from segdbg.capture.first_fault import original_fault
from segdbg.capture.gdb.unwinder import FrameKind, StackEnd, Unwinder
from segdbg.capture.guard.guard_records import Records
from segdbg.capture.lost_references import dead_object
from segdbg.capture.sanitizer_history import ReadMisuse, placed_in_process
from segdbg.capture.sanitizer_text import report_under_way
from segdbg.capture.signal_facts import describe_signal
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.python_waits import PythonWaits
from segdbg.capture.threads.thread_facts import Threads
from segdbg.errors import GdbError, SegdbgError, UnreadableMemory
from segdbg.frames.collective_calls import collective_of
from segdbg.frames.functions import plain_name
from segdbg.frames.stacks import native_frames
from segdbg.linux.signals import signal_name
from segdbg.model.environment import Environment
from segdbg.model.facts import NO_NATIVE_STACK, Facts, Gap, Mapping, MemoryMisuse, Signal
from segdbg.model.options import ReportOptions
from segdbg.model.stop import FatalSignal, Fault, Reason, Tail
from segdbg.native.memory import SMALLEST_PAGE, CachedMemory, read_available

if TYPE_CHECKING:
    from segdbg.capture.environment.packages.installation import Installation
    from segdbg.capture.gdb.session import Session
    from segdbg.native.debug_info.debug_files import DebugFiles

_LONGEST_FETCH = 60  # seconds; a capture as a whole is killed after 180


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="microseconds")


class Capture:
    def __init__(self, target: Target, options: ReportOptions, tail: Tail) -> None:
        self.target, self._options, self.tail = target, options, tail
        self._search_path: list[str] = []
        self._installation: Installation | None = None
        self._was_let_go = False
        self.debug_files: DebugFiles | None = None

    def copy_stacks(self) -> bool:
        """For a snapshot. Returns whether the process may now run on."""
        with self._step("the stacks"):
            if not self.python.needs_py_bt:
                self._threads.copy_stacks()
                _ = self._python_waits
                self._was_let_go = True
                return True
        return False

    def copy_everything(self) -> bool:
        """Returns whether the process may now die or run on, because all that the report needs has been read."""
        target, stop = self.target, self.target.stop
        if stop.reason in (Reason.KILLED, Reason.SIGNALLED):
            self.copy_stacks()
            self._read_what_dies_with_it()
            return True
        if not stop.reason.is_crash:
            return not self._options.save_core and self.copy_stacks()
        from segdbg.capture.dying_message import copy_words

        options = self._options
        if options.with_locals or options.save_core:  # these read memory that cannot be told beforehand
            return False
        if stop.fatal is None or self._guard or not files_outlive_it(target) or not self.copy_stacks():
            return False
        for fault in (stop.fatal, *stop.suspects):
            copy_words(fault, target)
            self._sanitizer_report(fault)
            for pointer in fault.context.registers.values():  # what the faulting instruction may have read
                read_available(target.memory, pointer, SMALLEST_PAGE)
        _ = self._dead_object
        self._read_what_dies_with_it()
        return True

    def _read_what_dies_with_it(self) -> None:
        _ = self._from_proc
        self.target.memory = CachedMemory(CodeFromFiles(self.target), self.target.cpu.address_mask)

    def facts(
        self, session: "Session | GdbError", *, is_attached: bool = False, read_misuse: ReadMisuse | None = None
    ) -> Facts | None:
        """None if the stop turns out to be no new crash.

        `session` may be the error that kept gdb from starting. `is_attached` says that gdb launched the process.
        """
        target, stop = self.target, self.target.stop
        is_crash = stop.reason.is_crash
        facts = Facts(
            kind="crash" if is_crash else stop.reason.value, time=timestamp(stop.time), process=target.process
        )
        fault, has_signal = stop.fault, stop.reason is not Reason.SANITIZER_EXITED
        with ExitStack() as cleanup:
            self._unwinder = Unwinder(session, target, cleanup, is_attached=is_attached)
            with self._step("which fault came first"):
                fault = self._original_fault()
            if is_crash and fault is None:
                return None
            if not isinstance(session, GdbError):
                session.chores += (lambda: self._python_waits, lambda: self._from_proc, self._read_packages_ahead)
                cleanup.callback(session.chores.clear if is_attached else session.end)
            if fault and has_signal:
                facts = replace(facts, signal=Signal(name=signal_name(fault.number)))
            with self._step("the stacks"):
                facts = self._with_stacks(facts, fault)
            if stop.is_echo and fault and fault.was_sent and _only_raised(facts):
                return None
            if fault and has_signal:
                with self._step("the signal's details"):
                    facts = replace(facts, signal=describe_signal(fault, target, self._unwinder))
            facts = replace(facts, memory_error=self._dead_object)
            with self._step("the guard's records"):
                if self._guard:
                    from segdbg.capture.guard.history import with_history

                    facts = with_history(facts, self._guard, target, self._threads, self._unwinder, self.python, fault)
            sanitizer_said = self._sanitizer_report(fault) if fault else None
            with self._step("the sanitizer's report"):
                if sanitizer_said and read_misuse and (error := read_misuse(sanitizer_said)):
                    facts = replace(facts, memory_error=placed_in_process(error, target, self._unwinder))
        with self._step("whether the ranks go on"):
            facts = self._with_movement(facts)
        with self._step("the debug files"):
            facts = self._with_debug_files(facts)
        if self._options.with_locals and not self._unwinder.failure:
            with self._step("native variables"):
                from segdbg.capture.gdb.native_values import with_values

                facts = with_values(facts, fault, target, self.debug_files, self._options.gdb)
        with self._step("native source lines"):
            from segdbg.capture.threads.native_sources import NativeSources

            facts = NativeSources(target, self._unwinder.source_paths(), self.debug_files).fill(facts)
        facts = replace(facts, output_tail=self.tail.lines)
        with self._step("the dying words"):
            from segdbg.capture.dying_message import dying_message
            from segdbg.frames import dying_words

            if sanitizer_said:
                facts = replace(facts, message=dying_words.find(sanitizer_said.splitlines()))
            elif fault and facts.crashed_thread:
                facts = replace(facts, message=dying_message(fault, facts.crashed_thread.frames, self.tail, target))
        return self._with_environment(facts)

    @cached_property
    def python(self) -> Python:
        return Python(self.target, self._options.python_frames, with_locals=self._options.with_locals)

    @cached_property
    def _threads(self) -> Threads:
        return Threads(self.target, self.python)

    @cached_property
    def _python_waits(self) -> PythonWaits | None:
        with self._step("Python's tasks and locks"):
            if self.python.state:
                waits = self._threads.waits
                return PythonWaits(self.target, self.python, waits, with_locals=self._options.with_locals)
        return None

    @cached_property
    def _dead_object(self) -> MemoryMisuse | None:
        stop = self.target.stop
        # A handler such as faulthandler's raises the signal again, with other registers.
        fault = stop.suspects[-1] if stop.suspects else stop.fatal
        with debug_log.sparing("the search for a dead object"):
            if fault and stop.reason.is_crash:
                return dead_object(self.target, self.python, fault)
        return None

    @cached_property
    def _guard(self) -> Records | None:
        with self._step("the guard's records"):
            return Records.of(self.target)
        return None

    @cached_property
    def _from_proc(self) -> tuple[list[Mapping], Environment]:
        """The memory map and the machine, which can be read only while the process lives."""
        from segdbg.capture.environment import process_facts

        target = self.target
        mappings, machine = [], Environment()
        with self._step("the process's current variables"):
            target.environ |= process_facts.current_environ(target)
        with self._step("the memory map"):
            mappings = process_facts.describe_mappings(target)
        with self._step("the machine"):
            machine = process_facts.machine_of(target)
        return mappings, machine

    def _read_packages_ahead(self) -> None:
        """Only with `sys.path`. Without it, the folders to search are inferred from the stacks."""
        from segdbg.capture.environment import process_facts

        with debug_log.sparing("reading the packages ahead"):
            if self._search_path:
                self._installation = process_facts.installation_of(self.target, [], self._search_path)
                self._installation.describe(process_facts.bare_modules(self.target), set())
                if self.target.is_live:
                    self._installation.packages()

    def _sanitizer_report(self, fault: Fault) -> str | None:
        target, pid = self.target, self.target.stop.pid
        with self._step("the sanitizer's report"):
            if fault.number == FatalSignal.SIGABRT and read_available(target.memory, target.cpu.sanitizer_shadow, 1):
                return report_under_way(target.memory, fault.context, target.own_ids.get(pid, pid))
        return None

    def _original_fault(self) -> Fault | None:
        stop = self.target.stop
        if stop.fatal and not self.target.is_live:
            stop = stop._replace(suspects=tuple(self._faults_in_signal_frames(stop.fatal)))
        return original_fault(stop, self._interrupted_positions)

    def _faults_in_signal_frames(self, fatal: Fault) -> Iterator[Fault]:
        """Oldest first. A core records only the last signal, but the kernel saved the earlier ones on the stack."""
        target = self.target
        for frame in reversed(self._unwinder.stack(fatal.tid).frames):
            with suppress(UnreadableMemory):
                if frame.kind is FrameKind.SIGNAL and (
                    fault := target.cpu.fault_in_signal_frame(
                        target.memory, frame.sp, fatal, target.stop.pid, target.region_at
                    )
                ):
                    yield fault

    def _interrupted_positions(self, tid: int) -> set[tuple[int, int]] | None:
        stack = self._unwinder.stack(tid)
        positions = {
            (frame.sp, frame.pc) for handler, frame in pairwise(stack.frames) if handler.kind is FrameKind.SIGNAL
        }
        # gdb can always unwind a handler's own frames. So if the stack breaks before any signal frame, a process that
        # is not dying is taken to be in no handler.
        is_in_doubt = stack.end is StackEnd.NO_GDB or (
            stack.end is not StackEnd.OUTERMOST and self.target.stop.fatal is not None
        )
        return None if is_in_doubt and not positions else positions

    def _with_stacks(self, facts: Facts, fault: Fault | None) -> Facts:
        python, threads = self.python, self._threads
        self._search_path = python.state.sys_path if python.state else []
        described = threads.describe(self._unwinder, fault)
        interpreter = python.interpreter()
        if interpreter and (waits := self._python_waits):
            described = [waits.added_to(thread) for thread in described]
            interpreter = replace(interpreter, lost_threads=waits.lost_threads)
            facts = replace(facts, tasks=waits.tasks, process=replace(facts.process, earlier_tests=waits.earlier_tests))
        facts = replace(
            facts,
            process=replace(facts.process, python_version=python.version),
            interpreter=interpreter,
            threads=described,
            python_frames_from=threads.python_frames_from.get(fault.tid if fault else self.target.stop.pid),
        )
        caller = python_thread(facts)
        return (
            replace(facts, call=python.threads[caller.tid].call) if caller and caller.tid in python.threads else facts
        )

    def _with_movement(self, facts: Facts) -> Facts:
        """The ranks of a healthy job can be caught in different collectives too, but do not stay there."""
        memory, waits = self.target.memory, self._python_waits
        if not (waits and self._was_let_go and facts.is_of_live_process and isinstance(memory, CachedMemory)):
            return facts
        threads = [
            replace(thread, moving=waits.is_moving(thread, memory.source)) if collective_of(thread, facts) else thread
            for thread in facts.threads
        ]
        return replace(facts, threads=threads)

    def _with_debug_files(self, facts: Facts) -> Facts:
        options = self._options
        if not (options.symbols or options.debuginfod):
            return facts
        from segdbg.capture.environment.process_facts import bare_modules
        from segdbg.native.debug_info.debug_files import DebugFiles

        facts = replace(facts, modules=bare_modules(self.target))
        seconds = _LONGEST_FETCH if self.target.is_live else None
        try:
            self.debug_files = DebugFiles(facts, options.symbols, debuginfod=options.debuginfod, seconds=seconds)
        except SegdbgError as error:  # the job has removed the folder
            return replace(facts, gaps=[Gap(what="--symbols", why=error.cause, remedy=error.remedy)])
        return self.debug_files.named(facts)

    def _with_environment(self, facts: Facts) -> Facts:
        from segdbg.capture.environment import process_facts
        from segdbg.capture.environment.mismatches import mismatches
        from segdbg.capture.foreign_bindings import foreign_bindings

        target = self.target
        mappings, machine = self._from_proc
        on_stack = {frame.module for frame in facts.all_frames if frame.module}
        facts = replace(facts, modules=process_facts.bare_modules(target), mappings=mappings, environment=machine)
        with self._step("the packages and the environment"):
            facts = replace(facts, process=process_facts.placed_in_job(facts.process, target.environ))
            installation = self._installation or process_facts.installation_of(
                target, facts.all_frames, self._search_path
            )
            facts = replace(facts, modules=process_facts.describe_modules(target, installation, on_stack))
            environment = process_facts.describe_environment(target, machine, installation, facts.modules)
            facts = replace(facts, environment=environment)
            facts = replace(facts, mismatches=mismatches(facts, target, installation))
        with self._step("the symbols' bindings"):
            facts = replace(facts, bindings=foreign_bindings(facts, target))
        gaps = target.libraries.gaps(on_stack) + target.gaps + facts.gaps
        if failure := self._unwinder.failure:
            gaps.insert(0, Gap(what=NO_NATIVE_STACK, why=failure.cause, remedy=failure.remedy))
        facts = replace(facts, gaps=list({gap.what: gap for gap in gaps}.values()))
        for gap in facts.gaps:
            debug_log.note(f"gap in {gap.what}: {gap.why}")
        return facts

    @contextmanager
    def _step(self, what: str) -> Iterator[None]:
        try:
            with debug_log.step(what):
                yield
        except Exception as error:
            debug_log.note_failure(what)
            why = f"segdbg failed with {type(error).__name__}: {error}"
            self.target.gaps.append(Gap(what=what, why=why, remedy="Please report this as a bug in segdbg."))


def _only_raised(facts: Facts) -> bool:
    """Whether the stack shows that the signal did not come from abort()."""
    frames = native_frames(facts.crashed_thread)
    return len(frames) > 1 and not any(plain_name(frame.function) == "abort" for frame in frames)

"""A target becomes facts. A step that fails becomes a gap, so that there is always a report.

The later steps import their modules late, so that those imports can happen while gdb is starting.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from itertools import pairwise

from msgspec.structs import replace

from segdbg import debug_log
from segdbg.capture.first_fault import original_fault
from segdbg.capture.gdb.session import Session
from segdbg.capture.gdb.unwinder import FrameKind, StackEnd, Unwinder
from segdbg.capture.signal_facts import describe_signal
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.thread_facts import Threads
from segdbg.errors import GdbError, UnreadableMemory
from segdbg.linux.signals import signal_name
from segdbg.model.facts import Facts, Gap, Signal
from segdbg.model.options import ReportOptions
from segdbg.model.stop import Fault, Tail


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="microseconds")


class Capture:
    """`session` may be the error that kept gdb from starting. `is_attached` says that gdb launched the process."""

    def __init__(self, target: Target, session: Session | GdbError, options: ReportOptions, is_attached: bool) -> None:
        self._target, self._options = target, options
        self._cleanup = ExitStack()
        self._unwinder = Unwinder(session, target, self._cleanup, is_attached=is_attached)
        self._search_path: list[str] = []

    def facts(self, read_tail: Callable[[], Tail], let_go: Callable[[], None] | None = None) -> Facts | None:
        """None if every handler turns out to have recovered from its fault.

        `let_go` is called as soon as the process need not be held any longer.
        """
        target, stop = self._target, self._target.stop
        is_crash = stop.reason.is_crash
        facts = Facts(
            kind="crash" if is_crash else stop.reason.value, time=timestamp(stop.time), process=target.process
        )
        fault = stop.fault
        with self._cleanup:
            with self._step("which fault came first"):
                fault = self._original_fault()
            if is_crash and fault is None:
                return None
            if fault:
                facts = replace(facts, signal=Signal(name=signal_name(fault.number)))
            with self._step("the stacks"):
                facts = self._with_stacks(facts, fault, let_go)
            if fault:
                with self._step("the signal's details"):
                    facts = replace(facts, signal=describe_signal(fault, target, self._unwinder))
        with self._step("the job's output"):
            from segdbg.capture.dying_message import dying_message

            tail = read_tail()
            facts = replace(facts, output_tail=tail.lines)
            if fault and facts.crashed_thread:
                facts = replace(facts, message=dying_message(fault, facts.crashed_thread.frames, tail, target))
        return self._with_environment(facts)

    def _original_fault(self) -> Fault | None:
        stop = self._target.stop
        if stop.fatal and not self._target.is_live:
            stop = stop._replace(suspects=tuple(self._faults_in_signal_frames(stop.fatal)))
        return original_fault(stop, self._interrupted_positions)

    def _faults_in_signal_frames(self, fatal: Fault) -> Iterator[Fault]:
        """Oldest first. A core records only the last signal, but the kernel saved the earlier ones on the stack."""
        target = self._target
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
            stack.end is not StackEnd.OUTERMOST and self._target.stop.fatal is not None
        )
        return None if is_in_doubt and not positions else positions

    def _with_stacks(self, facts: Facts, fault: Fault | None, let_go: Callable[[], None] | None) -> Facts:
        python = Python(self._target, self._options.python_frames, with_locals=self._options.with_locals)
        self._search_path = python.state.sys_path if python.state else []
        threads = Threads(self._target, python, self._unwinder)
        if let_go and not python.needs_py_bt:
            threads.copy_stacks()
            let_go()
        described = threads.describe(fault)
        return replace(
            facts,
            process=replace(facts.process, python_version=python.version),
            interpreter=python.interpreter(),
            threads=described,
            python_frames_from=threads.python_frames_from.get(fault.tid if fault else self._target.stop.pid),
        )

    def _with_environment(self, facts: Facts) -> Facts:
        from segdbg.capture.environment import process_facts

        target = self._target
        with self._step("the process's current variables"):
            target.environ |= process_facts.current_environ(target)
        on_stack = {frame.module for thread in facts.threads for frame in thread.frames if frame.module}
        facts = replace(facts, modules=process_facts.bare_modules(target))
        with self._step("the memory map"):
            facts = replace(facts, mappings=process_facts.describe_mappings(target, facts.signal))
        with self._step("the packages and the environment"):
            facts = replace(facts, process=process_facts.placed_in_job(facts.process, target.environ))
            installation = process_facts.installation_of(target, facts.threads, self._search_path)
            facts = replace(facts, modules=process_facts.describe_modules(target, installation, on_stack))
            facts = replace(facts, environment=process_facts.describe_environment(target, installation, facts.modules))
        gaps = target.libraries.gaps(on_stack) + target.gaps
        if failure := self._unwinder.failure:
            gaps.insert(0, Gap(what="native frames", why=failure.cause, remedy=failure.remedy))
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
            self._target.gaps.append(Gap(what=what, why=why, remedy="Please report this as a bug in segdbg."))

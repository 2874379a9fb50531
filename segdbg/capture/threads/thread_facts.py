"""Each thread's facts: its merged stack, its GIL state, its wait and its stack's bounds."""

from msgspec.structs import replace

from segdbg.capture.cpython.stack.frame_groups import FrameGroup
from segdbg.capture.gdb.unwinder import RawFrame, RawStack, StackEnd, Unwinder
from segdbg.capture.target import Target
from segdbg.capture.threads.blocking_calls import wait_of
from segdbg.capture.threads.native_frames import believable_frames, gap, recorded_frames
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.source_lines import Sources
from segdbg.capture.threads.stack_bounds import stack_region
from segdbg.model.facts import Frame, Thread, Wait
from segdbg.model.stop import Fault
from segdbg.native.memory import SMALLEST_PAGE, page_start, read_available

_STACK_COPIED = 2 << 20  # bytes of each thread's stack
_CRASHED_STACK_COPIED = 16 << 20
_NOT_STOPPED = "no native frames: the thread had exited, or could not be stopped"


class Threads:
    def __init__(self, target: Target, python: Python) -> None:
        self._target, self._python = target, python
        self._sources = Sources(target)
        self.waits = {tid: wait_of(context, target, python) for tid, context in target.stop.contexts.items()}
        self._copied: dict[int, list[range]] | None = None
        self.python_frames_from: dict[int, str | None] = {}

    def copy_stacks(self) -> None:
        """After this the process may run on: gdb is served the copies, and code does not change."""
        target, stop = self._target, self._target.stop
        self._copied = {tid: [] for tid in stop.contexts}
        # A handler may run on another stack than the fault that it handles.
        for tid, context in [*stop.contexts.items(), *((fault.tid, fault.context) for fault in stop.suspects)]:
            region = target.region_at(context.sp)
            if region is None or "w" not in region.permissions:  # it has overflowed
                region = stack_region(tid, context, target)
            start = max(context.sp - target.cpu.red_zone, region.start if region else 0)
            most = _CRASHED_STACK_COPIED if stop.fatal and tid == stop.live_tid else _STACK_COPIED
            end = min(region.end if region else context.sp, start + most)
            for page in range(page_start(start, SMALLEST_PAGE), end, SMALLEST_PAGE):
                read_available(target.memory, page, SMALLEST_PAGE)
            self._copied.setdefault(tid, []).append(range(context.sp, end + 1))

    def describe(self, unwinder: Unwinder, fault: Fault | None) -> list[Thread]:
        """The crashed thread comes first, and is unwound first, in case gdb does not last."""
        target = self._target
        self._unwinder = unwinder
        first = fault.tid if fault else target.stop.pid
        tids = sorted({*target.stop.contexts, *target.thread_names}, key=lambda tid: (tid != first, tid))
        self._unwinder.unwind(tids[:1])
        self._unwinder.unwind(tids)
        self._unwinder.name_trimmed_frames()
        described = [self._thread(tid, fault if fault and fault.tid == tid else None) for tid in tids]
        for stray in self._python.strays:
            if frames := [frame for group in stray.groups for frame in group.frames]:
                described.append(Thread(frames=[gap(_NOT_STOPPED), *self._sources.fill(frames)]))
        return described

    def past_frames(self, unwinder: Unwinder, addresses: list[int], groups: list[FrameGroup]) -> list[Frame]:
        """A stack that the guard recorded, from its return addresses and its Python frames."""
        native = recorded_frames(unwinder.calls_at(addresses), self._target)
        return self._sources.fill(self._python.merged_by_count(native, groups))

    def _thread(self, tid: int, fault: Fault | None) -> Thread:
        target, python = self._target, self._python
        context = fault.context if fault else target.stop.contexts.get(tid)
        native = self._native_frames(tid, fault) if context else [gap(_NOT_STOPPED)]
        frames, self.python_frames_from[tid] = python.merged(tid, native, None if self._copied else self._unwinder)
        wait = None if fault else self.waits.get(tid)
        stack = context and stack_region(tid, context, target)
        return Thread(
            tid=tid,
            name=target.thread_names.get(tid),
            crashed=fault is not None,
            gil=self._gil(tid, wait),
            frames=self._sources.fill(frames),
            wait=wait,
            stack_start=hex(stack.start) if stack else None,
            stack_end=hex(stack.end) if stack else None,
        )

    def _native_frames(self, tid: int, fault: Fault | None) -> list[Frame]:
        stack = self._unwinder.stack(tid)
        if fault:
            stack = _from_fault(stack, fault)
        if self._copied:
            was_copied = [any(frame.sp in part for part in self._copied[tid]) for frame in stack.frames]
            kept = None if all(was_copied) else was_copied.index(False)
            stack = stack if kept is None else replace(stack, frames=stack.frames[:kept], end=StackEnd.NOT_COPIED)
        return believable_frames(stack, self._target)

    def _gil(self, tid: int, wait: Wait | None) -> str | None:
        state, thread = self._python.state, self._python.threads.get(tid)
        if wait and wait.on == "gil":
            return "waiting"
        if state is None or thread is None or not state.has_gil:
            return None
        return "held" if thread.holds_gil else "released"


def _from_fault(stack: RawStack, fault: Fault) -> RawStack:
    """The stack from the faulting frame outwards, without the signal handlers that ran after the fault."""
    for position, frame in enumerate(stack.frames):
        if (frame.sp, frame.pc) == fault.context.position:
            return replace(stack, frames=stack.frames[position:])
    return RawStack(stack.tid, StackEnd.NO_GDB, [RawFrame(fault.context.pc, fault.context.sp)])

"""Stop a process that segdbg is not following, for a moment, and leave it as it was."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segdbg.errors import TracingRefused
from segdbg.launch.watch.cut_calls import CutCalls, context_if_in_transfer
from segdbg.launch.watch.hold import STOP_PATIENCE
from segdbg.launch.watch.seize import check_tracing, has_gone, new_threads, seize_thread
from segdbg.linux import proc, ptrace, seizing
from segdbg.model.stop import Context, Reason, Stop
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import ERESTARTSYS, SystemCall


@contextmanager
def paused(pid: int, reason: Reason) -> Iterator[Stop]:
    """Stops are only peeked at, never collected. So if segdbg dies, the process runs on and loses no signal.

    A thread that is blocked in a long write is read where it waits, since segdbg could not stay to finish that call.
    A thread that would not stop cannot be detached, and is let go when segdbg exits.
    Where tracing does not work at all, every thread is read where it waits.
    """
    if not _can_trace():
        yield _seen_from_outside(pid, reason)
        return
    calls, deadline = CutCalls(sees_every_signal=False), time.monotonic() + STOP_PATIENCE
    stopped: dict[int, int] = {}
    contexts: dict[int, Context] = {}
    try:
        for tids in new_threads(pid):
            asked = []
            for tid in tids:
                if context := context_if_in_transfer(tid):
                    contexts[tid] = context
                elif seize_thread(tid, seizing.MARK_SYSCALLS):
                    calls.before_waking(tid)
                    with suppress(ProcessLookupError):
                        ptrace.interrupt(tid)
                        asked.append(tid)
            stopped |= _await_stops(asked, deadline)
        for tid in stopped:
            with suppress(ProcessLookupError):
                contexts[tid] = ptrace.context(tid)
        if not contexts and not proc.has_running_thread(pid):
            raise has_gone(pid)
        yield Stop(pid, reason, time.time(), dict(sorted(contexts.items())))
    finally:
        for tid, status in stopped.items():
            request = ptrace.SYSCALL if calls.mend(tid, status) else ptrace.DETACH
            ptrace.resume(tid, ptrace.resume_for(status)._replace(request=request))
        calls.finish()


def _can_trace() -> bool:
    with suppress(TracingRefused):
        check_tracing()
        return True
    return False


def _seen_from_outside(pid: int, reason: Reason) -> Stop:
    cpu, contexts = cpus.of_kernel(), {}
    for tid in next(new_threads(pid), []):
        with suppress(OSError):
            if (blocked := proc.blocked_at(tid)) and (name := cpu.call_name(blocked.call)):
                call = SystemCall(name, blocked.arguments, -ERESTARTSYS)
                contexts[tid] = cpu.in_call(Context(blocked.pc, blocked.sp, {}), call)
    return Stop(pid, reason, time.time(), contexts)


def _await_stops(tids: list[int], deadline: float) -> dict[int, int]:
    stopped = {}
    for tid in tids:
        while not (event := ptrace.peek(tid)) and time.monotonic() < deadline and proc.is_running(tid):
            os.sched_yield()
        if event and event.si_code == os.CLD_TRAPPED:
            stopped[tid] = event.si_status
    return stopped

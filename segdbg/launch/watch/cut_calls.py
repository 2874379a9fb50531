"""Finishes the system calls that tracing cuts short.

A traced thread is woken by every signal, even one that it ignores such as a child's SIGCHLD, and by segdbg's own stops.
The kernel restarts most calls by itself. But a write that had begun returns a short count, and a few waits fail with
EINTR. Neither would have happened without segdbg, so the thread is sent back into the kernel to do the rest.
"""

import math
import os
import signal
import time
from collections import deque
from contextlib import closing, suppress
from functools import lru_cache

from segdbg.launch.watch.transfers import TRANSFERS, rest_of
from segdbg.linux import proc, ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import Context
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import EINTR, ERESTARTNOHAND, ERESTARTSYS, SystemCall
from segdbg.native.memory import WORD, read_available, read_words

_CPU = cpus.of_kernel()
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
# The calls that fail with EINTR where others restart, by signal(7). On a socket they do so only if it has a timeout.
# These have a timeout among their arguments: an int of milliseconds, or else a pointer to a timespec.
_MILLISECONDS_AT = {"epoll_wait": 3, "epoll_pwait": 3}
_TIMESPEC_AT = {"epoll_pwait2": 3, "rt_sigtimedwait": 2, "semtimedop": 3, "io_getevents": 4}
_WAITS = {*_MILLISECONDS_AT, *_TIMESPEC_AT, "semop", "io_uring_enter"}
_SOCKET_CALLS = {*TRANSFERS, "accept", "accept4", "connect", "recvmmsg", "sendmmsg"}
_CALL_NUMBERS = {number for name, number in _CPU.call_numbers.items() if name in _WAITS | _SOCKET_CALLS}
_IO_URING_HAS_TIMEOUT = 0x8  # IORING_ENTER_EXT_ARG, among the flags in the fourth argument
_FINISH_PATIENCE = 5.0
"""Seconds for which segdbg stays with an unfinished transfer when it has nothing else left to do."""
_ENDINGS_KEPT = 8
_LARGEST_SIGNAL_FRAME = 1 << 14


class _Transfer:
    """A call that was cut short, while the thread makes another one for the rest."""

    # It is no dataclass, because importing those would slow the start of every job.
    def __init__(self, pc: int, call: SystemCall) -> None:
        self.pc, self.call, self.has_entered = pc, call, False


class CutCalls:
    """Call `restore` first at each stop of a thread, and `mend` last before it goes on."""

    def __init__(self, *, sees_every_signal: bool = True) -> None:
        self._sees_every_signal = sees_every_signal
        self._waited_in: dict[int, str | None] = {}
        """The call in which `before_waking` last found a thread."""
        self._transfers: dict[int, _Transfer] = {}
        self._restored: dict[int, SystemCall] = {}
        """The call that `restore` has given back to a thread at this stop."""
        self._ended: dict[int, deque[tuple[object, ...]]] = {}
        """Calls whose short result must stand, because their rest met an error or a signal's handler has run since.

        On aarch64, a thread that has just returned from the handler looks as if its call had been cut only now.
        """
        self._sleeps: dict[int, tuple[float, int]] = {}
        """For a thread in a wait with a timeout: when that began, and how often the thread had slept by then."""

    def before_waking(self, tid: int) -> None:
        """Call it before anything that may wake the thread. Afterwards, nothing tells how long it had waited."""
        with suppress(OSError, ValueError, IndexError):
            blocked = proc.blocked_at(tid)
            self._waited_in[tid] = name = _CPU.call_name(blocked.call) if blocked else None
            if name in (*_MILLISECONDS_AT, *_TIMESPEC_AT):
                count, asleep = proc.times_asleep(tid), proc.seconds_asleep(tid)
                # The clock is read last, so that a delay in between cannot make the wait end early.
                self._sleeps[tid] = time.monotonic() - asleep, count

    def restore(self, tid: int, status: int) -> None:
        """Give the thread back its own call, with the count so far, so that a signal's handler sees only that."""
        transfer = self._transfers.get(tid)
        if transfer is None:
            return
        if status == ptrace.SYSCALL_STOP and not transfer.has_entered:
            transfer.has_entered = True
            return
        del self._transfers[tid]
        with suppress(ProcessLookupError):
            context = ptrace.context(tid)
            rest = ptrace.system_call(tid, context) if transfer.has_entered else None
            call = transfer.call._replace(result=transfer.call.result + (max(rest.result, 0) if rest else 0))
            context = _CPU.in_call(context._replace(pc=transfer.pc), call)
            ptrace.set_context(tid, context)
            self._restored[tid] = call
            if rest and rest.result <= 0 and not rest.was_blocked:
                self._note_ended(tid, context, call)

    def mend(self, tid: int, status: int) -> bool:
        """Returns whether the thread must stop again at its system calls."""
        is_signal, restored = status < signal.NSIG, self._restored.pop(tid, None)
        if tid in self._transfers or not (is_signal or status in (ptrace.INTERRUPTED, ptrace.SYSCALL_STOP)):
            return tid in self._transfers
        with suppress(OSError):
            # Most signals come outside these calls, and a timer may send thousands a second, so that is checked first.
            if ptrace.likely_call_number(tid) in _CALL_NUMBERS:
                context = ptrace.context(tid)
                call = restored or ptrace.system_call(tid, context)
                if not (call and _may_be_cut(call)):
                    return False
                if status == ptrace.SYSCALL_STOP and (call.result < 0 or _CPU.is_entering_call(context)):
                    return False  # a wait that a signal has cut is mended at that signal's stop
                if is_signal and _is_noticed(tid, status):
                    self._note_ended(tid, context, call)
                elif not restored and self._may_follow_unseen_handler(tid, context, call):
                    return False
                elif _identity(context, call) not in self._ended.get(tid, ()) or self._was_just_woken(tid):
                    finish = self._go_on if call.result > 0 else self._restart
                    finish(tid, context, restored or ptrace.with_first_argument(tid, call))
        return tid in self._transfers

    def forget(self, tid: int) -> None:
        for by_thread in (self._transfers, self._restored, self._ended, self._sleeps, self._waited_in):
            by_thread.pop(tid, None)

    def finish(self) -> None:
        """See the transfers to their ends, and detach their threads. One that takes too long gets its short count."""
        deadline = time.monotonic() + _FINISH_PATIENCE
        while self._transfers:
            is_late = time.monotonic() > deadline
            for tid in list(self._transfers):
                event = ptrace.peek(tid)
                if event and event.si_code == os.CLD_TRAPPED:
                    self.restore(tid, event.si_status)
                    goes_on = tid in self._transfers or (not is_late and self.mend(tid, event.si_status))
                    request = ptrace.SYSCALL if goes_on else ptrace.DETACH
                    ptrace.resume(tid, ptrace.resume_for(event.si_status)._replace(request=request))
                elif event or not proc.is_running(tid):
                    self.forget(tid)
                elif is_late:
                    with suppress(OSError):
                        ptrace.interrupt(tid)
            time.sleep(0.001)

    def _note_ended(self, tid: int, context: Context, call: SystemCall) -> None:
        self._ended.setdefault(tid, deque(maxlen=_ENDINGS_KEPT)).append(_identity(context, call))

    def _may_follow_unseen_handler(self, tid: int, context: Context, call: SystemCall) -> bool:
        """On aarch64 the call's result is then real, and what /proc shows as its first argument is the handler's."""
        if self._sees_every_signal or _CPU.call_number_set is None or self._waited_in.get(tid) == call.name:
            return False
        if call.result < 0:
            return True
        # A long transfer is often running and not waiting, so it is left short only where a handler has left its frame.
        with closing(ProcessMemory(tid)) as memory:
            below = read_available(memory, context.sp - _LARGEST_SIGNAL_FRAME, _LARGEST_SIGNAL_FRAME)
        return _CPU.position_in_signal_frame(context) in below

    def _was_just_woken(self, tid: int) -> bool:
        """Whether it has not run since `before_waking` saw it wait. This stop is one more sleep."""
        return tid in self._sleeps and proc.times_asleep(tid) == self._sleeps[tid][1] + 1

    def _go_on(self, tid: int, context: Context, call: SystemCall) -> None:
        with closing(ProcessMemory(tid)) as memory:
            rest = rest_of(call, call.result, tid, memory)
        if rest:
            ptrace.set_context(tid, _CPU.before_call(context, rest))
            self._transfers[tid] = _Transfer(context.pc, call)

    def _restart(self, tid: int, context: Context, call: SystemCall) -> None:
        arguments = self._with_time_left(tid, context, call)
        if arguments is None:
            return
        if _CPU.call_number_set is None:
            # With this result the kernel restarts the call, or still gives EINTR if a handler is about to run.
            ptrace.set_context(tid, _CPU.in_call(context, SystemCall(call.name, arguments, -ERESTARTNOHAND)))
        elif not _is_handler_due(tid):  # the kernel has forgotten the call, so both steps are segdbg's
            ptrace.set_context(tid, _CPU.before_call(context, call._replace(arguments=arguments)))

    def _with_time_left(self, tid: int, context: Context, call: SystemCall) -> tuple[int, ...] | None:
        """None if that is unknown. Starting the timeout afresh would make timers late, which is worse than EINTR."""
        name, arguments = call.name or "", list(call.arguments)
        if name == "io_uring_enter" and arguments[3] & _IO_URING_HAS_TIMEOUT:
            return None
        if name in _MILLISECONDS_AT and (milliseconds := arguments[_MILLISECONDS_AT[name]] % 2**32) < 2**31:
            timeout = milliseconds / 1000
        elif name in _TIMESPEC_AT and arguments[_TIMESPEC_AT[name]]:
            with closing(ProcessMemory(tid)) as memory:
                timespec = read_words(memory, arguments[_TIMESPEC_AT[name]], 2)
            timeout = sum(part / scale for part, scale in zip(timespec, (1, 1e9), strict=False))
        else:
            return call.arguments
        # Only libc's wrappers are sure not to use the argument's register again.
        if not self._was_just_woken(tid) or not _is_in_c_library(tid, context.pc):
            return None
        left = max(self._sleeps.pop(tid)[0] + timeout - time.monotonic(), 0)
        if name in _MILLISECONDS_AT:
            arguments[_MILLISECONDS_AT[name]] = math.ceil(left * 1000)
        else:
            arguments[_TIMESPEC_AT[name]] = unused_stack = context.sp - _CPU.red_zone - 2 * WORD
            ptrace.write_word(tid, unused_stack, min(int(left), 2**62))
            ptrace.write_word(tid, unused_stack + WORD, int(left % 1 * 1e9))
        return tuple(arguments)


def context_if_in_transfer(tid: int) -> Context | None:
    """The few registers that /proc gives of a thread that is blocked in a transfer, and so must not be stopped."""
    with suppress(OSError), closing(ProcessMemory(tid)) as memory:
        if blocked := proc.blocked_at(tid):
            call = SystemCall(_CPU.call_name(blocked.call), blocked.arguments, -ERESTARTSYS)
            if rest_of(call, 0, tid, memory):
                return _CPU.in_call(Context(blocked.pc, blocked.sp, {}), call)
    return None


def _identity(context: Context, call: SystemCall) -> tuple[object, ...]:
    return context.position, call.name, call.arguments[1:], call.result


def _may_be_cut(call: SystemCall) -> bool:
    if call.result > 0:
        return call.name in TRANSFERS
    return call.result == -EINTR and (call.name in _WAITS or call.name in _SOCKET_CALLS)


def _is_noticed(tid: int, number: int) -> bool:
    """Whether the signal would have woken the thread without a tracer too."""
    state = proc.status(tid)
    is_ignored = number in _IGNORED_BY_DEFAULT or proc.has_signal(state, number, "SigIgn")
    return proc.has_signal(state, number, "SigCgt") or not is_ignored


def _is_handler_due(tid: int) -> bool:
    state = proc.status(tid)
    own, shared, blocked, caught = (int(state[mask], 16) for mask in ("SigPnd", "ShdPnd", "SigBlk", "SigCgt"))
    return bool((own | shared) & caught & ~blocked)


@lru_cache(maxsize=256)
def _is_in_c_library(tid: int, address: int) -> bool:
    from segdbg.frames.libraries import is_c_library  # few jobs come here, and it is slow to import

    return any(region.start <= address < region.end and is_c_library(region.path) for region in proc.regions(tid))

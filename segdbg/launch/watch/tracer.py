"""Follows a process tree, passes every signal on, and holds a process that is crashing."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress

from segdbg.launch.fatality import History, effect_of
from segdbg.launch.watch.fault_loops import Streak
from segdbg.launch.watch.hold import Hold
from segdbg.linux import proc, ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import FATAL_SIGNALS, Fault, Stop
from segdbg.native.arch import cpus

# Waking a tracer costs over 100 µs on some virtual machines, so it stays awake this long after each event.
_LINGER = 0.0003
# On a busy machine a yield gives away a whole time slice, while a sleeper is woken at once. So then it rests from
# lingering, for a multiple of the time that it lost.
_CROWDED_YIELD = 0.001
_CROWDED_REST = 30
_TURN = 0.01
_NEW_OR_INTERRUPTED = ptrace.EVENT_STOP << 8 | signal.SIGTRAP


class Tracer:
    """`on_stop` gets each held process, which stays held until `release`. `on_exit` gets every exit, unreaped."""

    def __init__(
        self, on_stop: Callable[[Stop], None], on_exit: Callable[[os.waitid_result], None], *, children: bool
    ) -> None:
        self.options = ptrace.FOLLOW_THREADS | ptrace.MARK_SYSCALLS | (ptrace.FOLLOW_CHILDREN if children else 0)
        self.job_control_stopped: dict[int, int] = {}
        """The signal that stopped each stopped thread."""
        self._on_stop, self._on_exit = on_stop, on_exit
        self._history = History()
        self._streaks: dict[int, Streak] = {}
        self._holds: dict[int, Hold] = {}
        self._settling: list[Hold] = []
        self._to_inspect: set[int] = set()
        self._dying: set[int] = set()
        self._lingers_from = 0.0

    @property
    def is_holding(self) -> bool:
        return bool(self._holds)

    @property
    def may_be_in_handler(self) -> bool:
        return self._history.is_timing

    def is_holding_crash(self, pid: int) -> bool:
        hold = self._holds.get(pid)
        return hold is not None and bool(hold.fatal or hold.suspects)

    def work(self) -> float:
        """Handle events for a moment. Returns how long the caller may sleep if no child has news."""
        now = time.monotonic()
        turn_ends, awake_until = now + _TURN, now
        while now < turn_ends:
            event = ptrace.peek()
            if event:
                self._handle(event)
                awake_until = time.monotonic() + _LINGER
            elif self._lingers_from < now < awake_until:
                os.sched_yield()
                lost = time.monotonic() - now
                if lost > _CROWDED_YIELD:
                    self._lingers_from = now + lost * _CROWDED_REST
            else:
                break
            now = time.monotonic()
        for tid in self._history.take_overdue():
            self._check_overdue_handler(tid)
        for hold in [hold for hold in self._settling if hold.is_still]:
            self._settling.remove(hold)
            self._on_stop(self._as_stop(hold))
        if now >= turn_ends:
            return 0
        return 0.1 if self._settling or self._history.is_timing else float("inf")

    def hold(self, pid: int, reason: str) -> None:
        if pid not in self._holds:
            self._begin(Hold(pid, reason))

    def release(self, pid: int, *, reported_crash: bool) -> None:
        hold = self._holds.pop(pid)
        if hold.stopped and (hold.fatal or (reported_crash and hold.reason == "exited")):
            self._dying.add(pid)
        elif reported_crash:
            self._history.reported += hold.suspects
        first = hold.fatal.tid if hold.fatal else None
        for tid in sorted(hold.stopped, key=lambda tid: tid != first):
            # Another thread may have been stopped on a fault of its own, which has not been looked at yet.
            self._on_thread_stop(tid, hold.stopped[tid], just_held=True)

    def _handle(self, event: os.waitid_result) -> None:
        tid = event.si_pid
        if event.si_code != os.CLD_TRAPPED:
            self._on_thread_exit(event)
        elif self._holds and (hold := self._hold_of(tid)):
            hold.keep(tid, event.si_status, self.options)
        else:
            self._on_thread_stop(tid, event.si_status)

    def _hold_of(self, tid: int) -> Hold | None:
        try:
            return self._holds.get(proc.process_of(tid))
        except OSError:
            return None

    def _on_thread_exit(self, event: os.waitid_result) -> None:
        tid = event.si_pid
        self._on_exit(event)
        ptrace.take(tid, exit_too=True)
        self._history.forget(tid)
        self._streaks.pop(tid, None)
        self.job_control_stopped.pop(tid, None)
        self._to_inspect.discard(tid)
        self._dying.discard(tid)
        for hold in self._holds.values():
            hold.note_exit(tid)

    def _on_thread_stop(self, tid: int, status: int, *, just_held: bool = False) -> None:
        how = ptrace.resume_for(status)
        # OSError: SIGKILL has taken the thread, and its exit is the next event.
        with suppress(OSError):
            if status in FATAL_SIGNALS:
                if self._deals_with_fault(tid, status):
                    return
            elif status >> 8 == ptrace.EVENT_EXIT:
                if not just_held and self._died_in_handler(tid) and self._holds_in_handler(tid, status, "exited"):
                    return
            elif status == ptrace.SYSCALL_STOP and tid in self._streaks:
                self._streaks[tid].note_system_call(ptrace.context(tid))
            elif tid in self._to_inspect:
                self._to_inspect.remove(tid)
                if self._holds_in_handler(tid, status, "hung"):
                    return
        if how.request == ptrace.LISTEN:
            self.job_control_stopped[tid] = status & 0xFF
        elif status == _NEW_OR_INTERRUPTED:
            self.job_control_stopped.pop(tid, None)
        elif tid in self._streaks and self._streaks[tid].follows_calls:
            how = how._replace(request=ptrace.SYSCALL)
        ptrace.resume(tid, how)

    def _deals_with_fault(self, tid: int, number: int) -> bool:
        """False if the thread is just to be given its signal."""
        state = proc.status(tid)
        pid = int(state["Tgid"])
        if pid in self._holds:  # a sibling that was released a moment ago has crashed
            self._holds[pid].keep(tid, number, self.options)
            return True
        if pid in self._dying:
            # The kernel does not let a fault kill a container's first process while it is traced.
            is_init = proc.own_id(state, "tgid") == 1
            ptrace.resume(tid, ptrace.Resume(ptrace.DETACH if is_init else ptrace.CONT, number))
            return True
        fault = ptrace.fault(tid)
        effect = effect_of(fault, state)
        if effect == "ignored":
            return False
        if effect == "fatal":
            # A second copy stays pending, so that the process still dies if segdbg is killed while holding it.
            ptrace.signal_thread(pid, tid, number)
            self._begin(Hold(pid, "fatal", fatal=fault), tid, number)
            return True
        if fault not in self._history.reported and self._is_stuck(fault):
            self._begin(Hold(pid, "hung", suspects=(fault,)), tid, number)
            return True
        if tid not in self._history:
            ptrace.set_options(tid, self.options | ptrace.STOP_AT_EXIT)
        self._history.record(fault)
        return False

    def _is_stuck(self, fault: Fault) -> bool:
        return self._streaks.setdefault(fault.tid, Streak(fault)).is_stuck_at(fault)

    def _died_in_handler(self, tid: int) -> bool:
        """Not so if another thread ended the process in good order, and this one only happened to be in a handler."""
        if tid not in self._history:
            return False
        call = cpus.of_kernel().system_call(ptrace.context(tid))
        return bool(ptrace.event_message(tid) or (call and (call.name == "exit_group" or call.was_blocked)))

    def _check_overdue_handler(self, tid: int) -> None:
        with suppress(OSError):
            # Interrupting can make a blocked epoll_wait fail, so look first from outside.
            sp = proc.blocked_stack_pointer(tid)
            if sp is None or self._unfinished(tid, sp):
                ptrace.interrupt(tid)
                self._to_inspect.add(tid)

    def _holds_in_handler(self, tid: int, status: int, reason: str) -> bool:
        pid = proc.process_of(tid)
        suspects = () if pid in self._dying else self._unfinished(tid, ptrace.context(tid).sp)
        if suspects and pid not in self._holds:
            self._begin(Hold(pid, reason, suspects=suspects), tid, status)
            return True
        return False

    def _unfinished(self, tid: int, sp: int) -> tuple[Fault, ...]:
        with closing(ProcessMemory(tid)) as memory:
            return self._history.unfinished(tid, sp, memory)

    def _begin(self, hold: Hold, tid: int | None = None, status: int = 0) -> None:
        self._holds[hold.pid] = hold
        self._settling.append(hold)
        if tid is not None:
            hold.keep(tid, status, self.options)
        hold.stop_other_threads()

    def _as_stop(self, hold: Hold) -> Stop:
        contexts, suspects = dict(hold.contexts), hold.suspects
        if hold.fatal:
            contexts[hold.fatal.tid] = hold.fatal.context
            with closing(ProcessMemory(hold.fatal.tid)) as memory:
                suspects = self._history.suspects(hold.fatal, contexts, memory)
        return Stop(hold.pid, hold.reason, hold.time, contexts, hold.fatal, suspects, self._history.reported)

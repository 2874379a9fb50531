"""Follows a process tree, passes every signal on, and holds a process that is crashing."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress

from segdbg.launch.crash_policy import CrashPolicy, Effect, is_deadly
from segdbg.launch.stuck_workers import ENDING_SIGNALS
from segdbg.launch.watch.cut_calls import CutCalls
from segdbg.launch.watch.fault_loops import Streak
from segdbg.launch.watch.hold import Hold
from segdbg.launch.watch.leak_checks import LeakChecks
from segdbg.launch.watch.missed_signals import MissedSignals
from segdbg.launch.watch.sanitizer_exit import is_sanitizer_exit
from segdbg.launch.watch.wait_statuses import WaitStatuses
from segdbg.linux import proc, ptrace, seizing
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import DELIBERATE_SIGNALS, FATAL_SIGNALS, SYS_SECCOMP, Fault, Reason, Stop
from segdbg.native.arch.cpu import SystemCall
from segdbg.native.memory import read_available

_POLL_AFTER_EVENT = 0.0003
"""Seconds to poll for the next event. On some virtual machines, waking a sleeping tracer takes over 100 µs."""
_SLOW_YIELD = 0.001
"""A yield this slow shows that every core is busy. Polling then costs a time slice, and sleeping is faster."""
_PAUSE_PER_SLOW_YIELD = 30
"""After a slow yield, polling stays off for this many times as long as the yield took."""
_TURN = 0.01
"""The longest that events are handled before the wait loop gets to look at signals and deadlines."""
_DEADLINE_CHECK = 0.1
_STOPS_BETWEEN_LOOKS = 50
_MOST_STOPS_IN_HANDLER = 1000
"""Two for each system call. Following more would delay the death by seconds."""
_FAULTHANDLER_BEGINS = b"Fatal Python error: "


class Tracer:
    """It outlasts a run, because a job's descendants may: they stay traced until segdbg exits."""

    def __init__(self, options: int = seizing.FOLLOW_TREE) -> None:
        """`options` are those with which the job was seized."""
        self.policy = CrashPolicy()
        self.job_control_stopped: dict[int, int] = {}
        """The signal that stopped each stopped thread."""
        self.calls, self.missed = CutCalls(), MissedSignals()
        self.leaks = LeakChecks(options, self._interrupt)
        self._statuses = WaitStatuses(self._interrupt)
        self._leak_checks: dict[int, tuple[int, int]] = {}
        """By process that is held in order to be let go for one: the thread that began it, and its helper."""
        self.wants_killed: Callable[[int, int], bool] = lambda pid, tid: False
        """Whether to hold a process that SIGKILL is ending. It is asked once, as the first thread stops."""
        self.wants_signalled: Callable[[int, int], bool] = lambda tid, number: False
        """Whether to hold a process before this thread takes one of `ENDING_SIGNALS`."""
        self.last_exit = float("-inf")
        """When a thread last ended."""
        self._killed: set[int] = set()
        self._forkers: dict[int, int] = {}
        """By process: the thread that started it, which is the first that the kernel tries to give its SIGCHLD to."""
        self._in_handlers: dict[int, int] = {}
        """By thread that may be in a fault's handler: how often it has stopped at a system call."""
        self._streaks: dict[int, Streak] = {}
        self._holds: dict[int, Hold] = {}
        self._settling: list[Hold] = []
        self._to_inspect: set[int] = set()
        self._polls_from = 0.0

    @property
    def is_holding(self) -> bool:
        return bool(self._holds)

    @property
    def has_abort_waiting(self) -> bool:
        """Whether one is still to be handed on. The kernel does not give stops in the order in which they came."""
        return any(hold.fatal and hold.fatal.number in DELIBERATE_SIGNALS for hold in self._settling)

    def is_holding_crash(self, pid: int) -> bool:
        hold = self._holds.get(pid)
        return hold is not None and bool(hold.fatal or hold.suspects)

    def work(self, on_stop: Callable[[Stop], None], on_exit: Callable[[os.waitid_result], None]) -> float:
        """Handle events for a moment. Returns how long the caller may sleep if no child has news.

        `on_stop` gets each held process, which stays held until `release`. `on_exit` gets every exit, unreaped.
        """
        now = time.monotonic()
        turn_ends, awake_until = now + _TURN, now
        while now < turn_ends:
            event = ptrace.peek()
            if event:
                self.missed.collect()
                if event.si_code != os.CLD_TRAPPED:
                    on_exit(event)
                self._handle(event)
                awake_until = time.monotonic() + _POLL_AFTER_EVENT
            elif self._polls_from < now < awake_until:
                os.sched_yield()
                lost = time.monotonic() - now
                if lost > _SLOW_YIELD:
                    self._polls_from = now + lost * _PAUSE_PER_SLOW_YIELD
            else:
                break
            now = time.monotonic()
        for tid in self.policy.take_overdue():
            if tid in self._in_handlers and ptrace.peek(tid):
                self.policy.time_handler(tid)  # it is waiting for segdbg, which is busy with others
                continue
            with suppress(OSError):
                self._interrupt(tid)
                self._to_inspect.add(tid)
        for hold in [hold for hold in self._settling if hold.is_still]:
            if hold.pid in self._leak_checks:
                self._give_way(hold)
            else:
                self._settling.remove(hold)
                on_stop(self._as_stop(hold))
        if now >= turn_ends:
            return 0
        return _DEADLINE_CHECK if self._settling or self.policy.is_timing_handlers else float("inf")

    def hold(self, pid: int, reason: Reason) -> bool:
        """False if it is held already."""
        if pid in self._holds:
            return False
        self._begin(Hold(pid, reason))
        return True

    def release(self, pid: int) -> None:
        hold = self._holds.pop(pid)
        if hold in self._settling:
            self._settling.remove(hold)
        if not proc.has_running_thread(pid) and not hold.stopped:
            self.policy.forget(pid)  # its exit has come already
        first = hold.fatal.tid if hold.fatal else None
        stopped = hold.stopped
        if hold.fatal and self._will_kill(hold.fatal):
            # The signal wakes the other threads to die. If they ran on until then, one could exit the process first.
            stopped = {tid: status for tid, status in stopped.items() if tid == first or status == ptrace.EXITING}
        elif hold.fatal and hold.reason is Reason.FATAL and stopped.get(first or 0) == ptrace.EXITING:
            self._end_overtaken(pid, hold.fatal.number)
        for tid in sorted(stopped, key=lambda tid: tid != first):
            # Another thread may have been stopped on a fault of its own, which has not been looked at yet.
            self._on_thread_stop(tid, stopped[tid], just_held=True)

    def _end_overtaken(self, pid: int, number: int) -> None:
        """Another thread's exit or exec has killed the crashed one before its signal could end the process."""
        with suppress(OSError):
            os.kill(pid, number)  # after an exec, the process is still there
            parent = proc.parent(pid)
            if proc.status(parent)["TracerPid"] == str(os.getpid()):
                self.policy.note_child_died(parent, number)
                self._statuses.correct(pid, parent, number)

    def _will_kill(self, fatal: Fault) -> bool:
        """Whether the thread is still stopped at that signal, and nothing can keep it from ending the process."""
        with suppress(OSError):
            now = ptrace.fault(fatal.tid)
            return now.number == fatal.number and not ptrace.is_event(now) and is_deadly(now, proc.status(now.tid))
        return False

    def _give_way(self, hold: Hold) -> None:
        hold.stop_other_threads(self._interrupt)  # some may have started meanwhile
        if hold.is_still:
            self._settling.remove(self._holds.pop(hold.pid))
            self.leaks.let_go(hold, *self._leak_checks.pop(hold.pid))
            for tid in hold.stopped:
                self.calls.forget(tid)
                self.missed.forget(tid)

    def _handle(self, event: os.waitid_result) -> None:
        tid = event.si_pid
        if event.si_code != os.CLD_TRAPPED:
            self._on_thread_exit(event)
            return
        self.calls.restore(tid, event.si_status)
        if self._holds and (hold := self._hold_of(tid)):
            hold.keep(tid, event.si_status)
        else:
            self._on_thread_stop(tid, event.si_status)

    def _hold_of(self, tid: int) -> Hold | None:
        try:
            return self._holds.get(proc.process_of(tid))
        except OSError:
            return None

    def _on_thread_exit(self, event: os.waitid_result) -> None:
        tid = event.si_pid
        if forker := self._forkers.pop(tid, None):
            self.calls.before_waking(forker)
        ptrace.take(tid, exit_too=True)
        self.last_exit = time.monotonic()
        self._killed.discard(tid)
        self.calls.forget(tid)
        self.missed.forget(tid)
        self.leaks.forget(tid)
        self._in_handlers.pop(tid, None)
        self.policy.forget(tid)
        self._streaks.pop(tid, None)
        self.job_control_stopped.pop(tid, None)
        self._to_inspect.discard(tid)
        for hold in self._holds.values():
            hold.note_exit(tid)

    def _on_thread_stop(self, tid: int, status: int, *, just_held: bool = False) -> None:
        how = ptrace.resume_for(status)
        # OSError: SIGKILL has taken the thread, and its exit is the next event.
        with suppress(OSError):
            if status in ENDING_SIGNALS and not just_held and self.wants_signalled(tid, status):
                self._begin(Hold(proc.process_of(tid), Reason.SIGNALLED), tid, status)
                return
            if status in FATAL_SIGNALS:
                if self._takes_over_fault(tid, status):
                    return
            elif status == ptrace.EXITING:
                self.leaks.take_back(tid)
                if not just_held and (self._holds_at_exit(tid, status) or self._holds_killed(tid, status)):
                    return
                self.last_exit = time.monotonic()
            elif status >> 8 in (ptrace.EVENT_FORK, ptrace.EVENT_VFORK):
                self._forkers[ptrace.event_message(tid)] = tid
            elif status == ptrace.SYSCALL_STOP and self._holds_at_call(tid, just_held=just_held):
                return
            if tid in self._to_inspect:  # any stop uses up the interruption that was asked for
                self._to_inspect.remove(tid)
                if self._holds_in_handler(tid, status, Reason.HANDLER_STUCK):
                    return
        if how.request == ptrace.LISTEN:
            self.job_control_stopped[tid] = status & 0xFF
        else:
            if status == ptrace.INTERRUPTED:
                self.job_control_stopped.pop(tid, None)
            is_looping = tid in self._streaks and self._streaks[tid].follows_calls
            is_followed = self.leaks.follows_calls(tid, status) | self._statuses.follows_calls(tid, status)
            if self.calls.mend(tid, status) or is_looping or is_followed or tid in self._in_handlers:
                how = how._replace(request=ptrace.SYSCALL)
        ptrace.resume(tid, how)

    def _holds_at_call(self, tid: int, *, just_held: bool) -> bool:
        if not (helper := self.leaks.helper_started_by(tid)):
            return not just_held and self._holds_before_exec(tid)
        pid = proc.process_of(tid)
        self._leak_checks[pid] = tid, helper
        self._begin(Hold(pid, Reason.SNAPSHOT), tid, ptrace.SYSCALL_STOP)
        return True

    def _holds_before_exec(self, tid: int) -> bool:
        """At a system call. A handler's calls are followed, since after an exec nothing would be left of its fault."""
        if tid not in self._streaks and tid not in self._in_handlers:
            return False
        context = ptrace.context(tid)
        if tid in self._streaks:
            self._streaks[tid].note_system_call(context)
        if tid not in self._in_handlers:
            return False
        call = ptrace.system_call(tid, context)
        self._in_handlers[tid] += 1
        if call and call.name in ("execve", "execveat"):
            del self._in_handlers[tid]
            return self._holds_in_handler(tid, ptrace.SYSCALL_STOP, Reason.HANDLER_EXECS)
        # A handler that leaves by longjmp does not say so.
        may_have_jumped = self._in_handlers[tid] % _STOPS_BETWEEN_LOOKS == 0
        if (
            (call and (call.name == "rt_sigreturn" or _is_faulthandler(tid, call)))
            or not self.policy.is_timing(tid)
            or (may_have_jumped and not self.policy.unfinished(tid, context.sp))
        ):
            del self._in_handlers[tid]
        elif self._in_handlers[tid] >= _MOST_STOPS_IN_HANDLER:
            del self._in_handlers[tid]
            self.policy.time_handler(tid)  # the time so far was mostly segdbg's
        return False

    def _interrupt(self, tid: int) -> None:
        self.calls.before_waking(tid)
        ptrace.interrupt(tid)

    def _takes_over_fault(self, tid: int, number: int) -> bool:
        """False if the caller should simply pass the signal on."""
        state = proc.status(tid)
        pid = int(state["Tgid"])
        if pid in self._holds:  # another of its threads has just begun a new hold
            self._holds[pid].keep(tid, number)
            return True
        if pid in self.policy.dying:
            # The kernel does not let a fault kill a container's first process while it is traced.
            is_init = proc.own_id(state, "tgid") == 1
            ptrace.resume(tid, ptrace.Resume(ptrace.DETACH if is_init else ptrace.CONT, number))
            return True
        if (fault := self.missed.fault_at_stop(tid, number)) is None:
            return True
        effect = self.policy.judge(fault, state)
        if effect is Effect.FATAL:
            # A second copy stays pending, so that the process still dies if segdbg is killed while holding it.
            ptrace.signal_thread(pid, tid, number)
            self._begin(Hold(pid, Reason.FATAL, fatal=fault), tid, number)
            return True
        if effect is Effect.HANDLED:
            self._in_handlers[tid] = 0
            if fault not in self.policy.reported and self._streaks.setdefault(tid, Streak(fault)).is_stuck_at(fault):
                self._begin(Hold(pid, Reason.HANDLER_STUCK, suspects=(fault,)), tid, number)
                return True
        return False

    def _holds_at_exit(self, tid: int, status: int) -> bool:
        """These come with no signal's stop: a missed one, a sanitizer's exit, a seccomp kill, and a handler's exit."""
        if (missed := self.missed.fault_at_exit(tid)) and is_deadly(missed, state := proc.status(tid)):
            pid = int(state["Tgid"])
            if pid not in {*self.policy.dying, *self._holds}:
                self._begin(Hold(pid, Reason.FATAL, fatal=missed), tid, status)
                return True
        if is_sanitizer_exit(tid) and (pid := proc.process_of(tid)) not in {*self.policy.dying, *self._holds}:
            abort = Fault(tid, ptrace.context(tid), signal.SIGABRT, None)
            self._begin(Hold(pid, Reason.SANITIZER_EXITED, fatal=abort), tid, status)
            return True
        ending = ptrace.event_message(tid)
        is_sigsys = os.WIFSIGNALED(ending) and os.WTERMSIG(ending) == signal.SIGSYS
        if not (is_sigsys or self.policy.has_handled_fault(tid)):
            return False
        context, pid = ptrace.context(tid), proc.process_of(tid)
        if is_sigsys and proc.took_the_fatal_signal(tid) and pid not in self.policy.dying:
            self._begin(Hold(pid, Reason.FATAL, fatal=Fault(tid, context, signal.SIGSYS, SYS_SECCOMP)), tid, status)
            return True
        # A thread that only ends along with a healthy process may happen to be in a handler, and is no crash.
        call = ptrace.system_call(tid, context)
        may_be_crash = ending or (call and (call.name == "exit_group" or call.was_blocked))
        return bool(may_be_crash) and self._holds_in_handler(tid, status, Reason.HANDLER_EXITED)

    def _holds_killed(self, tid: int, status: int) -> bool:
        """Its memory is still there at this stop."""
        if ptrace.event_message(tid) != signal.SIGKILL:
            return False
        pid = proc.process_of(tid)
        if pid in self._killed or pid in self._holds or pid in self.policy.dying:
            return False
        self._killed.add(pid)
        if not self.wants_killed(pid, tid):
            return False
        self._begin(Hold(pid, Reason.KILLED), tid, status)
        return True

    def _holds_in_handler(self, tid: int, status: int, reason: Reason) -> bool:
        pid = proc.process_of(tid)
        suspects = () if pid in self.policy.dying else self.policy.unfinished(tid, ptrace.context(tid).sp)
        if suspects and pid not in self._holds:
            self._begin(Hold(pid, reason, suspects=suspects), tid, status)
            return True
        return False

    def _begin(self, hold: Hold, tid: int | None = None, status: int = 0) -> None:
        self._holds[hold.pid] = hold
        self._settling.append(hold)
        if tid is not None:
            hold.keep(tid, status)
        hold.stop_other_threads(self._interrupt)

    def _as_stop(self, hold: Hold) -> Stop:
        if hold.fatal and hold.reason is Reason.FATAL:
            return self.policy.fatal_stop(hold.pid, hold.time, hold.contexts, hold.fatal)
        contexts = dict(hold.contexts)
        return Stop(hold.pid, hold.reason, hold.time, contexts, hold.fatal, hold.suspects, self.policy.reported)


def _is_faulthandler(tid: int, call: SystemCall) -> bool:
    """It makes thousands of tiny writes, and ends by raising the signal again, so it need not be followed."""
    if call.name != "write" or call.arguments[2] != len(_FAULTHANDLER_BEGINS):
        return False
    with closing(ProcessMemory(tid)) as memory:
        return read_available(memory, *call.arguments[1:3]) == _FAULTHANDLER_BEGINS

"""`run --launcher preload`: no tracer. A handler in each process calls segdbg at a crash."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from segdbg import debug_log
from segdbg.errors import SegdbgError, UnreadableMemory
from segdbg.launch.crash_policy import HANDLER_PATIENCE, CrashPolicy
from segdbg.launch.job.forwarding import SignalQueue
from segdbg.launch.reporting.announcer import Announcer
from segdbg.launch.reporting.reporter import Reporter
from segdbg.launch.untraced.handover import Handover
from segdbg.launch.untraced.listener import Listener
from segdbg.launch.untraced.messages import HANDLED_SIZE, read_handled
from segdbg.launch.untraced.plain_launcher import PlainLauncher
from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import DELIBERATE_SIGNALS, Reason

_DEADLINE_CHECK = 0.1


class PreloadLauncher(PlainLauncher):
    def __init__(self, reporter: Reporter, announcer: Announcer, signals: SignalQueue, listener: Listener) -> None:
        super().__init__(reporter, announcer, signals, CrashPolicy())
        self._listener = listener
        self._held: list[Handover] = []
        self._handling: dict[int, tuple[float, int]] = {}
        """By process in which a handler of the job's has run: when to look at its handled faults, and where."""

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not any(handover.greeting for handover in self._listener.arriving)

    @property
    def _is_timing_handlers(self) -> bool:
        return any(map(proc.has_running_thread, self._handling))

    def _work(self) -> float:
        sleep = super()._work()
        for handover in self._listener.handovers(len(self._held)):
            self._take(handover)
        arriving = {handover.pid for handover in self._listener.arriving}
        for pid, (deadline, handled_at) in list(self._handling.items()):
            if deadline <= time.monotonic() and pid not in arriving:
                del self._handling[pid]
                try:
                    self._look_for_stuck_handlers(pid, handled_at)
                except (OSError, UnreadableMemory, SegdbgError):  # it has ended or exec'd, or may not be traced
                    debug_log.note_failure("looking for a stuck handler")
        return _DEADLINE_CHECK if self._handling or self._listener.arriving else sleep

    def _take(self, handover: Handover) -> None:
        def let_go() -> None:
            self._held.remove(handover)
            handover.close()
            for tid in handover.threads if pid != self.first.pid else []:
                self._policy.forget(tid)  # segdbg will not hear of its end

        greeting, pid = handover.greeting, handover.pid
        assert greeting
        self._held.append(handover)
        if greeting.reason is Reason.HANDLER_STUCK:
            self._handling.setdefault(pid, (time.monotonic() + HANDLER_PATIENCE, greeting.handled_at))
        elif greeting.reason is Reason.WAITS_FOR_WORKER:
            try:
                if self._holds_worker(handover, let_go):
                    return
            except (OSError, SegdbgError):  # it has ended, or may not be traced
                debug_log.note_failure("holding a signalled worker")
        elif pid not in self._policy.dying and (held := handover.held(self._policy)):
            stop, memory = held
            self._handling.pop(pid, None)  # its handler now waits for segdbg, and is not stuck
            if stop.fatal:
                with suppress(OSError):
                    self._policy.note_child_died(proc.parent(pid), stop.fatal.number)
            self._capture_held(stop, memory, let_go, has_rival_waiting=self._has_abort_arriving)
            return
        let_go()

    def _holds_worker(self, parent: Handover, let_go: Callable[[], None]) -> bool:
        """The parent is about to signal a child, and waits until `let_go`."""
        assert parent.greeting
        sent = parent.greeting.own
        pid = proc.child_known_as(parent.pid, sent.receiver or 0)
        if not pid or self.is_ending_job or self._is_crashing(pid):
            return False
        if not ((ending := self._stuck.ending_of(pid, sent.number)) and self._stuck.is_for_time_limit(pid, ending)):
            return False
        from segdbg.launch.watch.pause import paused

        parent.keep_waiting()
        with ExitStack() as holding:
            stop = holding.enter_context(paused(pid, Reason.SIGNALLED))
            held = holding.pop_all()

        def release() -> None:
            held.close()
            let_go()

        self._stuck.capture(stop, ending, release)
        return True

    def _is_crashing(self, pid: int) -> bool:
        """It then waits for segdbg, and only looks stuck."""
        return any(each.pid == pid and each.is_of_crash for each in (*self._held, *self._listener.arriving))

    @property
    def _has_abort_arriving(self) -> bool:
        greetings = filter(None, (handover.greeting for handover in self._listener.arriving))
        return any(greeting.own.number in DELIBERATE_SIGNALS for greeting in greetings)

    def _look_for_stuck_handlers(self, pid: int, handled_at: int) -> None:
        """A handler that left by longjmp looks the same from outside, so the process is paused and unwound."""
        tids, policy = proc.threads_by_own_id(pid), self._policy
        with closing(ProcessMemory(pid)) as memory:
            moments = [each for each in read_handled(memory.read(handled_at, HANDLED_SIZE)) if each.tid in tids]
            # Only of these threads, since a JVM's many others would be remembered for ever.
            in_handlers = {each.tid for each in moments if each.is_open}
            for moment in (each for each in moments if each.tid in in_handlers):
                policy.remember(moment.fault(tids[moment.tid], memory))
        deadlines = [(each.since + HANDLER_PATIENCE, tids[each.tid]) for each in moments if each.is_open]
        now = time.monotonic()
        if later := [deadline for deadline, _ in deadlines if deadline > now]:
            self._handling[pid] = (min(later), handled_at)
        overdue = {tid for deadline, tid in deadlines if deadline <= now and policy.may_be_in_handler(tid)}
        if not overdue or pid in policy.dying:
            return
        from segdbg.launch.watch.pause import paused

        with paused(pid, Reason.HANDLER_STUCK) as stop, closing(ProcessMemory(stop.live_tid)) as memory:
            faults = (policy.open_faults(tid, stop.contexts[tid]) for tid in overdue & stop.contexts.keys())
            suspects = tuple(fault for found in faults for fault in found if fault not in policy.reported)
            stop = stop._replace(suspects=suspects, reported=policy.reported)
            notice = self._reporter.report_held(stop, memory) if suspects else None
        self._note_captured(stop, notice)
        if notice:
            self._note_report(notice)

"""Gives way to LeakSanitizer, which stops a process's threads with ptrace and fails the process if it cannot.

No event announces a check, so a program that has LeakSanitizer is stopped at each system call. A check begins with the
clone of a helper, which waits for its parent's word. The process is let go then, and seized again as the helper exits.
"""

from collections.abc import Callable
from contextlib import suppress

from segdbg.errors import SegdbgError
from segdbg.launch.watch.hold import Hold
from segdbg.launch.watch.leak_checkers import checks_leaks, starts_helper
from segdbg.launch.watch.seize import seize_process
from segdbg.linux import proc, ptrace, seizing
from segdbg.native.arch import cpus

_CPU = cpus.of_kernel()


class LeakChecks:
    def __init__(self, options: int, interrupt: Callable[[int], None]) -> None:
        """`options` are those with which the job was seized."""
        self._options, self._interrupt = options, interrupt
        self._has_met_one = False
        self._followed: set[int] = set()
        self._cloning: set[int] = set()
        self._checked_by: dict[int, int] = {}
        """By helper: the process that it checks."""

    def adopt(self, pid: int) -> None:
        """For a process that was seized as it ran."""
        with suppress(OSError):
            if checks_leaks(pid):
                self._has_met_one = True
                for tid in proc.threads(pid):
                    with suppress(OSError):
                        self._interrupt(tid)

    def follows_calls(self, tid: int, status: int) -> bool:
        """Ask it at each stop. A new thread or process has `INTERRUPTED` as its first."""
        if status == seizing.EXECED or (status == ptrace.INTERRUPTED and self._has_met_one):
            self.forget(tid)
            if checks_leaks(tid):
                self._has_met_one = True
                self._followed.add(tid)
        return tid in self._followed

    def helper_started_by(self, tid: int) -> int | None:
        """At a system call."""
        if tid not in self._followed or _CPU.call_name(ptrace.likely_call_number(tid)) != "clone":
            return None
        context = ptrace.context(tid)
        call, was_cloning = ptrace.system_call(tid, context), tid in self._cloning
        self._cloning.discard(tid)
        if call and _CPU.is_entering_call(context) and starts_helper(call.arguments[0]):
            self._cloning.add(tid)
        return call.result if call and was_cloning and call.result > 0 else None

    def let_go(self, hold: Hold, starter: int, helper: int) -> None:
        """`helper` is the id by which `starter`, the thread that cloned it, knows it."""
        for child in proc.descendants(hold.pid):
            with suppress(OSError):
                state = proc.status(child)
                if (int(state["PPid"]), proc.own_id(state, "pid")) == (hold.pid, helper):
                    seizing.seize(child, seizing.STOP_AT_EXIT)
                    self._checked_by[child] = hold.pid
        for tid in sorted(hold.stopped, key=lambda tid: tid == starter):
            ptrace.resume(tid, ptrace.resume_for(hold.stopped[tid])._replace(request=ptrace.DETACH))

    def take_back(self, helper: int) -> None:
        """As any thread exits. A helper has let the process go by now, and the check is waiting for the helper."""
        if pid := self._checked_by.pop(helper, None):
            with suppress(SegdbgError):
                seize_process(pid, self._options)
                self.adopt(pid)

    def forget(self, tid: int) -> None:
        self._followed.discard(tid)
        self._cloning.discard(tid)

"""Tells a parent that its child died of the crash, when another thread's exit got ahead of that.

Without a tracer the signal would have ended the child first. The kernel's status cannot be changed afterwards, so the
parent is stopped at its system calls until it has collected the child, and the answer is corrected.
"""

import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from segdbg.linux import proc, ptrace
from segdbg.model.light_typing import NamedTuple
from segdbg.native.arch import cpus

_PATIENCE = 60.0
"""Seconds. A parent that never collects its child must not be slowed for ever."""
_INT = struct.Struct("=i")
_SI_CODE, _SI_PID, _SI_STATUS = 8, 16, 24  # in a siginfo_t


class _Child(NamedTuple):
    pid: int
    parent: int
    known_as: int
    """The parent's id for it, which differs inside a container."""
    number: int
    deadline: float


class WaitStatuses:
    def __init__(self, interrupt: Callable[[int], None]) -> None:
        self._interrupt = interrupt
        self._children: list[_Child] = []

    def correct(self, pid: int, parent: int, number: int) -> None:
        """Call it while the child is still held."""
        own, parents = (state.get("NStgid", state["Tgid"]).split() for state in map(proc.status, (pid, parent)))
        self._children.append(_Child(pid, parent, int(own[len(parents) - 1]), number, time.monotonic() + _PATIENCE))
        for tid in proc.threads(parent):
            with suppress(OSError):
                self._interrupt(tid)

    def follows_calls(self, tid: int, status: int) -> bool:
        """Ask it at each stop."""
        if not self._children:
            return False
        with suppress(OSError):
            parent, now = proc.process_of(tid), time.monotonic()
            self._children = [child for child in self._children if now < child.deadline]
            for child in [child for child in self._children if child.parent == parent]:
                if _correct_answer(tid, status, child) and not os.path.exists(f"/proc/{child.pid}"):
                    self._children.remove(child)
            return any(child.parent == parent for child in self._children)
        return False


def _correct_answer(tid: int, status: int, child: _Child) -> bool:
    """Returns whether the thread has just been told of that child."""
    context = ptrace.context(tid)
    call = ptrace.system_call(tid, context)
    if call is None or call.name not in ("wait4", "waitid"):
        return False
    if status == ptrace.SYSCALL_STOP and cpus.of_kernel().is_entering_call(context):
        return False
    with open(f"/proc/{tid}/mem", "r+b", buffering=0) as memory:
        if call.name == "wait4":
            answer, is_told, fields = call.arguments[1], call.result == child.known_as, {0: child.number}
        else:
            answer, fields = call.arguments[2], {_SI_CODE: os.CLD_KILLED, _SI_STATUS: child.number}
            told_of = os.pread(memory.fileno(), _INT.size, answer + _SI_PID) if answer and call.result == 0 else b""
            is_told = told_of == _INT.pack(child.known_as)
        for offset, value in fields.items() if is_told and answer else ():
            os.pwrite(memory.fileno(), _INT.pack(value), answer + offset)
    return is_told

"""Fatal signals whose stop the tracer came too late for.

While a crashed thread waits at its stop, another thread may exit the process. That kills the first one, and the kernel
drops its signal. All that is left of it is the SIGCHLD with which the kernel announced the stop.
"""

import os
import signal

from segdbg.linux import ptrace
from segdbg.model.stop import FATAL_SIGNALS, SI_TKILL, Fault

# Every other ptrace event is announced as a SIGTRAP too.
_TELLING = FATAL_SIGNALS - {signal.SIGTRAP}


class MissedSignals:
    def __init__(self) -> None:
        self._announced: dict[int, int] = {}
        """By thread: the signal of a stop that has not been dealt with."""

    def note(self, sigchld: signal.struct_siginfo) -> None:
        if sigchld.si_code == os.CLD_TRAPPED and sigchld.si_status in _TELLING:
            self._announced[sigchld.si_pid] = sigchld.si_status

    def collect(self) -> None:
        """Only one SIGCHLD can be pending, so this must make room for the next before any thread goes on."""
        if sigchld := signal.sigtimedwait([signal.SIGCHLD], 0):
            self.note(sigchld)

    def fault_at_stop(self, tid: int, number: int) -> Fault | None:
        """None if the thread has been killed since the stop was seen. Its exit is then its next stop."""
        try:
            fault = ptrace.fault(tid)
        except OSError:
            fault = None
        self.collect()
        self.forget(tid)
        if fault and fault.number == number and not ptrace.is_event(fault):
            return fault
        self._announced[tid] = number
        return None

    def fault_at_exit(self, tid: int) -> Fault | None:
        """The thread has not run since, so its registers are still those of the fault. The signal's code is lost."""
        if (number := self._announced.pop(tid, None)) is None:
            return None
        context = ptrace.context(tid)
        was_sent = ptrace.system_call(tid, context) is not None
        return Fault(tid, context, number, SI_TKILL if was_sent else None)

    def forget(self, tid: int) -> None:
        self._announced.pop(tid, None)

"""Fatal signals whose stop the tracer came too late for.

While a crashed thread waits at its stop, another thread may exit the process. That kills the first one, and the kernel
drops its signal. The SIGCHLD that announced the stop still names it, unless another was pending then. Failing that, the
thread's registers may show what it had done.
"""

import os
import signal
from contextlib import closing

from segdbg.linux import proc, ptrace
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.stop import FATAL_SIGNALS, SI_TKILL, Context, Fault
from segdbg.native.arch import cpus
from segdbg.native.arch.cpu import SystemCall

# Every other ptrace event is announced as a SIGTRAP too.
_TELLING = FATAL_SIGNALS - {signal.SIGTRAP}
_CPU = cpus.of_kernel()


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
        number = self._announced.pop(tid, None)
        if number is None and _CPU.call_name(ptrace.likely_call_number(tid)) in ("exit", "exit_group"):
            return None  # as most threads end
        context = ptrace.context(tid)
        call = ptrace.system_call(tid, context)
        number = number or (_raised(tid, call) if call else _faulted(tid, context))
        return Fault(tid, context, number, SI_TKILL if call else None) if number else None

    def forget(self, tid: int) -> None:
        self._announced.pop(tid, None)


def _raised(tid: int, call: SystemCall) -> int | None:
    """The fatal signal that the thread has just sent to itself, as abort() does."""
    _, receiver, number, *_ = call.arguments
    if call.name != "tgkill" or call.result or number not in FATAL_SIGNALS:
        return None
    state = proc.status(tid)
    return number if receiver == proc.own_id(state, "pid") and not proc.has_signal(state, number, "SigBlk") else None


def _faulted(tid: int, context: Context) -> int | None:
    """SIGSEGV, if the thread has just faulted where nothing is mapped."""
    with closing(ProcessMemory(tid)) as memory:
        address = _CPU.faulting_address(context, memory)
    if address is None or not (regions := proc.regions(tid)):
        return None
    following = next((region for region in regions if address < region.end), None)
    # The main thread's stack grows into what lies below it.
    return None if following and (following.start <= address or following.path == "[stack]") else signal.SIGSEGV

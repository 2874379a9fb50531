"""Start a job traced, or seize one that is running."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from segdbg.errors import SegdbgError, TracingRefused
from segdbg.launch.watch.leak_checkers import checks_leaks
from segdbg.linux import forking, permission, proc, seizing

_EXEC_PATIENCE = 0.02


@cache
def check_tracing() -> None:
    """Trace a child through one signal. A sandbox such as gVisor accepts ptrace, but then reports stops wrongly."""

    def take_a_signal() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
        os.kill(os.getpid(), signal.SIGURG)

    pid = fork_traced(take_a_signal, 0)
    event = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    works = event and event.si_code == os.CLD_TRAPPED and "SigCgt" in proc.status(pid)
    os.kill(pid, signal.SIGKILL)
    while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
        pass
    if not works:
        raise TracingRefused(
            "ptrace is allowed here, but does not work as it does on Linux. This may be a sandbox such as gVisor",
            "To trace, run the job outside the sandbox.",
        )


def fork_traced(work: Callable[[], None], options: int) -> int:
    """The child is traced before `work` begins, or does not begin it."""
    gate, opener = os.pipe()

    def wait_then_work() -> None:
        os.close(opener)
        if os.read(gate, 1):
            work()

    pid = forking.fork("job", wait_then_work)
    try:
        seizing.seize(pid, options)
        os.write(opener, b".")
    except OSError:
        refusal = permission.refusal(pid, is_child=True)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise refusal from None
    finally:
        os.close(gate)
        os.close(opener)
    if options & seizing.STOP_AT_EXEC:
        _pass_first_exec(pid)
    return pid


def _pass_first_exec(pid: int) -> None:
    """So that the job starts up while the tracer is imported. Any stop that needs the tracer is left to it."""
    deadline = time.monotonic() + _EXEC_PATIENCE
    while not (event := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)):
        if not signal.sigtimedwait([signal.SIGCHLD], max(deadline - time.monotonic(), 0)):
            return
    if event.si_status == seizing.EXECED and not checks_leaks(pid):
        with suppress(ProcessLookupError):
            seizing.request(seizing.CONT, pid, 0)


def has_gone(pid: int) -> SegdbgError:
    return SegdbgError(
        f"process {pid} exited before segdbg could read it", "To be there in time, start it with `segdbg run`."
    )


def new_threads(pid: int) -> Iterator[list[int]]:
    """All of its threads, and then those that have appeared meanwhile, until none has."""
    tried: set[int] = set()
    try:
        while fresh := [tid for tid in proc.threads(pid) if tid not in tried]:
            tried.update(fresh)
            yield fresh
    except (FileNotFoundError, ProcessLookupError):
        raise has_gone(pid) from None


def seize_process(pid: int, options: int) -> None:
    """Trace every thread, without stopping any."""
    if not [tid for tids in new_threads(pid) for tid in tids if seize_thread(tid, options)]:
        raise has_gone(pid)


def seize_descendants(pid: int, options: int) -> list[TracingRefused]:
    """Returns the refusals: one setuid helper is no reason to give up on the rest."""
    refusals = []
    tried = {os.getpid()}
    while fresh := [child for child in proc.descendants(pid) if child not in tried]:
        tried.update(fresh)
        already_followed = set(proc.traced_by(os.getpid()))
        if already_followed.issuperset(fresh):
            break
        for child in fresh:
            try:
                seize_process(child, options)
            except TracingRefused as refusal:
                refusals.append(refusal)
            except SegdbgError:
                continue  # it has exited
    return refusals


def seize_thread(tid: int, options: int) -> bool:
    try:
        seizing.seize(tid, options)
    except OSError:
        try:
            if proc.is_running(tid) and proc.status(tid)["TracerPid"] != str(os.getpid()):
                raise permission.refusal(tid, is_child=False) from None
        except (FileNotFoundError, ProcessLookupError):
            return False
        return proc.is_running(tid)
    return True

"""Start a job traced, or seize one that is running."""

import os
import signal
from collections.abc import Callable

from segdbg.errors import SegdbgError, TracingRefused
from segdbg.linux import forking, permission, proc, ptrace


def check_tracing() -> None:
    os.waitpid(fork_traced(lambda: None, 0), 0)


def fork_traced(work: Callable[[], None], options: int | None) -> int:
    """The child is traced before `work` begins, or does not begin it. With `options` None it runs untraced."""
    gate, opener = os.pipe()

    def wait_then_work() -> None:
        os.close(opener)
        if os.read(gate, 1):
            work()

    pid = forking.fork("job", wait_then_work)
    try:
        if options is not None:
            ptrace.seize(pid, options)
        os.write(opener, b".")
    except OSError:
        refusal = permission.refusal(pid, is_child=True)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise refusal from None
    finally:
        os.close(gate)
        os.close(opener)
    return pid


def has_gone(pid: int) -> SegdbgError:
    return SegdbgError(
        f"process {pid} exited before segdbg could read it", "To be there in time, start it with `segdbg run`."
    )


def seize_process(pid: int, options: int) -> list[int]:
    """Trace every thread, without stopping any."""
    seized: list[int] = []
    tried: set[int] = set()
    try:
        while fresh := [tid for tid in proc.threads(pid) if tid not in tried]:
            tried.update(fresh)
            seized += [tid for tid in fresh if _seize_thread(tid, options)]
    except (FileNotFoundError, ProcessLookupError):
        raise has_gone(pid) from None
    if not seized:
        raise has_gone(pid)
    return seized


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


def _seize_thread(tid: int, options: int) -> bool:
    try:
        ptrace.seize(tid, options)
    except OSError:
        try:
            if proc.is_running(tid) and proc.status(tid)["TracerPid"] != str(os.getpid()):
                raise permission.refusal(tid, is_child=False) from None
        except (FileNotFoundError, ProcessLookupError):
            return False
        return proc.is_running(tid)
    return True

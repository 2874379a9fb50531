"""Whether a thread is only waiting for something to do."""

import re

from segdbg.frames.libraries import THREAD_POOLS, belongs_to, is_c_library
from segdbg.frames.origins import Origin, python_origin
from segdbg.frames.stacks import native_frames
from segdbg.model.facts import Frame, Thread

_WAITING_CALL = re.compile(
    r"(?:_|GI_|libc_|new_)*(?:"
    r"futex\w*|pthread_cond_\w*wait\w*|pthread_\w*join\w*|(?:do_futex|sem)_\w*wait\w*|(?:clock_)?nanosleep\w*|u?sleep"
    r"|p?poll|p?select|epoll_p?wait2?|accept4?|recv(?:from|msg)?|wait(?:4|id|pid)|pause|sig(?:timed)?wait\w*"
    r"|sched_yield|psynch_cvwait|semwait_signal|workq_kernreturn|mach_msg2?_trap|kevent"
    r"|gomp_(?:team_|simple_)?barrier_wait\w*|do_spin|do_wait|kmp_\w*(?:wait|barrier|suspend)\w*|blas_thread_server"
    r")(?:\W.*)?"
)
_WAITING_PYTHON = {"wait", "_wait_for_tstate_lock", "join", "get", "select", "poll", "accept", "_worker", "_recv"}
# A waiting call is looked for among this many innermost frames.
_FRAMES_OF_A_WAIT = 4


def is_idle(thread: Thread) -> bool:
    """A thread that waits for the GIL or a lock has work to do, so it is not idle."""
    if thread.crashed or thread.gil in ("held", "waiting"):
        return False
    if thread.wait:
        return thread.wait.on not in ("gil", "mutex") and not thread.wait.lock
    if native := native_frames(thread):
        names = [frame.function or "" for frame in native]
        wants_gil = any("take_gil" in name for name in names[: 2 * _FRAMES_OF_A_WAIT])
        in_a_wait = any(_WAITING_CALL.fullmatch(name) for name in names[:_FRAMES_OF_A_WAIT])
        return (in_a_wait and not wants_gil) or _spins_in_pool(native)
    innermost = thread.frames[:1]
    return any(frame.function in _WAITING_PYTHON and python_origin(frame.file) is Origin.STDLIB for frame in innermost)


def _spins_in_pool(native: list[Frame]) -> bool:
    """A pool's worker spins between jobs, with no frames but the pool's own."""
    outside_libc = [frame.module for frame in native if not is_c_library(frame.module)]
    return bool(outside_libc) and all(belongs_to(module, THREAD_POOLS) for module in outside_libc)


def is_event_loop(frame: Frame) -> bool:
    """Among a thread's two innermost Python frames, it shows that no task is running."""
    return (frame.file or "").endswith(("asyncio/base_events.py", "asyncio/runners.py", "uvloop/__init__.py"))

"""The provocations that are made in Python. This runs at the start of each of the job's Pythons.

It imports only modules that are built into Python, since the order of imports may be the cause of the crash.
"""

from __future__ import annotations

import _thread
import gc
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_LONGEST_WAIT = 0.02
_MOST_WAITS_IN_VAIN = 15
_STEP, _MOST_STEPS = 0.0005, 500
_AT_EXIT = 0.05
# A job may replace these with gevent's.
_sleep, _new_lock = time.sleep, _thread.allocate_lock


def collect_often() -> None:
    gc.set_threshold(1, 1, 1)


def meet_at(function: str) -> None:
    """Holds a thread at the start of the function until a second one comes."""
    waiting: list[_thread.LockType] = []
    in_vain = 0

    def meet(frame: FrameType, event: str, _: object) -> None:
        nonlocal in_vain
        if event != "call" or frame.f_code.co_name != function or in_vain >= _MOST_WAITS_IN_VAIN:
            return
        try:
            waiting.pop().release()
        except IndexError:
            (door := _new_lock()).acquire()
            waiting.append(door)
            if not door.acquire(timeout=_LONGEST_WAIT):
                waiting.clear()
                in_vain += 1

    _profile_threads(meet, with_main=True)


def hold_threads_back() -> None:
    """So that the main thread comes to the exit before they have finished."""
    steps = 0

    def linger(*_: object) -> None:
        nonlocal steps
        if (steps := steps + 1) < _MOST_STEPS:
            _sleep(_STEP)

    _profile_threads(linger, with_main=False)


def linger_at_exit() -> None:
    """Threads that come back from native code meanwhile find Python half gone."""

    class Lingering:
        def __del__(self, sleep: Callable[[float], None] = _sleep, seconds: float = _AT_EXIT) -> None:
            sleep(seconds)

    vars(sys)["_segdbg_lingering"] = Lingering()


def _profile_threads(profile: Callable[[FrameType, str, object], None], *, with_main: bool) -> None:
    """`threading` is told when the job starts its first thread."""
    modules, set_profile = sys.modules, sys.setprofile

    def until_a_thread(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_name == "start" and frame.f_globals.get("__name__") == "threading":
            modules["threading"].setprofile(profile)
            set_profile(profile if with_main else None)

    set_profile(until_a_thread)

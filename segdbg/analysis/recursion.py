"""What used up a stack. The innermost frame is only the one that happened to reach the end."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from segdbg.frames import functions
from segdbg.frames.functions import is_named, plain_name
from segdbg.frames.libraries import library_name
from segdbg.frames.plumbing import is_blank, is_plumbing
from segdbg.frames.stacks import native_frames, python_frames
from segdbg.model.facts import Facts, Frame

_HUGE_FRAME = 512 * 1024  # bytes of stack for one call
_FEWEST_REPEATS = 8  # calls of one function that count as recursion
# Where in its cycle a recursion runs out of stack differs between runs, so the counts of its functions differ a
# little. Those within this share of the highest are tied, and the name decides, which keeps the signature the same.
_NEAR_TIE = 0.83
_PYTHON_FRAMES_SEEN = 100
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")  # numba puts one in the name of a parallel loop
_OWNER_OF_LAMBDA = re.compile(r"\b(\w+)\([^()]*\)(?: const)?::\{lambda")


@dataclass(frozen=True)
class Consumer:
    """One function's use of the stack, over the frames that were kept."""

    frame: Frame
    calls: int
    size: int
    """In bytes; 0 where the frames have no stack pointers."""

    @property
    def size_of_a_call(self) -> int:
        # The outermost frame has no caller to measure against, and frames come in steps of 16 bytes.
        return -(-self.size // (16 * self.calls)) * 16

    @property
    def repeats(self) -> bool:
        return self.calls >= _FEWEST_REPEATS


def frame_key(frame: Frame) -> str:
    """Names a frame's code the same way in every run, wherever it was installed and loaded."""
    return _function_key(frame.function) if frame.function else f"{library_name(frame.module)}+{frame.offset or '?'}"


@lru_cache(maxsize=4096)
def _function_key(function: str) -> str:
    # One template often runs many functions' lambdas, and only its arguments tell whose.
    owner = _OWNER_OF_LAMBDA.search(function)
    return _ADDRESS.sub("", plain_name(function)) + (f" {owner[1]}" if owner else "")


def stack_consumer(facts: Facts) -> Consumer | None:
    """The function that recurses, or whose one frame is huge; None if neither is seen."""
    consumers = _consumers(facts)
    huge = [consumer for consumer in consumers if consumer.size >= _HUGE_FRAME * consumer.calls]
    repeating = [consumer for consumer in consumers if consumer.repeats]
    if huge and not any(consumer.size > max(each.size for each in huge) for consumer in repeating):
        return max(huge, key=lambda consumer: consumer.size)
    if not repeating:
        return None
    most_calls = max(consumer.calls for consumer in repeating)
    cycle = [consumer for consumer in repeating if consumer.calls * _FEWEST_REPEATS >= most_calls]
    own = [consumer for consumer in cycle if not is_plumbing(consumer.frame, facts)]
    specific = [consumer for consumer in own if not is_named(consumer.frame, functions.GENERIC_HELPERS)]
    return _largest(specific or own or cycle)


def recursing_python(facts: Facts) -> str | None:
    """The Python function that recurses, if one does."""
    calls = Counter(frame.function or "" for frame in python_frames(facts.crashed_thread)[:_PYTHON_FRAMES_SEEN])
    most = max(calls.values(), default=0)
    return min((name for name, count in calls.items() if count >= max(_NEAR_TIE * most, _FEWEST_REPEATS)), default=None)


def _largest(consumers: list[Consumer]) -> Consumer:
    largest = max(consumer.size or consumer.calls for consumer in consumers)
    leaders = [consumer for consumer in consumers if (consumer.size or consumer.calls) >= _NEAR_TIE * largest]
    return min(leaders, key=lambda consumer: (consumer.frame.function is None, frame_key(consumer.frame)))


def _consumers(facts: Facts) -> list[Consumer]:
    frames = [frame for frame in native_frames(facts.crashed_thread) if not frame.inlined]
    calls: defaultdict[str, list[Frame]] = defaultdict(list)
    sizes: defaultdict[str, int] = defaultdict(int)
    for frame in frames:
        if not is_blank(frame):
            calls[frame_key(frame)].append(frame)
    for frame, caller in pairwise(frames):
        if frame.sp and caller.sp and not is_named(frame, functions.SIGNAL_TRAMPOLINES):
            sizes[frame_key(frame)] += max(0, int(caller.sp, 16) - int(frame.sp, 16))
    return [Consumer(same[-1], len(same), sizes[key]) for key, same in calls.items()]

"""Whether a thread ran off the end of its stack, and what used it up: the innermost frame only reached the end."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from segdbg.analysis import faults
from segdbg.frames import functions
from segdbg.frames.functions import is_named
from segdbg.frames.origins import is_importlib
from segdbg.frames.plumbing import is_blank, is_plumbing
from segdbg.frames.stacks import frame_key, native_frames, python_frames
from segdbg.model.causes import CERTAIN, LIKELY, Confidence
from segdbg.model.facts import Facts, Frame, Thread

# How far below the stack pointer code may reach: the red zone, and the probes ahead of a large frame.
_REACH = 64 << 10
# The kernel keeps this many pages free below the main thread's stack.
_GUARD_GAP_PAGES = 256
_CALLS_IN_A_LOG = 40  # of one function, before a log without registers is taken for an overflow
_SAYS_SO = re.compile(r"has overflowed its stack|Sanitizer: stack-overflow|Thread stack size exceeded")
_CALLS_IN_AN_IMPORT = 16  # the most that one import makes of any function of the interpreter
_HUGE_FRAME = 512 * 1024  # bytes of stack for one call
_FEWEST_REPEATS = 8  # calls of one function that count as recursion
# Where in its cycle a recursion runs out of stack differs between runs, so the counts of its functions differ a
# little. Those within this share of the highest are tied, and the name decides, which keeps the signature the same.
_NEAR_TIE = 0.83
_PYTHON_FRAMES_SEEN = 100  # the innermost, among which a recursion is looked for


class Consumer(NamedTuple):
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


def overflow_confidence(facts: Facts) -> Confidence | None:
    """None if the stack did not overflow, as far as can be told."""
    if _SAYS_SO.search(facts.message or "") and facts.kind == "log":
        return CERTAIN
    signal, thread = facts.signal, facts.crashed_thread
    if signal is None or signal.name not in ("SIGSEGV", "SIGBUS") or signal.access == "execute":
        return None
    if signal.code in ("SI_KERNEL", "BUS_ADRALN") or (signal.name == "SIGBUS" and facts.mappings):
        return None
    address, pointer, page = facts.fault_address, faults.stack_pointer(facts), faults.page_size(facts)
    if address is None or pointer is None:
        return LIKELY if _only_recursion_shows(facts) else None
    if address < pointer - _REACH:
        return None
    if thread and thread.stack_start and thread.stack_end:
        start, end = int(thread.stack_start, 16), int(thread.stack_end, 16)
        if _came_from_stack(thread, pointer, start, end, page):
            in_guard = faults.hit_guard_region(facts) and address < min(pointer + _REACH, end)
            return CERTAIN if address < start + page or in_guard else None
    # The bounds are unknown, or it ran on a coroutine's stack. A smashed stack pointer faults near itself too.
    if address < pointer + _REACH and stack_consumer(facts):
        return LIKELY
    is_next_push = pointer - page <= address < pointer
    return LIKELY if is_next_push and (not facts.mappings or faults.hit_guard_region(facts)) else None


def _came_from_stack(thread: Thread, pointer: int, start: int, end: int, page: int) -> bool:
    """One huge frame takes the stack pointer far past the end, but its caller's is still inside."""
    callers = (int(frame.sp, 16) for frame in native_frames(thread) if frame.sp)
    return start - _GUARD_GAP_PAGES * page <= pointer < end or any(start <= caller < end for caller in callers)


def _only_recursion_shows(facts: Facts) -> bool:
    """A log may have no registers. Deep recursion then counts, unless the address is nowhere near a stack."""
    address = facts.fault_address
    if facts.kind != "log" or (address is not None and address < 1 << 32):
        return False
    consumer = stack_consumer(facts)
    if consumer is None or is_named(consumer.frame, functions.EVAL_LOOP, functions.EVAL_API):
        return False
    return consumer.calls >= _CALLS_IN_A_LOG and not nested_imports(consumer, facts)


def nested_imports(consumer: Consumer, facts: Facts) -> int:
    """How many imports are inside one another, if that is why the interpreter's functions repeat. Otherwise 0."""
    if not is_plumbing(consumer.frame, facts):
        return 0
    frames = facts.crashed_thread.frames if facts.crashed_thread else []
    calls = Counter(frame.function for frame in frames)
    imports = max(calls["_find_and_load"], calls["PyImport_ImportModuleLevelObject"])
    return imports if imports * _CALLS_IN_AN_IMPORT >= consumer.calls else 0


def fills_the_stack(consumer: Consumer, facts: Facts) -> bool:
    """Whether its calls span most of the frames that were kept. A shallow recursion may only be passing by."""
    frames = native_frames(facts.crashed_thread)
    every = [int(frame.sp, 16) for frame in frames if frame.sp]
    own = [int(frame.sp, 16) for frame in frames if frame.sp and frame_key(frame) == frame_key(consumer.frame)]
    return not own or 2 * (max(own) - min(own)) >= max(every) - min(every)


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
    frames = python_frames(facts.crashed_thread)[:_PYTHON_FRAMES_SEEN]
    calls = Counter((frame.function or "", frame.file) for frame in frames if not is_importlib(frame))
    enough = max(_NEAR_TIE * max(calls.values(), default=0), _FEWEST_REPEATS)
    return min((name for (name, _), count in calls.items() if count >= enough), default=None)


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

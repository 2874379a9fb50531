"""Where a thread's stack is. The stack pointer alone cannot find it, since an overflow leaves that outside."""

from itertools import pairwise

from segdbg.capture.target import Target
from segdbg.model.stop import Context
from segdbg.native.memory import Region, read_words

_OVERFLOW_REACH = 1 << 16  # how far below its stack a thread's stack pointer is taken to be after an overflow
_DESCRIPTOR_WORDS = 300  # glibc's `struct pthread` is no longer
_MUSL_DESCRIPTOR_WORDS = 25
_SMALLEST_STACK = 2048
_ABOVE_DESCRIPTOR = 1 << 14  # the most bytes from its start to the top of the stack


def stack_region(tid: int, context: Context, target: Target) -> Region | None:
    if tid == target.stop.pid:
        own = next((region for region in target.regions if region.path == "[stack]"), None)
        around = target.region_at(context.sp)
        if own and (around is None or around == own):
            return own
    # libc puts a thread's descriptor at the top of its stack.
    descriptor = target.cpu.thread_descriptor(context)
    own = target.region_at(descriptor or context.sp)
    if own and descriptor:
        own = (_as_musl_records_it if target.has_musl else _as_glibc_records_it)(own, descriptor, target)
    if tid == target.stop.pid and own and not own.start - _OVERFLOW_REACH <= context.sp < own.end:
        return None  # on some other stack, such as a coroutine's
    return own


def _as_glibc_records_it(mapping: Region, descriptor: int, target: Target) -> Region:
    """From glibc 2.42 a guard is no mapping of its own, so one mapping may hold many stacks and their guards.

    The descriptor has the block's start, its size and its guard's size in a row, at an offset that varies.
    """
    words = read_words(target.memory, descriptor, _DESCRIPTOR_WORDS)
    for block, size, guard in zip(words, words[1:], words[2:], strict=False):
        start, end = block + guard, block + size
        fits = mapping.start <= start < descriptor < end <= min(mapping.end, descriptor + _ABOVE_DESCRIPTOR)
        if fits and guard % target.page_size == 0:
            return mapping._replace(start=start, end=end)
    return mapping


def _as_musl_records_it(mapping: Region, descriptor: int, target: Target) -> Region:
    """The descriptor has the stack's top and its size in a row. Thread-local data, of any size, lies in between."""
    words = read_words(target.memory, descriptor, _MUSL_DESCRIPTOR_WORDS)
    for top, size in pairwise(words if descriptor in words[:1] else ()):  # it starts with its own address
        if size >= _SMALLEST_STACK and mapping.start <= top - size and top <= descriptor:
            return mapping._replace(start=top - size, end=top + -top % target.page_size)
    return mapping

"""What AddressSanitizer's report adds to the facts: the misused block, with its history."""

from collections.abc import Callable
from itertools import groupby, takewhile

from msgspec.structs import replace

from segdbg.capture.gdb.unwinder import Unwinder
from segdbg.capture.target import Target
from segdbg.capture.threads.native_frames import recorded_frames
from segdbg.model.facts import MemoryMisuse, PastStack

ReadMisuse = Callable[[str], MemoryMisuse | None]
"""Parses a report's text."""


def placed_in_process(error: MemoryMisuse, target: Target, unwinder: Unwinder) -> MemoryMisuse:
    """The printed frames lack either names or modules, so only their addresses are kept, and are looked up anew."""

    def placed(stack: PastStack | None) -> PastStack | None:
        # The sanitizer follows frame pointers, and records rubbish after code that has none.
        addresses = list(takewhile(target.is_code, _return_addresses(stack))) if stack else []
        return PastStack(frames=recorded_frames(unwinder.calls_at(addresses), target)) if addresses else stack

    return replace(error, allocated=placed(error.allocated), freed=placed(error.freed))


def _return_addresses(stack: PastStack) -> list[int]:
    """The sanitizer prints the byte before each, and prints it again for each function that was inlined there."""
    addresses = []
    for pc, group in groupby(stack.frames, key=lambda frame: frame.pc):
        frames = list(group)
        addresses += [int(pc, 16) + 1] * frames.count(frames[0]) if pc else []
    return addresses

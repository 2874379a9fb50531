"""Tells without gdb that a crash has the same stacks as one that was unwound before."""

from collections.abc import Iterator

from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.frames.stacks import native_frames
from segdbg.model.facts import Thread
from segdbg.model.stop import Fault
from segdbg.native.memory import WORD, read_words

_WORDS_SEARCHED = 4096
_FRAMES_NEEDED = 16
"""The innermost, which tell one crash from another. A large buffer can put them beyond the search."""

Place = tuple[str, int] | None
"""A library and an offset in it, which do not depend on where it was loaded."""
Landmarks = tuple[str, list[tuple[int, int, Place]]]
"""The signals and the Python stack; then for each return address, the fault, its position on the stack and itself."""


def landmarks_of(target: Target, python: Python, unwound: Thread) -> Landmarks | None:
    """Only true return addresses count. A stack also holds stale ones, which differ from crash to crash."""
    frames = native_frames(unwound)
    returns = {int(frame.pc, 16) for frame in frames if frame.pc}
    found = [
        (number, position, _place(target, word))
        for number, words in enumerate(_stacks(target))
        for position, word in enumerate(words)
        if word in returns
    ]
    searched = [range(fault.context.sp, fault.context.sp + _WORDS_SEARCHED * WORD) for fault in _faults(target)]
    needed = (int(frame.sp, 16) for frame in frames[:_FRAMES_NEEDED] if frame.sp)
    reaches_callers = all(any(sp in stack for stack in searched) for sp in needed)
    is_telling = found and reaches_callers and all(place for _, _, place in found)
    return (_outline(target, python), found) if is_telling else None


def has_landmarks(target: Target, python: Python, landmarks: Landmarks) -> bool:
    outline, returns = landmarks
    stacks = list(_stacks(target))
    return outline == _outline(target, python) and all(
        position < len(stacks[number]) and _place(target, stacks[number][position]) == place
        for number, position, place in returns
    )


def _faults(target: Target) -> list[Fault]:
    return [*target.stop.suspects, *filter(None, [target.stop.fatal])]


def _stacks(target: Target) -> Iterator[tuple[int, ...]]:
    return (read_words(target.memory, fault.context.sp, _WORDS_SEARCHED) for fault in _faults(target))


def _outline(target: Target, python: Python) -> str:
    """A thread with no Python frames is reported with another's, so then all threads count."""
    faults = _faults(target)
    threads = [python.threads[fault.tid] for fault in faults if fault.tid in python.threads]
    groups = (group for thread in threads or python.threads.values() for group in thread.groups)
    lines = [(frame.file, frame.line) for group in groups for frame in group.frames]
    return repr(([(fault.number, fault.code, _place(target, fault.context.pc)) for fault in faults], lines))


def _place(target: Target, address: int) -> Place:
    image = target.libraries.at(address)
    return (image.build_id or image.path, address - image.bias) if image else None

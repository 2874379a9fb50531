"""Which of Python's locks a blocked thread waits for, and who has it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.capture.cpython.stack.links import Call
from segdbg.capture.cpython.waiting.frame_contents import Contents, is_in
from segdbg.capture.cpython.waiting.held_locks import held_by
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.native.memory import WORD, read_words

_LOCKS = {"_thread.lock": "Lock", "_thread.RLock": "RLock"}
_BUFFERS = {"_io.BufferedWriter", "_io.BufferedReader", "_io.BufferedRandom"}

Stacks = list[tuple[int | None, list[Call]]]
"""Of threads and of their suspended tasks, each with the thread's `pthread_t`."""


class LockWait(NamedTuple):
    lock: str | None
    """`Lock`, `RLock` or `file`; None for a join."""
    owner: int | None
    """A `pthread_t`."""
    taken_at: Call | None = None


class Locks:
    def __init__(
        self,
        objects: Objects,
        instances: Instances,
        contents: Contents,
        all_stacks: Callable[[], Stacks],
        released_by_hand: Callable[[], set[int]],
    ) -> None:
        self._objects, self._instances, self._contents, self._all_stacks = objects, instances, contents, all_stacks
        self._released_by_hand = cache(released_by_hand)

    def wait_of(self, calls: list[Call], futex: int, streams: list[int]) -> LockWait | None:
        """`streams` are stdout and the like, which `print` uses without naming them."""
        instances, top = self._instances, calls[0]
        if is_in(top, "threading.py", "_shutdown"):  # the program has ended, but for its other threads
            return LockWait(None, None)
        if is_in(top, "threading.py", "join", "_wait_for_tstate_lock"):
            joined = instances.attributes(self._contents.variable(top, "self") or 0)
            return LockWait(None, instances.number(joined.get("_ident")))
        # Up to 3.13 the futex is the lock's semaphore. Later a thread parks on its own, with the lock noted before it.
        waited = {futex, *read_words(self._objects.memory, futex - WORD, 1)}
        operands = list(self._contents.operands(top))
        for lock in (*operands, *(address - instances.head for address in waited)):
            name = next((_LOCKS[kind] for kind in instances.kinds(lock) if kind in _LOCKS), None)
            if name and waited & {lock + instances.head, self._objects.word(lock + instances.head)}:
                # A condition wakes its waiters through locks of their own, which nobody holds.
                is_signal = is_in(top, "threading.py", "wait") and self._contents.variable(top, "waiter") == lock
                return None if is_signal else self._with_owner(lock, name)
        for buffer in self._buffers([*operands, *streams]):
            # The struct is private. Its lock is followed by that lock's owner.
            for lock, owner in pairwise(instances.fields(buffer)):
                if lock and lock in waited:
                    return LockWait("file", owner or None)
        return None

    def _buffers(self, files: list[int]) -> Iterator[int]:
        """A text file has its buffer among its fields."""
        instances = self._instances
        for file in files:
            with suppress(*DAMAGE):
                parts = instances.fields(file) if "_io.TextIOWrapper" in instances.kinds(file) else (file,)
                yield from (part for part in parts if _BUFFERS.intersection(instances.kinds(part)))

    def _with_owner(self, lock: int, name: str) -> LockWait:
        holders = self._holders.get(lock, [])
        if name == "RLock":
            owner = self._objects.word(lock + self._instances.head + WORD) or None
            return LockWait(name, owner, next((call for thread, call in reversed(holders) if thread == owner), None))
        # Anyone may release a Lock, so a `with` shows its holder only if no code at work does that.
        is_known = len(holders) == 1 and lock not in self._released_by_hand()
        return LockWait(name, *holders[0]) if is_known else LockWait(name, None)

    @cached_property
    def _holders(self) -> dict[int, list[tuple[int | None, Call]]]:
        holders: dict[int, list[tuple[int | None, Call]]] = {}
        for thread_id, calls in self._all_stacks():
            for lock, call in held_by(calls, self._contents, self._instances):
                holders.setdefault(lock, []).append((thread_id, call))
        return holders

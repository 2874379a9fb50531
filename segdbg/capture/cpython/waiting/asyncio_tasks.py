"""asyncio's tasks, under any event loop, and what each awaits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.runtime import ThreadState
from segdbg.capture.cpython.stack.links import Call
from segdbg.capture.cpython.waiting.frame_contents import Contents, is_in
from segdbg.capture.cpython.waiting.held_locks import has_time_limit, held_by
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.capture.cpython.waiting.reachable import Reachable
from segdbg.capture.cpython.waiting.suspended import MAX_TASKS, Suspended
from segdbg.native.memory import WORD, read_words

_IN_C = "_asyncio.Task"
_CONTEXTS = {"Context", "_contextvars.Context"}
_TIMERS = {"TimerHandle", "uvloop.loop.TimerHandle"}
_THREAD_STATE_WORDS = 256
_LARGEST_TASK = 256
_NAMES_LISTED = 3


class _Parts(NamedTuple):
    loop: int
    waiter: int
    """The future that will wake it."""
    coroutine: int
    name: int


class AsyncioTasks:
    def __init__(
        self,
        objects: Objects,
        instances: Instances,
        contents: Contents,
        threads: list[ThreadState],
        reachable: Reachable,
    ) -> None:
        self._objects, self._instances, self._contents, self._threads = objects, instances, contents, threads
        self._reachable = reachable
        self._thread_of = cache(self._find_thread)
        self._waiter_at: int | None = None
        self._names: dict[int, str | None] = {}
        """Of every task that has not ended."""
        self._found: list[Suspended] = []

    def read(self, module_globals: int) -> list[Suspended]:
        """`module_globals` are those of `asyncio.tasks`."""
        instances, waiters = self._instances, []
        for address in islice(dict.fromkeys(self._registered(module_globals)), MAX_TASKS):
            with suppress(*DAMAGE):
                loop, waiter, coroutine, label = self._parts(address)
                # From 3.12 a task that nobody named has only its number.
                name = instances.name(label) or ((number := instances.number(label)) and f"Task-{number}") or None
                calls = self._contents.awaiting(coroutine)
                # A coroutine that is compiled, as by Cython, has no frames.
                if calls or not instances.is_none(waiter):
                    thread_id = self._thread_of(loop)
                    self._found.append(
                        Suspended(
                            kind="asyncio", address=address, name=name, thread_id=thread_id, calls=calls, loop=loop
                        )
                    )
                    self._names[address] = name
                    waiters.append(waiter)
        for task, waiter in zip(self._found, waiters, strict=True):
            with suppress(*DAMAGE):
                self._follow(task, waiter)
        return self._found

    def _registered(self, module_globals: int) -> Iterator[int]:
        for name in ("_all_tasks", "_scheduled_tasks"):  # renamed in 3.12
            with suppress(*DAMAGE):
                yield from self._instances.weak_members(self._objects.find(module_globals, name))
        for thread in self._threads if self._objects.layout.minor >= 14 else ():
            yield from self._listed_by(thread)

    def _listed_by(self, thread: ThreadState) -> list[int]:
        """From 3.14 each thread has a ring of its tasks. Its place moves between releases, so it is looked for."""
        objects = self._objects
        for position, first in enumerate(read_words(objects.memory, thread.address, _THREAD_STATE_WORDS)):
            head = thread.address + position * WORD
            if first != head and read_words(objects.memory, first + WORD, 1) == (head,):
                for offset in range(WORD, _LARGEST_TASK, WORD):
                    if _IN_C in self._instances.kinds(first - offset):
                        return [node - offset for node in objects.linked(first, 0, MAX_TASKS, end=head)]
        return []

    def _parts(self, task: int) -> _Parts:
        instances = self._instances
        if _IN_C not in instances.kinds(task):
            attributes = instances.attributes(task)
            return _Parts(*(attributes.get(name, 0) for name in ("_loop", "_fut_waiter", "_coro", "_name")))
        if self._waiter_at is None:
            # The struct is private and grows in patch releases. The three fields always come just before its context.
            contexts = [n for n, word in enumerate(instances.fields(task)) if _CONTEXTS & {*instances.kinds(word)}]
            if not contexts:
                raise Corrupt
            self._waiter_at = instances.head + (contexts[-1] - 3) * WORD
        return _Parts(self._objects.word(task + instances.head), *self._objects.words(task + self._waiter_at, 3))

    def _find_thread(self, loop: int) -> int | None:
        """A running loop records its thread: asyncio's in an attribute, and uvloop's in a field."""
        instances = self._instances
        with suppress(*DAMAGE):
            recorded = {instances.number(instances.attributes(loop).get("_thread_id")), *instances.fields(loop)}
            return next((thread.thread_id for thread in self._threads if thread.thread_id in recorded), None)
        return None

    def _follow(self, task: Suspended, waiter: int) -> None:
        instances = self._instances
        if instances.is_none(waiter):
            task.awaits = "its turn"
            return
        awaited, needs_all = self._awaited(task, waiter)
        awaited = [address for address in awaited if address in self._names]
        names = [self._names[address] or "a task" for address in awaited[:_NAMES_LISTED]]
        more = f" and {len(awaited) - len(names):,} more" if len(awaited) > len(names) else ""
        task.awaits = ", ".join(names) + more or self._contents.library_call(task.calls, "/asyncio/") or "a future"
        if not awaited and task.calls and is_in(task.calls[0], "asyncio/locks.py", "acquire"):
            task.lock = self._contents.variable(task.calls[0], "self")
            awaited = self._holders.get(task.lock, [])[:2]
            needs_all = len(awaited) == 1
        if awaited and not task.has_time_limit:
            task.has_time_limit = has_time_limit(task.calls, self._contents, instances)
        if needs_all and not task.has_time_limit:
            task.blocked_by = awaited

    def _awaited(self, task: Suspended, waiter: int) -> tuple[list[int], bool]:
        """The futures that it waits for, and whether nothing but the end of them all will wake it."""
        objects, instances = self._objects, self._instances
        if waiter in self._names:
            task.cancels = [waiter]
            return task.cancels, True
        if "_GatheringFuture" in instances.kinds(waiter):
            task.cancels = list(objects.items(instances.attributes(waiter).get("_children", 0), MAX_TASKS))
            return task.cancels, True
        for call in task.calls[:1]:

            def variable(name: str, call: Call = call) -> int:
                return self._contents.variable(call, name) or 0

            if is_in(call, "asyncio/taskgroups.py", "__aexit__", "_aexit"):
                task.cancels = list(objects.members(instances.attributes(variable("self")).get("_tasks", 0)))
                return task.cancels, True
            if is_in(call, "asyncio/tasks.py", "wait_for"):  # up to 3.11, it runs its coroutine as a task
                task.cancels, task.has_time_limit = [variable("fut")], True
                return task.cancels, False
            if is_in(call, "asyncio/tasks.py", "_wait"):
                futures = list(objects.members(variable("fs")))
                needs_all = len(futures) == 1 or instances.name(variable("return_when")) != "FIRST_COMPLETED"
                return futures, needs_all and instances.is_none(variable("timeout"))
        return self._shielded(waiter), True

    def _shielded(self, waiter: int) -> list[int]:
        """`shield` gives out a future whose first callback is a closure over the real one."""
        instances = self._instances
        # A future's fields begin with its loop and its first callback, which is otherwise a method of the waiting task.
        callback = self._objects.word(waiter + instances.head + WORD)
        if "function" not in instances.kinds(callback):
            return []
        code = self._reachable.code_of(callback)
        is_shield = code.name == "_outer_done_callback" and (code.file or "").endswith("/asyncio/tasks.py")
        return [self._reachable.closure(callback).get("inner", 0)] if is_shield else []

    @cached_property
    def _holders(self) -> dict[int | None, list[int]]:
        """By `asyncio.Lock`: the tasks inside an `async with` on it. A semaphore has no one holder."""
        holders: dict[int | None, list[int]] = {}
        for task in self._found:
            for lock, _ in held_by(task.calls, self._contents, self._instances):
                if "Lock" in self._instances.kinds(lock):
                    holders.setdefault(lock, []).append(task.address)
        return holders


def timers_of(loop: int, objects: Objects, instances: Instances) -> Iterator[tuple[int, ...]]:
    """The fields of each callback that is scheduled. asyncio keeps them in a list, and uvloop in a set."""
    with suppress(*DAMAGE):
        for part in (*instances.attributes(loop).values(), *instances.fields(loop)) if loop else ():
            kind = instances.kinds(part)[:1]
            timers = (
                objects.items(part, MAX_TASKS)
                if kind == ("list",)
                else objects.members(part)
                if kind == ("set",)
                else ()
            )
            for timer in takewhile(lambda each: _TIMERS.intersection(instances.kinds(each)), timers):
                yield instances.fields(timer)

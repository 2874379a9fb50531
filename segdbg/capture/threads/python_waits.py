"""What the interpreter adds to the threads' facts: their names, the owners of Python's locks, and suspended tasks."""

import time
from functools import cached_property

from msgspec.structs import replace

from segdbg.capture.cpython.waiting.activity import Activity
from segdbg.capture.cpython.waiting.suspended import MAX_TASKS
from segdbg.capture.target import Target
from segdbg.capture.threads.python_frames import Python
from segdbg.capture.threads.source_lines import Sources
from segdbg.model.facts import Frame, Gap, Task, Thread, Wait
from segdbg.model.stop import Reason
from segdbg.native.memory import Memory, read_available

_TASKS_LISTED = 20_000
"""Further tasks are only counted, with a listed one that is like them."""
_LOOKS, _BETWEEN_LOOKS = 40, 0.005
_OBJECTS_SEARCHED = 3_000_000
_OBJECTS_SEARCHED_AT_A_CRASH = 200_000


class PythonWaits:
    """It reads all that it needs at once, so that a live process can be let go."""

    def __init__(self, target: Target, python: Python, waits: dict[int, Wait | None], *, with_locals: bool) -> None:
        self._target, self._sources = target, Sources(target)
        self._activity = activity = Activity(target.memory, python.lookup, with_locals=with_locals)
        self._idents = {tid: thread.thread_id for tid, thread in python.threads.items()}
        self._tids: dict[int | None, int | None] = {ident: tid for tid, ident in self._idents.items()}
        self._strays = {thread.thread_id for thread in python.strays}
        self._names = activity.thread_names
        self.lost_threads = activity.lost_threads() if target.process.forked else []
        self.earlier_tests = activity.earlier_tests() if target.stop.reason.is_crash else []
        self._filled: dict[int, list[Frame]] = {}
        self.tasks = [] if target.stop.reason is Reason.KILLED else self._read_tasks()
        self._waits = {tid: self._in_python(tid, wait) for tid, wait in waits.items() if wait and tid in self._idents}

    def added_to(self, thread: Thread) -> Thread:
        name = self._names.get(self._idents.get(thread.tid))
        return replace(thread, python_name=name, wait=thread.wait and self._waits.get(thread.tid or 0, thread.wait))

    def is_moving(self, thread: Thread, running: Memory) -> bool | None:
        """Whether its Python frames leave the instructions that they were stopped at. A loop returns to them."""
        if thread.tid not in self._idents:
            return None
        fields = self._activity.position_fields(self._idents[thread.tid])

        def positions(memory: Memory) -> list[bytes]:
            return [read_available(memory, field.start, len(field)) for field in fields]

        stopped_at = positions(self._target.memory)
        for _ in range(_LOOKS):
            if (now := positions(running)) != stopped_at:
                return all(now) or None  # nothing can be read once the process has ended
            time.sleep(_BETWEEN_LOOKS)
        return False

    def _in_python(self, tid: int, wait: Wait) -> Wait:
        address = int(wait.address, 16) if wait.on == "futex" and wait.address else None
        found = self._activity.lock_wait(self._idents[tid], address) if address else None
        if found is None:
            return wait
        owner = self._tids.get(found.owner)
        if found.lock is None:
            return replace(wait, on="thread", owner=owner)
        taken = self._with_sources(self._activity.frames([found.taken_at])) if found.taken_at else []
        return replace(
            wait,
            lock=found.lock,
            owner=owner,
            taken_at=replace(taken[0], locals=None) if taken else None,
            abandoned=found.owner is not None and owner is None and found.owner not in self._strays,
        )

    def _read_tasks(self) -> list[Task]:
        target, activity = self._target, self._activity
        is_urgent = target.is_live and target.stop.reason.is_crash
        limit = _OBJECTS_SEARCHED_AT_A_CRASH if is_urgent else _OBJECTS_SEARCHED
        activity.find_tasks(target.regions, self._thread_at, limit)
        if not (activity.saw_all_greenlets or is_urgent):
            why = f"only {limit:,} of the process's objects were searched for them"
            target.gaps.append(Gap(what="some greenlets, perhaps", why=why))
        if len(activity.tasks) >= MAX_TASKS:
            target.gaps.append(Gap(what="some tasks", why=f"only the first {MAX_TASKS:,} were read"))
        tasks: list[Task] = []
        listed_at: dict[int, int] = {}
        awaited = {address for each in activity.tasks for address in each.blocked_by}
        for each in activity.tasks:
            frames = self._with_sources(activity.frames(each.calls))
            may_be_in_cycle = each.blocked_by and each.address in awaited
            if len(tasks) >= _TASKS_LISTED and id(frames) in listed_at and not may_be_in_cycle:
                alike = tasks[listed_at[id(frames)]]
                tasks[listed_at[id(frames)]] = replace(alike, count=alike.count + 1)
                continue
            listed_at[id(frames)] = len(tasks)
            tasks.append(
                Task(
                    kind=each.kind,
                    name=each.name,
                    id=hex(each.address),
                    tid=self._tids.get(each.thread_id),
                    awaits=each.awaits,
                    blocked_by=[hex(address) for address in each.blocked_by],
                    may_be_cancelled=each.may_be_cancelled,
                    frames=frames,
                )
            )
        return tasks

    def _with_sources(self, frames: list[Frame]) -> list[Frame]:
        """Stacks that are alike come as one list, and stay so."""
        if id(frames) not in self._filled:
            self._filled[id(frames)] = self._sources.fill(frames)
        return self._filled[id(frames)]

    def _thread_at(self, address: int) -> int | None:
        region = self._target.region_at(address)
        return self._by_stack.get(region.start) if region else None

    @cached_property
    def _by_stack(self) -> dict[int, int | None]:
        regions = {tid: self._target.region_at(context.sp) for tid, context in self._target.stop.contexts.items()}
        return {region.start: self._idents.get(tid) for tid, region in regions.items() if region}

"""The way in to this package: a stopped interpreter's thread names, locks and tasks."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from segdbg.analysis.waits import cycles
from segdbg.capture.cpython import pytest_session
from segdbg.capture.cpython.builds.layout import layout_of
from segdbg.capture.cpython.builds.version import Lookup, identify
from segdbg.capture.cpython.cached_sources import Sources
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.capture.cpython.reprs import Reprs
from segdbg.capture.cpython.runtime import Runtime
from segdbg.capture.cpython.stack.frame_groups import describe
from segdbg.capture.cpython.stack.links import Activation, Call, Links
from segdbg.capture.cpython.state import calls_of
from segdbg.capture.cpython.sys_module import SysModule
from segdbg.capture.cpython.waiting.asyncio_tasks import AsyncioTasks, timers_of
from segdbg.capture.cpython.waiting.frame_contents import Contents, is_in
from segdbg.capture.cpython.waiting.greenlets import Greenlets
from segdbg.capture.cpython.waiting.held_locks import has_time_limit
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.capture.cpython.waiting.reachable import Reachable
from segdbg.capture.cpython.waiting.suspended import Suspended
from segdbg.capture.cpython.waiting.thread_locks import Locks, LockWait, Stacks
from segdbg.model.facts import Frame
from segdbg.native.memory import WORD, Memory, Region


class Activity:
    """Threads go by their `pthread_t`. Whatever is damaged counts as absent."""

    def __init__(self, memory: Memory, lookup: Lookup, *, with_locals: bool) -> None:
        build = identify(memory, lookup)
        self._objects = objects = Objects(memory, layout_of(build.name, memory, build.runtime))
        self._runtime = Runtime(objects, build.runtime)
        self._states = list(self._runtime.thread_states())
        self._sys = SysModule(objects, self._runtime.interpreters[-1] if self._runtime.interpreters else 0)
        self._links, self._instances = Links(objects), Instances(objects)
        self._contents = Contents(self._links, self._instances)
        self._reachable = Reachable(self._links, self._instances, self._contents)
        self._locks = Locks(objects, self._instances, self._contents, self._all_stacks, self._released_by_hand)
        self._sources, self._reprs = Sources(objects, self._sys), Reprs(objects) if with_locals else None
        self._calls = cache(self._read_calls)
        self._described: dict[Hashable, list[Frame]] = {}
        self.tasks: list[Suspended] = []
        self.saw_all_greenlets = True

    def find_tasks(self, regions: list[Region], thread_at: Callable[[int], int | None], most_objects: int) -> None:
        """Call it before `lock_wait`, since a suspended task may hold a thread's lock."""
        if module := self._sys.module_globals("asyncio.tasks"):
            tasks = AsyncioTasks(self._objects, self._instances, self._contents, self._states, self._reachable)
            self.tasks += tasks.read(module)
        if self._sys.module_globals("greenlet"):
            reader = Greenlets(self._links, self._instances, self._contents, most_objects)
            greenlets = reader.read(self._runtime.collectors(), regions, thread_at)
            for each in greenlets:  # gevent makes each `threading.Thread` a greenlet, with its address as its id
                each.name = each.name or self.thread_names.get(each.address)
            self.tasks += greenlets
            self.saw_all_greenlets = reader.is_complete
        if next(cycles({task.address: task.blocked_by for task in self.tasks if task.blocked_by}), None):
            self._end_waits_that_may_end()

    def _end_waits_that_may_end(self) -> None:
        """It takes a search of every frame and timer, so it is done only for a cycle."""
        reachable = self._reachable
        timers = [
            timer
            for loop in {task.loop for task in self.tasks}
            for timer in timers_of(loop, self._objects, self._instances)
        ]
        other_threads = {state.thread_id for state in self._states} - {task.thread_id for task in self.tasks}
        awake = [*map(self._calls, other_threads), *(task.calls for task in self.tasks if self._will_wake(task))]
        in_reach = reachable.by_frames("cancel", (call for calls in awake for call in calls))
        cancelled = {task.address for task in self.tasks if task.has_time_limit}
        released = self._released_by_hand()
        for timer in timers:
            cancelled |= reachable.by_callback("cancel", timer)
            released |= reachable.by_callback("release", timer)
        for task in self.tasks:
            if task.lock in released:
                task.blocked_by = []
        for task in _cancelled_with(cancelled, self.tasks):
            task.blocked_by = []
        for task in _cancelled_with(in_reach, self.tasks):
            task.may_be_cancelled = True

    def _will_wake(self, task: Suspended) -> bool:
        """Whether time will end its wait. That of `as_completed` is assumed to have a limit."""
        with suppress(*DAMAGE):
            for call in task.calls:
                limit = is_in(call, "asyncio/tasks.py", "wait", "wait_for") and self._contents.variable(call, "timeout")
                if is_in(call, "asyncio/tasks.py", "sleep", "_wait_for_one") or (
                    limit and not self._instances.is_none(limit)
                ):
                    return True
            return has_time_limit(task.calls, self._contents, self._instances)
        return False

    def _released_by_hand(self) -> set[int]:
        return self._reachable.by_frames("release", (call for _, calls in self._all_stacks() for call in calls))

    @cached_property
    def thread_names(self) -> dict[int | None, str | None]:
        instances, names = self._instances, {}
        with suppress(*DAMAGE):
            active = self._in_threading("_active")
            for ident, thread in self._objects.entries(active) if active else ():
                names[instances.number(ident)] = instances.name(instances.attributes(thread).get("_name"))
        return names

    def lost_threads(self) -> list[str]:
        """The names of the threads that were started and are not here, as after a fork."""
        instances, lost, here = self._instances, [], {state.thread_id for state in self._states}
        with suppress(*DAMAGE):
            for thread in map(instances.attributes, instances.weak_members(self._in_threading("_dangling"))):
                ident, name = instances.number(thread.get("_ident")), instances.name(thread.get("_name"))
                if ident and name and ident not in here:
                    lost.append(name)
        return sorted(lost)

    def earlier_tests(self) -> list[str]:
        with suppress(*DAMAGE):
            if self._sys.module_globals("_pytest.runner"):
                calls = [call for state in self._states for call in self._calls(state.thread_id)]
                return pytest_session.earlier_tests(calls, self._objects, self._instances, self._contents)
        return []

    def lock_wait(self, thread_id: int, futex: int) -> LockWait | None:
        with suppress(*DAMAGE):
            if calls := self._calls(thread_id):
                return self._locks.wait_of(calls, futex, self._sys.streams())
        return None

    def position_fields(self, thread_id: int) -> list[range]:
        """The memory that says where each of a thread's frames is. It changes when the thread goes on."""
        layout = self._objects.layout
        size = 4 if layout.minor <= 10 else WORD
        starts = (call.address + layout.frame_position for call in self._calls(thread_id))
        return [range(start, start + size) for start in starts]

    def frames(self, calls: list[Call]) -> list[Frame]:
        """Stacks that are alike share one list."""
        key = tuple((call.address if self._reprs else 0, call.code, call.offset) for call in calls)
        if key not in self._described:
            self._described[key] = describe([Activation(None, [*calls])], self._sources, self._reprs)[0].frames
        return self._described[key]

    def _in_threading(self, name: str) -> int | None:
        module = self._sys.module_globals("threading")
        return self._objects.find(module, name) if module else None

    def _read_calls(self, thread_id: int) -> list[Call]:
        states = (state for state in self._states if state.thread_id == thread_id)
        activations = (activation for state in states for activation in calls_of(self._links, state))
        return [call for activation in activations for call in activation.calls if isinstance(call, Call)]

    def _all_stacks(self) -> Stacks:
        stacks: Stacks = [(each, self._calls(each)) for each in {state.thread_id for state in self._states}]
        return stacks + [(task.thread_id, task.calls) for task in self.tasks]


def _cancelled_with(addresses: set[int], tasks: list[Suspended]) -> Iterator[Suspended]:
    """The tasks among them, and those that cancelling them would cancel."""
    by_address, left = {task.address: task for task in tasks}, [*addresses]
    while left:
        if task := by_address.pop(left.pop(), None):
            yield task
            left += task.cancels

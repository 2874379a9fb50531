"""Which thread waits for which, and which task."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from segdbg.model.facts import Facts, Task, Thread

K = TypeVar("K", bound=Hashable)


def awaited_thread(thread: Thread, facts: Facts) -> int | None:
    """The thread that must act before this one can go on. A wait that gives up by itself depends on none."""
    wait = thread.wait
    # CPython waits for the GIL in timed rounds, but for ever, and may be caught between two of them.
    if wants_gil(thread):
        holder = facts.interpreter.gil_holder if facts.interpreter else None
        return wait.owner if wait and wait.on == "gil" and wait.owner else holder
    return wait.owner if wait and not wait.timed else None


def wants_gil(thread: Thread) -> bool:
    return thread.gil == "waiting" or (thread.wait is not None and thread.wait.on == "gil")


def find_cycle(facts: Facts) -> list[Thread]:
    """Threads that each wait for the next, and the last for the first; empty if there are none."""
    by_tid: dict[int | None, Thread] = {thread.tid: thread for thread in facts.threads if thread.tid is not None}
    found = cycles({tid: [awaited_thread(thread, facts)] for tid, thread in by_tid.items()})
    # A thread stopped just as it takes or drops the GIL can seem to wait for itself.
    return next(
        (each for each in ([by_tid[tid] for tid in tids] for tids in found) if not all(map(wants_gil, each))), []
    )


def find_task_cycle(facts: Facts) -> list[Task]:
    """The same for tasks. It begins with the first by name, so that it reads alike in every run."""
    return _task_cycle(task for task in facts.tasks if not task.may_be_cancelled) or _task_cycle(facts.tasks)


def _task_cycle(tasks: Iterable[Task]) -> list[Task]:
    by_id = {task.id: task for task in tasks if task.id and task.blocked_by}
    cycle = [by_id[each] for each in next(cycles({key: task.blocked_by for key, task in by_id.items()}), [])]
    first = min(range(len(cycle)), key=lambda position: cycle[position].name or "", default=0)
    return cycle[first:] + cycle[:first]


def cycles(awaited: Mapping[K, Sequence[K]]) -> Iterator[list[K]]:
    """Depth first and without recursion, since a chain of tasks can be thousands long."""
    cleared: set[K] = set()
    for start in awaited:
        path = {} if start in cleared else {start: iter(awaited[start])}
        while path:
            last = next(reversed(path))
            for following in path[last]:
                if following in path:
                    yield list(path)[list(path).index(following) :]
                elif following in awaited and following not in cleared:
                    path[following] = iter(awaited[following])
                    break
            else:
                cleared.add(path.popitem()[0])

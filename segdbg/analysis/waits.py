"""Which thread waits for which."""

from segdbg.model.facts import Facts, Thread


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
    by_tid = {thread.tid: thread for thread in facts.threads if thread.tid is not None}
    cleared: set[int] = set()
    for start in by_tid:
        path: dict[int, Thread] = {}
        tid: int | None = start
        while tid is not None and tid in by_tid and tid not in cleared and tid not in path:
            path[tid] = by_tid[tid]
            tid = awaited_thread(by_tid[tid], facts)
        if tid is not None and tid in path:
            cycle = list(path.values())[list(path).index(tid) :]
            # A thread stopped just as it takes or drops the GIL can seem to wait for itself.
            if not all(map(wants_gil, cycle)):
                return cycle
        cleared.update(path)
    return []

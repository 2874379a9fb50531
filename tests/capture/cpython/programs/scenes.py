"""`scenes.py NAME` parks in the situation that the function NAME sets up."""
# ruff: noqa: F841

import atexit
import collections
import gc
import os
import signal
import sys
import threading

from parking import park, stack, start_blocked

kept = []


def deep(depth):
    sys.setrecursionlimit(int(depth) + 100)

    def descend(remaining):
        return descend(remaining - 1) if remaining else park()

    descend(int(depth))


def many_threads(count):
    for _ in range(int(count)):
        start_blocked(lambda block: block())
    park(native_id=threading.get_native_id())


def thrown():
    def inner():
        try:
            yield
        except KeyError:
            park()

    def outer():
        yield from inner()

    generator = outer()
    next(generator)
    generator.throw(KeyError)


def collecting():
    class Cycle:
        def __del__(self):
            park()

    cycle = Cycle()
    cycle.itself = cycle
    del cycle
    gc.collect()


def at_exit():
    atexit.register(park)


def joining():
    def wait_for_shutdown():
        while "_shutdown" not in repr(stack(sys._current_frames().get(threading.main_thread().ident))):
            os.sched_yield()
        park()

    threading.Thread(target=wait_for_shutdown).start()


def finalizing():
    class Late:
        def __del__(self, write=os.write, kill=os.kill, pid=os.getpid(), stop=signal.SIGSTOP):  # noqa: B008
            write(1, b"{}\n")
            kill(pid, stop)

    kept.append(Late())


def subinterpreter():
    import _testcapi

    _testcapi.run_in_subinterp("from parking import park\ndef inside(): park()\ninside()")


def large_values():
    class list:
        def __repr__(self):
            raise SystemExit("code was run")

    def holder():
        text, data, huge, numbers = "x" * 10**6, b"y" * 10**6, 1 << 100_000, [*range(10**5)]
        table, texts, cycle = dict.fromkeys(range(70_000)), ["z" * 150] * 5, []
        impostor, subclass, function = list(), collections.OrderedDict(a=1), len
        cycle.append(cycle)
        crowded()

    source = "def crowded():\n" + "".join(f" v{number} = {number}\n" for number in range(80)) + " park()"
    namespace = {"park": park}
    exec(source, namespace)
    crowded = namespace["crowded"]
    holder()


globals()[sys.argv[1]](*sys.argv[2:])

"""Greenlets that hang, and healthy ones that look like them. The argument names the scene."""

import os
import sys

import gevent
import gevent.lock
import gevent.queue
import gevent.thread

greenlets = {}


def start(name, work, *arguments):
    greenlets[name] = gevent.spawn(work, *arguments)
    greenlets[name].name = name


def step(name, timeout=None):
    greenlets[name].join(timeout)  # JOINS


def cycle(timeout=None):
    start("orders", step, "stock", timeout)
    start("stock", step, "orders")


def with_time_limit():
    cycle(600)


def through_joinall(wait=gevent.joinall):
    def gather():
        wait([greenlets[name] for name in ("done", "timer", "stock")])

    start("done", int)
    start("timer", gevent.sleep, 600)
    start("orders", gather)
    start("stock", step, "orders")
    for _ in range(5):
        gevent.sleep(0.001)


def joinall_with_time_limit():
    through_joinall(lambda them: gevent.joinall(them, timeout=600))


def joinall_of_some():
    through_joinall(lambda them: gevent.joinall(them, count=2))


def first_to_end():
    def wait(them):
        for _ in gevent.iwait(them[1:]):
            break

    through_joinall(wait)


def transfer(source, target, timeout):
    with source:
        gevent.sleep(0)
        with gevent.Timeout(timeout), target:
            pass


def opposite_locks(kind=gevent.thread.allocate_lock, timeout=None):
    first, second = kind(), kind()
    start("orders", transfer, first, second, timeout)
    start("stock", transfer, second, first, None)
    for _ in range(5):
        gevent.sleep(0.001)


def opposite_rlocks():
    opposite_locks(gevent.lock.RLock)


def locks_with_time_limit():
    opposite_locks(timeout=600)


def released_by_hand():
    def step_aside():
        with lock:
            lock.release()
            greenlets["stock"].join()

    lock = gevent.thread.allocate_lock()
    start("orders", step_aside)
    start("stock", lambda: lock.acquire() and lock.acquire())


def consume(work):
    work.get()


def idle():
    for number in range(3):
        start(f"worker-{number}", consume, gevent.queue.Queue())
    start("orders", step, "worker-0")


globals()[sys.argv[1]]()
gevent.get_hub().loop.run_callback(lambda: print(os.getpid(), flush=True))
gevent.sleep(600)

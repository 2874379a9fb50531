"""Threads that hang on Python's locks, and healthy ones that look like them. The argument names the scene."""

import contextlib
import logging
import os
import queue
import sys
import threading
import time

both = threading.Barrier(2)


def start(name, work, *arguments):
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def ready():
    print(os.getpid(), flush=True)


def transfer(source, target):
    with source:  # TAKES
        both.wait()
        with target:  # WAITS
            pass


def opposite(kind=threading.Lock):
    first, second = kind(), kind()
    start("payer", transfer, first, second)
    payee = start("payee", transfer, second, first)
    ready()
    payee.join()


def opposite_rlocks():
    opposite(threading.RLock)


def opposite_conditions():
    opposite(lambda: threading.Condition(threading.Lock()))


def through_contextmanager():
    @contextlib.contextmanager
    def locked(lock):
        with lock:
            yield

    first, second = threading.Lock(), threading.Lock()
    start("payer", transfer, locked(first), locked(second))
    start("payee", transfer, locked(second), locked(first))
    ready()
    sys.stdin.read()


def joins_under_lock():
    lock = threading.Lock()
    with lock:
        worker = start("worker", lock_and_go, lock)
        ready()
        worker.join()


def lock_and_go(lock):
    with lock:
        pass


def twice():
    lock = threading.Lock()
    with lock:
        ready()
        lock_and_go(lock)


def released_by_hand(release=lambda lock: lock.release()):
    def hold_for_a_while():
        lock.acquire()
        both.wait()
        time.sleep(600)

    lock = threading.Lock()
    with lock:
        release(lock)
        start("slow", hold_for_a_while)
        both.wait()
        worker = start("worker", lock_and_go, lock)
        ready()
        worker.join()


def released_by_a_timer():
    lock = threading.Lock()
    with lock:
        threading.Timer(600, lock.release).start()
        ready()
        lock_and_go(lock)


def owner_ended():
    lock = threading.RLock()
    start("careless", lock.acquire).join()
    ready()
    lock_and_go(lock)


def hold(lock):
    with lock:
        both.wait()
        time.sleep(600)


def slow_holder():
    lock = threading.Lock()
    start("slow", hold, lock)
    both.wait()
    start("patient", lock_and_go, lock)
    ready()
    lock_and_go(lock)


def with_time_limit():
    def try_for(source, target):
        with source:
            both.wait()
            target.acquire(timeout=600)

    first, second = threading.Lock(), threading.Lock()
    start("payer", try_for, first, second)
    ready()
    transfer(second, first)


def idle_pool():
    def wait_for_news():
        with news:
            news.wait()

    work, news = queue.Queue(), threading.Condition()
    start("reader", wait_for_news)
    start("worker", work.get)
    ready()
    wait_for_news()


def forked(kind=threading.Lock, child=lock_and_go):
    lock = kind()
    start("logger", hold, lock)
    both.wait()
    if os.fork() == 0:
        ready()
        child(lock)
    os.wait()


def forked_rlock():
    forked(threading.RLock)


def forked_rlock_and_new_thread():
    def child(lock):
        start("feeder", queue.Queue().get)
        lock_and_go(lock)

    forked(threading.RLock, child)


def forked_and_idle():
    forked(child=lambda _: threading.Event().wait())


def forked_while_printing(say=print):
    """The pipe is full, so the thread stays inside its write."""
    reader, writer = os.pipe()
    announce = os.fdopen(os.dup(1), "w")
    sys.stdout = os.fdopen(writer, "w")
    start("logger", print, "x" * (1 << 20))
    os.read(reader, 1)
    if say is None or os.fork() == 0:
        print(os.getpid(), file=announce, flush=True)
        (say or print)("x" * (1 << 20))
    os.wait()


def forked_while_logging():
    def log(text):
        logging.basicConfig(stream=sys.stdout)
        sys.stdout = None
        logging.error(text)

    forked_while_printing(log)


def slow_reader():
    forked_while_printing(None)


def forked_and_ending():
    def end(_):
        threading.Thread(target=queue.Queue().get).start()
        sys.exit()

    forked(child=end)


def forked_with_its_own_holder():
    def hold_and_wait(lock):
        lock.acquire()
        taken.set()
        threading.Event().wait()

    def child(_):
        lock = threading.Lock()
        start("holder", hold_and_wait, lock)
        taken.wait()
        lock_and_go(lock)

    taken = threading.Event()
    forked(child=child)


def without_with():
    def transfer(source, target):
        source.acquire()
        both.wait()
        target.acquire()  # ACQUIRES

    first, second = threading.Lock(), threading.Lock()
    start("payer", transfer, first, second)
    payee = start("payee", transfer, second, first)
    ready()
    payee.join()


globals()[sys.argv[1]]()

"""asyncio tasks that hang, and healthy ones that look like them. The arguments name the scene, and maybe `uvloop`."""

import asyncio
import functools
import os
import sys
import threading

tasks = {}


def start(name, coroutine):
    tasks[name] = asyncio.ensure_future(coroutine)
    tasks[name].set_name(name)


async def result_of(name, wrap):
    return await wrap(tasks[name])  # AWAITS


async def step(name, wrap=lambda task: task):
    await asyncio.sleep(0)
    return await result_of(name, wrap)


async def cycle(wrap=lambda task: task):
    start("orders", step("stock", wrap))
    start("stock", step("orders"))


async def through_gather():
    await cycle(lambda task: asyncio.gather(asyncio.sleep(600), task))


async def through_wait():
    await cycle(lambda task: asyncio.wait([task]))


async def through_shield():
    await cycle(asyncio.shield)


async def through_group():
    async def parent():
        async with asyncio.TaskGroup() as group:
            group.create_task(step("orders"), name="stock")

    start("orders", parent())


async def with_time_limit():
    await cycle(lambda task: asyncio.wait_for(task, 600))


async def first_completed():
    start("timer", asyncio.sleep(600))
    await cycle(lambda task: asyncio.wait([task, tasks["timer"]], return_when=asyncio.FIRST_COMPLETED))


async def transfer(source, target):
    async with source:
        await asyncio.sleep(0)
        async with target:
            pass


async def opposite_locks(kind=asyncio.Lock):
    first, second = kind(), kind()
    start("orders", transfer(first, second))
    start("stock", transfer(second, first))


async def locks_with_time_limit(limit=lambda work: asyncio.wait_for(work, 600)):
    first, second = asyncio.Lock(), asyncio.Lock()
    start("orders", limit(transfer(first, second)))
    start("stock", limit(transfer(second, first)))


async def locks_with_no_time_limit():
    async def limit(work):
        async with asyncio.timeout(None):
            await work

    await locks_with_time_limit(limit)


async def shielded_and_slow():
    async def wait_for_stock():
        await asyncio.shield(tasks["stock"])

    start("stock", asyncio.sleep(600))
    start("orders", wait_for_stock())


async def released_later(callback=lambda lock: (lock.release,)):
    lock = asyncio.Lock()
    start("orders", transfer(lock, lock))
    start("stock", step("orders"))
    asyncio.get_running_loop().call_later(600, *callback(lock))


async def released_later_by_a_closure():
    await released_later(lambda lock: (lambda: lock.release(),))


async def released_later_by_a_function():
    await released_later(lambda lock: (functools.partial(asyncio.Lock.release), lock))


async def released_by_hand():
    async def step_aside():
        async with lock:
            lock.release()
            await tasks["stock"]

    async def take_twice():
        await lock.acquire()  # as a signal, which anyone may give
        await lock.acquire()

    lock = asyncio.Lock()
    start("orders", step_aside())
    start("stock", take_twice())


async def cancelled_later():
    await opposite_locks()
    asyncio.get_running_loop().call_later(600, tasks["stock"].cancel)


async def with_a_watchdog():
    async def watch():
        await asyncio.sleep(600)
        tasks["stock"].cancel()

    await opposite_locks()
    start("watchdog", watch())


async def given_up_on():
    async def supervise():
        _, pending = await asyncio.wait([tasks["orders"], tasks["stock"]], timeout=600)
        for task in pending:
            task.cancel()

    await opposite_locks()
    start("supervisor", supervise())


async def cancelled_by_a_thread():
    def watch():
        loop.call_soon_threadsafe(tasks["stock"].cancel)

    await opposite_locks()
    loop = asyncio.get_running_loop()
    threading.Timer(600, watch).start()


async def opposite_locks_partly_by_hand():
    async def take(first, second):
        async with first:
            await asyncio.sleep(0)
            await second.acquire()
            second.release()

    one, other = asyncio.Lock(), asyncio.Lock()
    start("orders", take(one, other))
    start("stock", take(other, one))


async def beside_other_timers():
    await opposite_locks()
    start("other", asyncio.sleep(600))
    loop = asyncio.get_running_loop()
    loop.call_later(600, asyncio.Lock().release)
    loop.call_later(600, tasks["other"].cancel)
    loop.call_later(600, print, tasks)
    loop.call_later(600, tasks["stock"].cancel).cancel()


async def with_an_outer_time_limit(wrap=lambda work: work):
    async def gather():
        await wrap(asyncio.gather(tasks["orders"], tasks["stock"]))

    await opposite_locks()
    start("outer", asyncio.wait_for(gather(), 600))


async def shielded_from_an_outer_time_limit():
    await with_an_outer_time_limit(asyncio.shield)


async def without_with():
    async def take():
        await lock.acquire()  # ACQUIRES

    lock = asyncio.Lock()
    await lock.acquire()
    start("orders", take())


async def slow_holder():
    async def hold():
        async with lock:
            await asyncio.sleep(600)

    lock = asyncio.Lock()
    start("stock", hold())
    start("orders", transfer(asyncio.Lock(), lock))


async def rows(work):
    yield await work.get()


async def consume(work):
    async for _ in rows(work):
        pass


async def idle(count=3):
    work = asyncio.Queue()
    for number in range(count):
        start(f"worker-{number}", consume(work))
    start("orders", step("worker-0"))


async def idle_crowd():
    await idle(10_000)


async def crowd():
    await idle_crowd()
    await cycle()


async def main():
    await globals()[sys.argv[1]]()
    for _ in range(10):
        await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(lambda: print(os.getpid(), flush=True))
    await asyncio.Event().wait()


__import__(sys.argv[2] if sys.argv[2:] else "asyncio").run(main())

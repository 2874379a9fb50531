"""asyncio tasks that hang, and healthy ones that look like them. The arguments name the scene, and maybe `uvloop`."""

import asyncio
import os
import sys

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

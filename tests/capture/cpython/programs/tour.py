"""Parks beneath one of each kind of frame, with a local of each kind of value."""

import linecache
import sys

from parking import park, start_blocked

CELL = "/job/ipykernel_7/123.py"
CELL_TEXT = "def in_cell(then):\n    return then()  # naïve\n"


class Text(str):
    pass


class Plain:
    def __init__(self):
        self.first = 1
        self.second = "two"


def values(argument, captured=7):
    nothing, yes, no = None, True, False
    zero, negative, big, real = 0, -5, -(3**200), 2.5e-300
    plain, latin, wide, widest, lone = "it's\n", "é", "名前", "🐍", "\udcff"
    data, empties = b"\x00\xff", ((), [], {}, set(), frozenset(), "", b"")
    single, nested, frozen = (1,), [1, (2, {"k": 3})], frozenset([8])
    by_number, by_name, attributes = {1: 2, 3: 4, 5: 6}, {"a": 1, "b": 2}, Plain().__dict__
    members, sparse = {1, 2, 3}, dict.fromkeys(range(300))
    for key in range(298):
        del sparse[key]
    del by_number[3], key
    members.remove(2)
    park(locals={name: repr(value) for name, value in locals().items()})
    return lambda: captured


def closure():
    shared = [1]

    def inner():
        values("first")
        return shared

    inner()


class Built:
    def __init__(self, then):
        then()


def construct():
    # After a few rounds, 3.13 and later call __init__ by way of a frame of their own.
    for step in [int] * 200 + [closure]:
        Built(step)


def générer():
    yield sorted(
        [1],
        key=lambda _: construct(),
    )


def delegate():
    yield from générer()


async def awaited():
    next(delegate())


async def awaiting():
    await awaited()


def odd_file():
    awaiting().send(None)


def waits(block):
    block()


odd_file.__code__ = odd_file.__code__.replace(co_filename=Text("/job/名\udcff.py"))
linecache.cache[CELL] = (len(CELL_TEXT), None, CELL_TEXT.splitlines(True), CELL)
exec(compile(CELL_TEXT, CELL, "exec"))
sys.path[:] = ["/job", "/job/données"]
start_blocked(waits)
globals()["in_cell"](odd_file)

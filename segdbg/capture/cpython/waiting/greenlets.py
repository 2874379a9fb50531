"""Suspended greenlets. Nothing lists them, so they are looked for among all of the collector's objects."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.objects import DAMAGE
from segdbg.capture.cpython.stack.links import Call, Links
from segdbg.capture.cpython.waiting.frame_contents import Contents
from segdbg.capture.cpython.waiting.held_locks import held_by
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.capture.cpython.waiting.suspended import MAX_TASKS, Suspended
from segdbg.native.memory import SMALLEST_PAGE, WORD, Region, read_available, read_words

_GREENLET = "greenlet.greenlet"
_TIMEOUT = "Timeout"
_JOINALL = "gevent._gevent_c_hub_primitives._WaitIterator"
_LOCKS = frozenset({"LockType", "RLock", "_RLock"})
_GENERATION = 3 * WORD  # sizeof(struct gc_generation)
_LINK_AND_TYPE = struct.Struct("<Q16xQ")  # the collector's header, and then the object's
_SEGMENT = 32 << 20  # MI_SEGMENT_SIZE
_OBJECTS_IN_A_PAGE = 64  # about
_GC_BITS, _TRACKED = 11, 1  # in a free-threaded object's header
_STATE_WORDS = 24
"""How far into greenlet's private struct the top frame and the bounds of the stack are looked for."""
_MOST_FRAMES = 10_000


class Greenlets:
    def __init__(self, links: Links, instances: Instances, contents: Contents, most_objects: int) -> None:
        self._most_objects = most_objects
        self._links, self._instances, self._contents = links, instances, contents
        self._objects, self._layout = links.objects, links.objects.layout
        self._is_wanted = cache(lambda kind: not {_GREENLET, _TIMEOUT, _JOINALL}.isdisjoint(instances.lineage(kind)))
        self.is_complete = True

    def read(
        self, collectors: list[int], regions: list[Region], thread_at: Callable[[int], int | None]
    ) -> list[Suspended]:
        """`thread_at` gives the thread whose C stack has an address."""
        found, timed, joinalls = {}, set[int](), []
        addresses = self._in_segments(regions) if self._layout.gc_permanent == ABSENT else self._in_lists(collectors)
        for address in islice(addresses, 2 * MAX_TASKS):
            with suppress(*DAMAGE):
                if _TIMEOUT in self._instances.kinds(address):
                    timed.update(self._woken_by(address))
                    continue
                if _JOINALL in self._instances.kinds(address):
                    joinalls.append(address)
                    continue
                state = self._state(address)
                frame = next((word for word in state if self._instances.kinds(word)[:1] == ("frame",)), None)
                if frame:  # one that runs, has not begun or has ended keeps none
                    found[address] = Suspended(
                        kind="greenlet",
                        address=address,
                        name=self._instances.name(self._instances.attributes(address).get("name")),
                        thread_id=next(filter(None, map(thread_at, state)), None),
                        calls=(calls := self._calls(frame)),
                        awaits=self._contents.library_call(calls, "/gevent/"),
                    )
        for joined in found.values():
            with suppress(*DAMAGE):
                for waiter in filter(None, map(found.get, self._joiners(joined.address))):
                    waiter.awaits = joined.name or "another greenlet"
                    if waiter.address not in timed:
                        waiter.blocked_by = [joined.address]
        for joinall in joinalls:
            with suppress(*DAMAGE, ValueError):
                self._follow_joinall(joinall, found, timed)
        self._follow_locks([each for each in found.values() if each.address not in timed], found.values())
        return list(found.values())

    def _follow_joinall(self, iterator: int, found: dict[int, Suspended], timed: set[int]) -> None:
        """`joinall`, `wait` and `iwait` share it. Its fields end with its waiter, and what is unpacked here."""
        instances, fields = self._instances, self._instances.fields(iterator)
        at = next((n for n, word in enumerate(fields) if instances.kinds(word)[:1] in (("list",), ("tuple",))), 0)
        waker, _switch, timeout, objects, _timer, further = fields[at - 3 : at + 3]
        (waiter,) = filter(None, map(found.get, instances.fields(waker)))
        awaited = list(self._objects.items(objects, MAX_TASKS))
        if not (pending := [each for each in awaited if each in found]):
            return
        name = found[pending[0]].name
        waiter.awaits = f"{len(pending):,} greenlets" if pending[1:] else name or "another greenlet"
        is_iterating = bool(waiter.calls) and iterator in self._contents.operands(waiter.calls[0])
        needs_all = further + 1 == len(pending) and not (is_iterating and pending[1:])
        has_other_way = any(_GREENLET not in instances.kinds(each) for each in awaited) or waiter.address in timed
        if needs_all and instances.is_none(timeout) and not has_other_way:
            waiter.blocked_by = pending

    def _follow_locks(self, waiters: list[Suspended], everyone: Iterable[Suspended]) -> None:
        """Monkey-patching puts gevent's locks in the place of threading's. A semaphore has no one holder."""
        contents, instances, wanted = self._contents, self._instances, []
        for waiter in waiters:
            with suppress(*DAMAGE):
                acquiring = takewhile(lambda call: call.code.name in ("acquire", "__enter__"), waiter.calls)
                owners = (contents.variable(call, "self") or 0 for call in acquiring)
                wanted += [(waiter, lock) for lock in owners if _LOCKS.intersection(instances.kinds(lock))]
        holders: dict[int, set[int]] = {}
        for each in everyone if wanted else ():
            for lock, _ in held_by(each.calls, contents, instances):
                holders.setdefault(lock, set()).add(each.address)
        for waiter, lock in wanted:
            if len(holders.get(lock, ())) == 1:
                waiter.awaits, waiter.blocked_by, waiter.lock = "Lock.acquire", [*holders[lock]], lock

    def _in_lists(self, collectors: list[int]) -> Iterator[int]:
        read, is_wanted, unpack = self._objects.memory.read, self._is_wanted, _LINK_AND_TYPE.unpack
        left = self._most_objects
        for collector in collectors:
            permanent = collector + self._layout.gc_permanent
            # Up to 3.13 a pointer lies between the three generations and the permanent one.
            first = permanent - 3 * _GENERATION - (WORD if self._layout.minor <= 13 else 0)
            for head in (first, first + _GENERATION, first + 2 * _GENERATION, permanent):
                with suppress(*DAMAGE):
                    node = self._objects.word(head) & ~3
                    while node != head and (left := left - 1) > 0:
                        following, kind = unpack(read(node, _LINK_AND_TYPE.size))
                        if is_wanted(kind):
                            yield node + 2 * WORD
                        node = following & ~3
        self.is_complete = left > 0

    def _in_segments(self, regions: list[Region]) -> Iterator[int]:
        """A free-threaded build keeps no lists. Its objects are in mimalloc's segments, which state their size."""
        memory, layout, left = self._objects.memory, self._layout, self._most_objects
        for region in (region for region in regions if "w" in region.permissions and not region.path.startswith("/")):
            for segment in range(-(-region.start // _SEGMENT) * _SEGMENT, region.end, _SEGMENT):
                if _SEGMENT not in read_words(memory, segment, 8):
                    continue
                for page in range(segment, min(segment + _SEGMENT, region.end), SMALLEST_PAGE):
                    data = read_available(memory, page, SMALLEST_PAGE)
                    if data.count(0) == len(data):
                        continue
                    if (left := left - _OBJECTS_IN_A_PAGE) < 0:
                        self.is_complete = False
                        return
                    # Objects are aligned to two words, and so every other word may be a type.
                    for position, kind in enumerate(memoryview(data).cast("Q")[1::2]):
                        if kind >> 20 and not kind % WORD and self._is_wanted(kind):
                            address = page + (2 * position + 1) * WORD - layout.object_type
                            if any(bits & _TRACKED for bits in read_available(memory, address + _GC_BITS, 1)):
                                yield address

    def _state(self, address: int) -> tuple[int, ...]:
        """From greenlet 2.0 the object has only its weak references, its dict and a pointer to its state."""
        memory, fields = self._objects.memory, address + self._instances.head
        kinds = self._objects.linked(
            self._objects.word(address + self._layout.object_type), self._layout.type_base, 100
        )
        size = self._objects.length(kinds[self._instances.kinds(address).index(_GREENLET)] + self._layout.type_size)
        if size > self._instances.head + 3 * WORD:
            return read_words(memory, fields, min((size - self._instances.head) // WORD, _STATE_WORDS))
        return read_words(memory, self._objects.word(fields + 2 * WORD), _STATE_WORDS)

    def _calls(self, frame: int) -> list[Call]:
        """greenlet takes the links that are on its saved C stack out of the chain."""
        if self._layout.frame_object_frame != ABSENT:
            frame = self._objects.word(frame + self._layout.frame_object_frame)
        calls = []
        for address in self._objects.linked(frame, self._layout.frame_previous, _MOST_FRAMES):
            with suppress(*DAMAGE):
                call = self._contents.call_at(address)
                if call.code.is_resumable or call.offset >= call.code.body_offset:
                    calls.append(call)
        return calls

    def _joiners(self, address: int) -> Iterator[int]:
        """gevent's `join` adds the waiter's bound `switch` to a list in the greenlet that is joined."""
        for field in self._instances.fields(address):
            if self._instances.kinds(field)[:1] == ("list",):
                yield from filter(None, map(self._contents.receiver, self._objects.items(field, MAX_TASKS)))

    def _woken_by(self, timeout: int) -> Iterator[int]:
        """A running timer has its greenlet among its callback's arguments. Or the callback is bound to it."""
        instances = self._instances
        timer = instances.attributes(timeout).get("timer")
        for held in (*instances.fields(timer), *instances.attributes(timer).values()) if timer else ():
            if instances.kinds(held)[:1] == ("tuple",):
                yield from self._objects.items(held, 1)
            yield self._contents.receiver(held) or 0

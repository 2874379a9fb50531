"""The classes and attributes of instances."""

from collections.abc import Iterator
from functools import cache

from segdbg.capture.cpython.code import MAX_NAME
from segdbg.capture.cpython.integers import integer
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.native.memory import WORD, read_words

_INLINE_VALUES = 1 << 2  # Py_TPFLAGS_INLINE_VALUES, from 3.13
_MANAGED_DICT = 1 << 4  # Py_TPFLAGS_MANAGED_DICT, from 3.11
_MOST_BASES = 100
_MOST_FIELDS = 200
_LONGEST_NAME = 200


class Instances:
    def __init__(self, objects: Objects) -> None:
        self.objects, self._layout = objects, objects.layout
        self.head = objects.layout.object_size
        """Where an object's own fields begin."""
        self.lineage = cache(self._read_lineage)
        self._key = cache(lambda address: objects.text(address, MAX_NAME) if objects.is_text(address) else "")

    def kinds(self, address: int) -> tuple[str, ...]:
        """The names of its class and of that one's bases. None for what is no object, so any word may be tried."""
        if not address or address % WORD:
            return ()
        try:
            return self.lineage(self.objects.word(address + self._layout.object_type))
        except DAMAGE:
            return ()

    def fields(self, address: int) -> tuple[int, ...]:
        """The words of an object that is written in C, for a struct that no header describes."""
        size = self.objects.length(self._type(address) + self._layout.type_size)
        return read_words(self.objects.memory, address + self.head, min((size - self.head) // WORD, _MOST_FIELDS))

    def attributes(self, address: int) -> dict[str, int]:
        return {self._key(key): value for key, value in self._entries(address)}

    def name(self, address: int | None) -> str | None:
        """The text of a str, and None for anything else."""
        return self.objects.text(address, _LONGEST_NAME) if address and "str" in self.kinds(address) else None

    def number(self, address: int | None) -> int | None:
        return integer(self.objects, address) if address and self.kinds(address)[:1] == ("int",) else None

    def is_none(self, address: int | None) -> bool:
        return not address or "NoneType" in self.kinds(address)

    def weak_members(self, weak_set: int | None) -> list[int]:
        """The live members of a `weakref.WeakSet`."""
        references = self.attributes(weak_set).get("data") if weak_set else None
        members = self.objects.members(references, 1 << 20) if references else ()
        return [each for each in (self.objects.word(one + self.head) for one in members) if not self.is_none(each)]

    def _type(self, address: int) -> int:
        return self.objects.word(address + self._layout.object_type)

    def _read_lineage(self, kind: int) -> tuple[str, ...]:
        try:
            names = tuple(
                self.objects.type_at(each).name
                for each in self.objects.linked(kind, self._layout.type_base, _MOST_BASES)
            )
        except DAMAGE:
            return ()
        return names if names[-1:] == ("object",) else ()

    def _entries(self, address: int) -> Iterator[tuple[int, int]]:
        objects, layout, kind = self.objects, self._layout, self._type(address)
        flags, values = objects.type_at(kind).flags, 0
        if layout.minor >= 11 and flags & _MANAGED_DICT:
            # The interpreter keeps these before the object, and makes a real dict only when one is asked for.
            own_dict = objects.word(address - WORD * (1 if layout.free_threaded else 3))
            if layout.minor == 11:
                values = objects.word(address - 4 * WORD)
            elif layout.minor == 12 and own_dict & 1:
                own_dict, values = 0, own_dict + 1
            elif layout.minor >= 13 and flags & _INLINE_VALUES:
                values = address + objects.length(kind + layout.type_size)
        else:
            offset = objects.signed(kind + layout.type_dict_offset, WORD)
            own_dict = objects.word(address + offset) if offset > 0 else 0
        if own_dict:
            return objects.entries(own_dict)
        return objects.entries_of(objects.word(kind + layout.type_keys), values) if values else iter(())

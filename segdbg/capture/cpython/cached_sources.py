"""Source lines that are on no disk, such as a notebook's cells: `linecache` has them in memory."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import cached_property

from segdbg.capture.cpython.code import MAX_NAME, Code
from segdbg.capture.cpython.integers import integer
from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.sys_module import SysModule
from segdbg.model.printable import shortened_line

# `python -c` and exec() both give their code this file name, but linecache has the text only for `python -c`.
_SHARED_NAME = "<string>"
_MAX_DECORATORS = 20

_Key = str | tuple[str, str, int]


class Sources:
    def __init__(self, objects: Objects, sys_module: SysModule) -> None:
        self._objects = objects
        self._sys_module = sys_module

    def line(self, code: Code, number: int, *, is_outermost: bool) -> str | None:
        """None for a file that is on disk."""
        if code.file is None:
            return None
        entry = self._entries.get((code.file, code.qualified_name or "", code.first_line))
        entry = entry or self._entries.get(code.file)
        try:
            lines = self._lines_in(entry) if entry else None
            if lines is None or (code.file == _SHARED_NAME and not is_outermost and not self._defines(lines, code)):
                return None
            return self._line(lines, number) or None
        except DAMAGE:
            return None

    @cached_property
    def _entries(self) -> dict[_Key, int]:
        found: dict[_Key, int] = {}
        linecache = self._sys_module.module_globals("linecache")
        # Since 3.13.3, what is typed at the prompt has its own cache, with a key for each code object.
        for name in ("cache", "_interactive_cache"):
            with contextlib.suppress(*DAMAGE):
                if linecache and (cache := self._objects.find(linecache, name)):
                    found.update(self._read_cache(cache))
        return found

    def _read_cache(self, cache: int) -> Iterator[tuple[_Key, int]]:
        objects = self._objects
        for key, entry in objects.entries(cache):
            if objects.is_text(key):
                yield objects.text(key, MAX_NAME), entry
            elif objects.type_of(key).builtin == "tuple" and objects.size(key) == 3:
                file, function, first_line = objects.items(key, 3)
                number = integer(objects, first_line)
                yield (objects.text(file, MAX_NAME), objects.text(function, MAX_NAME), number), entry

    def _lines_in(self, entry: int) -> int | None:
        """The list of lines in an entry `(size, mtime, lines, name)`. One with an mtime came from a file."""
        fields = self._objects.items(entry, 4)
        if len(fields) < 4:
            raise Corrupt
        _, modified, lines, _ = fields
        return lines if self._objects.type_of(modified).builtin == "NoneType" else None

    def _line(self, lines: int, number: int) -> str:
        found = self._objects.items(lines, 1, start=number - 1) if number > 0 else ()
        return shortened_line(self._objects.text(found[0], MAX_NAME)) if found else ""

    def _defines(self, lines: int, code: Code) -> bool:
        """Whether these lines have the definition of `code` where it says that it starts."""
        following = (self._line(lines, code.first_line + step) for step in range(_MAX_DECORATORS))
        header = next(itertools.dropwhile(lambda line: line.startswith("@"), following), "")
        return header.removeprefix("async ").startswith(f"def {code.name}(")

"""What the `sys` module of one interpreter holds. Anything unreadable counts as absent."""

from segdbg.capture.cpython.builds.version import version_text
from segdbg.capture.cpython.code import MAX_NAME
from segdbg.capture.cpython.integers import integer
from segdbg.capture.cpython.objects import DAMAGE, Objects
from segdbg.model.printable import storable

_MAX_PATH_ENTRIES = 10_000


class SysModule:
    def __init__(self, objects: Objects, interpreter: int) -> None:
        self._objects = objects
        self._interpreter = interpreter

    def version(self) -> str | None:
        try:
            number = self._attribute("hexversion")
            return version_text(integer(self._objects, number)) if number else None
        except DAMAGE:
            return None

    def path(self) -> list[str]:
        objects = self._objects
        try:
            path = self._attribute("path")
            entries = objects.items(path, _MAX_PATH_ENTRIES) if path else ()
            # The import system ignores an entry that is not a str, such as a Path.
            return [storable(objects.text(entry, MAX_NAME)) for entry in entries if objects.is_text(entry)]
        except DAMAGE:
            return []

    def streams(self) -> list[int]:
        try:
            return list(filter(None, map(self._attribute, ("stdin", "stdout", "stderr"))))
        except DAMAGE:
            return []

    def module_globals(self, name: str) -> int | None:
        """The dict of the module `name`, if it has been imported."""
        try:
            modules = self._attribute("modules")
            module = self._objects.find(modules, name) if modules else None
            return self._objects.word(module + self._objects.layout.module_dict) if module else None
        except DAMAGE:
            return None

    def _attribute(self, name: str) -> int | None:
        return self._objects.find(self._objects.word(self._interpreter + self._objects.layout.interp_sysdict), name)

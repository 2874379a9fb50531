"""What a frame or a callback can get at, and so may release or cancel.

Neither a `Lock` nor a task records who is going to do that. But such code must use the method's name, and have the
object at hand: in a variable, a closure, a global that it names, or a few steps from one of those.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice

from segdbg.capture.cpython.code import Code
from segdbg.capture.cpython.objects import DAMAGE
from segdbg.capture.cpython.stack.links import Call, Links
from segdbg.capture.cpython.waiting.frame_contents import Contents, is_in
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.frames.origins import Origin, python_origin
from segdbg.native.memory import read_c_string

_STEPS = 4
_MOST_OBJECTS = 1000
_MOST_ITEMS = 100
_LONGEST_NAME = 100
_PARTIAL = "functools.partial"
# Through these, everything can get at everything.
_NOT_ENTERED = {"module", "type", "AbstractEventLoop", "uvloop.loop.Loop", "greenlet.greenlet", "Logger"}


class Reachable:
    def __init__(self, links: Links, instances: Instances, contents: Contents) -> None:
        self._links, self._instances, self._contents = links, instances, contents
        self._objects, self._layout = links.objects, links.objects.layout
        self._parts, self._names = cache(self._read_parts), cache(self._read_names)
        self._globals = cache(self._read_globals)

    def by_frames(self, method: str, calls: Iterable[Call]) -> set[int]:
        """The objects on which these frames, or a function that they have at hand, may call `method`."""
        found: set[int] = set()
        for call in calls:
            with suppress(*DAMAGE):
                names = (name for name, _ in call.code.variables)
                roots = [self._contents.variable(call, name) or 0 for name in names]
                if is_in(call, "threading.py", "run"):  # a Timer keeps what it is going to call in itself
                    found |= self.by_callback(method, self._parts(roots[0]) if roots else ())
                elif python_origin(call.code.file) is not Origin.STDLIB:  # which releases only locks of its own
                    roots += self._named(call.code, self._objects.word(call.address + self._layout.frame_globals))
                    found |= self._walk(roots) if method in _used(call.code) else self.by_callback(method, roots)
        return found

    def by_callback(self, method: str, parts: Iterable[int]) -> set[int]:
        """The same for a callback, which is among `parts` with its arguments."""
        parts = list(parts)
        return self._walk(parts) if any(method in self._names(part) for part in parts) else set()

    def closure(self, function: int) -> dict[str, int]:
        """Its free variables, by name."""
        objects, cells = self._objects, self._objects.word(function + self._layout.function_closure)
        values = (
            [objects.word(cell + self._layout.cell_value) for cell in objects.items(cells, _MOST_ITEMS)]
            if cells
            else []
        )
        # They come last among a frame's variables.
        return {
            name: value for (name, _), value in zip(self.code_of(function).variables[::-1], values[::-1], strict=False)
        }

    def code_of(self, function: int) -> Code:
        return self._links.code_at(self._objects.word(function + self._layout.function_code))

    def _walk(self, roots: list[int]) -> set[int]:
        found, latest = set(roots), roots
        for _ in range(_STEPS):
            following = (part for each in latest for part in self._parts(each) if part not in found)
            latest = list(islice(following, max(_MOST_OBJECTS - len(found), 0)))
            found.update(latest)
        return found

    def _read_parts(self, address: int) -> tuple[int, ...]:
        objects, instances, layout = self._objects, self._instances, self._layout
        kinds = instances.kinds(address)
        with suppress(*DAMAGE):
            if not kinds or _NOT_ENTERED.intersection(kinds):
                return ()
            if kinds[0] in ("tuple", "list"):
                return objects.items(address, _MOST_ITEMS)
            if kinds[0] == "set":
                return tuple(objects.members(address, _MOST_ITEMS))
            if kinds[0] == "dict":
                return tuple(value for _, value in objects.entries(address, _MOST_ITEMS))
            if kinds[0] == "function":
                named = self._named(self.code_of(address), objects.word(address + layout.function_globals))
                return (*self.closure(address).values(), *named, objects.word(address + layout.function_defaults))
            if receiver := self._contents.receiver(address):
                return (receiver, *(instances.fields(address)[:1] if kinds[0] == "method" else ()))
            if _PARTIAL in kinds:
                return instances.fields(address)[:3]  # the function, its arguments and its keywords
            return tuple(instances.attributes(address).values())
        return ()

    def _read_names(self, address: int) -> frozenset[str | None]:
        """What a callable is called, and the names that its code uses."""
        kinds, objects = self._instances.kinds(address), self._objects
        with suppress(*DAMAGE):
            if "function" in kinds:
                return frozenset({self.code_of(address).name, *_used(self.code_of(address))})
            first = objects.word(address + self._instances.head) if kinds else 0
            if "builtin_function_or_method" in kinds:  # its first field is a PyMethodDef, which begins with the name
                return frozenset({read_c_string(objects.memory, objects.word(first), _LONGEST_NAME)})
            if ("method" in kinds or _PARTIAL in kinds) and _PARTIAL not in self._instances.kinds(first):
                return self._names(first)
        return frozenset()

    def _named(self, code: Code, module_globals: int) -> list[int]:
        values = self._globals(module_globals)
        return [values[name] for name in code.used_names if name in values]

    def _read_globals(self, address: int) -> dict[str | None, int]:
        return {self._instances.name(key): value for key, value in self._objects.entries(address)}


def _used(code: Code) -> list[str]:
    """Names are in the order of first use. Code that acquires before it releases gives back only what it took."""
    names = code.used_names
    is_paired = "acquire" in names and "release" in names[names.index("acquire") :]
    return [name for name in names if name != "release"] if is_paired else names

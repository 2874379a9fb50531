"""Every string in a report, whatever its field, so that a field added later is covered."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


def strings_in(value: object) -> set[str]:
    found: dict[str, str] = {}
    map_strings(value, lambda text: found.setdefault(text, text))
    return set(found)


def map_strings(value: T, change: Callable[[str], str]) -> T:
    """A copy with `change` applied to each string, the keys of dictionaries too."""

    copies: dict[int, Struct] = {}  # thousands of tasks share a few frames

    def walk(item: Any) -> Any:
        if item is None:
            return None
        if isinstance(item, str):
            return change(item)
        if isinstance(item, Struct):
            if id(item) not in copies:
                copies[id(item)] = type(item)(**{name: walk(getattr(item, name)) for name in item.__struct_fields__})
            return copies[id(item)]
        if isinstance(item, dict):
            return {walk(key): walk(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [walk(inner) for inner in item]
        return item

    changed: T = walk(value)
    return changed

"""One shape for all data. Lists, dicts, texts, tables and arrays are grids of cells, and a cell may be a grid.

Whatever is of the user's is a leaf: a cell, a key, a column's or a file's name. A `Form` holds nothing of theirs. So
a leaf is theirs unless it is wrapped in `Made`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Made:
    value: Any
    is_alike: bool = False
    """Whether it had to be like the user's: as large, as long, or with the same punctuation."""


@dataclass(frozen=True)
class Sealed:
    """A file that segdbg cannot look into."""

    content: bytes


class Layout(NamedTuple):
    """How an array lies in memory, in terms that hold for any shape."""

    steps: tuple[tuple[int, int], ...]
    """Each axis, the innermost first, with its step: 1 if it is packed, 0 if it is broadcast, below 0 if reversed."""
    item_size: int
    misalignment: int
    is_writable: bool


class Form(NamedTuple):
    kind: str
    """A key of `writing._WRITERS`."""
    detail: Any = None
    """A dtype, the types of the original's columns, or a dialect."""
    layout: Layout | None = None


@dataclass(frozen=True)
class Grid:
    form: Form
    cells: Sequence[Any]
    """The last axis runs fastest."""
    axes: tuple[Sequence[int], ...] = ()
    """The places in the original that are left along each. Without any, no cell can go."""
    heads: Sequence[Any] = ()
    """The names along the last axis."""
    least: frozenset[int] = frozenset()
    """The axes along which one fewer was seen not to crash."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def taking(self, axis: int, spans: Sequence[range]) -> "Grid":
        inner = math.prod(self.shape[axis + 1 :])
        starts = range(0, len(self.cells), max(inner * self.shape[axis], 1))
        parts = (self.cells[at + span.start * inner : at + span.stop * inner] for at in starts for span in spans)
        axes = (*self.axes[:axis], _picked(self.axes[axis], spans), *self.axes[axis + 1 :])
        heads = _picked(self.heads, spans) if axis == len(axes) - 1 else self.heads
        return replace(self, cells=list(chain.from_iterable(parts)), axes=axes, heads=heads)

    def with_cell(self, index: int, cell: Any) -> "Grid":
        return replace(self, cells=[*self.cells[:index], cell, *self.cells[index + 1 :]])

    def place_of(self, index: int) -> list[int]:
        """Of a cell, in the original."""
        place = []
        for axis in reversed(self.axes):
            index, position = divmod(index, len(axis))
            place.append(axis[position])
        return place[::-1]


def row(form: Form, cells: Sequence[Any], heads: Sequence[Any] = ()) -> Grid:
    return Grid(form, cells, (range(len(cells)),), heads)


def table(form: Form, heads: Sequence[Any], rows: Sequence[Sequence[Any]]) -> Grid:
    return Grid(form, list(chain.from_iterable(rows)), (range(len(rows)), range(len(heads))), heads)


def leaves(value: Any, *, is_head: bool = False) -> Iterator[tuple[Any, bool]]:
    """Each with whether it is a name. The order is that of `mapped`."""
    if type(value) is not Grid:
        yield value, is_head
        return
    for are_heads, parts in ((True, value.heads), (is_head, value.cells)):
        for part in parts:
            if type(part) is Grid:
                yield from leaves(part, is_head=are_heads)
            else:
                yield part, are_heads


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is not Grid:
        return change(value)
    heads = [mapped(head, change) for head in value.heads]
    return replace(value, heads=heads, cells=[mapped(cell, change) for cell in value.cells])


def size(value: Any) -> int:
    return sum(1 for _ in leaves(value))


def plain(leaf: Any) -> Any:
    return leaf.value if type(leaf) is Made else leaf


def is_blank(leaf: Any) -> bool:
    """Empty, missing or not a number. That there is nothing gives nothing away."""
    return leaf is None or leaf != leaf or (type(leaf) in (str, bytes) and not leaf)


def _picked(items: Sequence[Any], spans: Sequence[range]) -> Sequence[Any]:
    parts = [items[span.start : span.stop] for span in spans]
    return parts[0] if len(parts) == 1 else list(chain.from_iterable(parts))

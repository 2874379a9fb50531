"""Leaves out the rows, columns and items that a crash does not need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from segdbg.experiments.shrinking.data.grids import Grid

Keeps = Callable[[Any, Iterable[Any]], bool]
"""Tries a value, and keeps it if the job crashes. It is also given those that come next if it does not."""
_MOST_MISSES = 12
"""In the middle of a row whose ends must stay. Where only its length matters, every one of these runs is lost."""
_MOST_NESTED = 12


def cut(value: Any, keeps: Keeps, *, longer_than: int = 0) -> Any:
    """Only the axes that are longer than that."""
    if type(value) is not Grid:
        return value
    grid = value
    if grid.form.layout and not longer_than:
        usual = replace(grid, form=grid.form._replace(layout=None))
        grid = usual if keeps(usual, ()) else grid
    for axis in sorted(range(len(grid.axes)), key=lambda axis: -len(value.axes[axis])):
        if len(grid.axes[axis]) > longer_than and axis not in grid.least:
            grid = _Axis(grid, axis, keeps).cut()
    for index in [index for index, cell in enumerate(grid.cells) if type(cell) is Grid][:_MOST_NESTED]:
        inner = cut(grid.cells[index], partial(_keeps_within, grid, index, keeps), longer_than=longer_than)
        grid = grid.with_cell(index, inner)
    return grid


def _keeps_within(grid: Grid, index: int, keeps: Keeps, cell: Any, later: Iterable[Any]) -> bool:
    return keeps(grid.with_cell(index, cell), (grid.with_cell(index, each) for each in later))


class _Axis:
    """Halves come first, since a run on less data is also a quicker one."""

    def __init__(self, grid: Grid, axis: int, keeps: Keeps) -> None:
        self._grid, self._axis, self._keeps = grid, axis, keeps

    @property
    def _length(self) -> int:
        return self._grid.shape[self._axis]

    def cut(self) -> Grid:
        # An empty array or table is a case of its own in many libraries, and a crash on that is another bug.
        if self._grid.form.kind in ("list", "tuple", "set", "dict", "lines") and self._first_of([]):
            return self._grid
        if self._length > 2:
            self._first_of([range(1)], [range(self._length - 1, self._length)])
        while (length := self._length) > 1 and self._first_of([range(length // 2)], [range(length // 2, length)]):
            pass
        if self._length > 2:
            self._shorten(range)
            self._shorten(lambda count: range(self._length - count, self._length))
            length = self._length
            self._thin_out()
            if self._length < length:
                self._shorten(range)
        return replace(self._grid, least=self._grid.least | {self._axis})

    def _first_of(self, *choices: Sequence[range]) -> bool:
        return any(self._tries(choice, choices[index + 1 :]) for index, choice in enumerate(choices))

    def _tries(self, spans: Sequence[range], later: Iterable[Sequence[range]] = ()) -> bool:
        taking = partial(self._grid.taking, self._axis)
        if is_kept := self._keeps(smaller := taking(spans), map(taking, later)):
            self._grid = smaller
        return is_kept

    def _shorten(self, part: Callable[[int], range]) -> None:
        """From one end. One item less is tried first, since often none can go."""
        too_few, count = 1, self._length - 1
        while too_few < count < self._length:
            next_count = (count + self._length) // 2
            if not self._tries([part(count)], [[part(next_count)]] if next_count > count else []):
                too_few = count
            count = (too_few + self._length) // 2

    def _thin_out(self) -> None:
        misses, width = 0, self._length - 2
        while width and misses < _MOST_MISSES:
            start = 1
            while start < self._length - 1 and misses < _MOST_MISSES:
                gaps = [at for at in (start, start + width) if at < self._length - 1]
                rests = [[range(at), range(min(at + width, self._length - 1), self._length)] for at in gaps]
                if not self._tries(rests[0], rests[1:]):
                    start, misses = start + width, misses + 1
            width = min(width, self._length - 1) // 2

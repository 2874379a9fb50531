"""A grid as one Python expression. What is too long for a script goes to a file beside it."""

import csv
import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby, product
from typing import Any

from segdbg.experiments.shrinking.data.grids import Grid, Layout, Made, Sealed, plain

IMPORTS = {"np": "numpy", "pd": "pandas", "pa": "pyarrow", "pl": "polars", "pq": "pyarrow.parquet"}
IMPORTS |= {"feather": "pyarrow.feather"}
"""The modules behind the short names that are used here."""
_LONGEST = 20_000
"""Characters of one list or text in the script."""
_SHORTEST_RUN = 5
_MOST_RUNS = 500


class Writer:
    def __init__(self, folder: str | None = None) -> None:
        """`folder` is an expression for where the files of values lie, if not in the working folder."""
        self._folder = folder
        self.files: dict[str, bytes] = {}
        self.modules: set[str] = set()
        """By the names under which the script must import them."""

    def source(self, value: Any) -> str:
        if type(value) is Grid:
            return _WRITERS[value.form.kind](self, value)
        value = plain(value)
        if type(value) in (float, complex) and not math.isfinite(abs(value)):
            return f"{type(value).__name__}('{value}')"
        return hex(value) if type(value) is int and value.bit_length() > 1000 else repr(value)

    def _using(self, source: str) -> str:
        """It begins with a module's name, or a builtin's."""
        module, dot, _ = source.partition("(")[0].partition(".")
        self.modules |= {module} if dot else set()
        return source

    def _beside(self, suffix: str, content: bytes) -> str:
        name = f"values{len(self.files) + 1}{suffix}"
        self.files[name] = content
        return f"os.path.join({self._folder}, {name!r})" if self._folder else repr(name)

    def _list(self, cells: Sequence[Any]) -> str:
        """Runs of one value, and runs of numbers that count up, are written short."""
        parts: list[str] = []
        loose: list[str] = []
        values, at, length = [cell.value if type(cell) is Made else cell for cell in cells], 0, 0
        while at < len(values):
            first, end = values[at], at + 1
            step = type(first) is int and values[end : end + 1] == [first + 1]
            while end < len(values) and _is_same(values[end], values[end - 1] + 1 if step else first):
                end += 1
            if end - at < _SHORTEST_RUN:
                loose.append(self.source(first))
                at, length = at + 1, length + len(loose[-1]) + 2
            else:
                parts += [f"[{', '.join(loose)}]"] if loose else []
                parts.append(
                    f"[*range({first}, {first + end - at})]" if step else f"[{self.source(first)}] * {end - at}"
                )
                at, length, loose = end, length + len(parts[-1]), []
            if length > _LONGEST:
                with suppress(TypeError):
                    return self._from_json(cells)
                length = -sys.maxsize
        return " + ".join([*parts, *([f"[{', '.join(loose)}]"] if loose or not parts else [])])

    def _from_json(self, cells: Sequence[Any]) -> str:
        name = self._beside(".json", json.dumps(list(cells), default=_for_json).encode())
        return self._using(f"json.load(open({name}))")

    def _numbers(self, cells: Sequence[Any]) -> str:
        """For an array, which is given its type. Floats that were made up may then be written as a range."""
        is_whole = (type(each) is Made and type(each.value) is float and each.value % 1 == 0 for each in cells)
        counted = self._list([int(each.value) if whole else each for each, whole in zip(cells, is_whole, strict=True)])
        return counted if "range(" in counted or "json.load" in counted else self._list(cells)

    def _joined(self, pieces: Sequence[Any], empty: Any = "") -> str:
        """Of str or of bytes."""
        parts = []
        for is_long, group in groupby(
            ((piece, len(list(same))) for piece, same in groupby(pieces)), key=lambda run: run[1] >= _SHORTEST_RUN
        ):
            if is_long:
                parts += [f"{piece!r} * {count}" for piece, count in group]
            else:
                parts.append(repr(empty.join(piece * count for piece, count in group)))
        return " + ".join(parts) or repr(empty)

    def sequence(self, grid: Grid) -> str:
        kind, source = grid.form.kind, self._list(grid.cells)
        if kind == "tuple" and 1 < len(grid.cells) < _SHORTEST_RUN:
            return f"({', '.join(map(self.source, grid.cells))})"
        return source if kind == "list" else f"{kind}()" if not grid.cells else f"{kind}({source})"

    def mapping(self, grid: Grid) -> str:
        pairs = zip(grid.heads, grid.cells, strict=True)
        return "{" + ", ".join(f"{self.source(key)}: {self.source(value)}" for key, value in pairs) + "}"

    def record(self, grid: Grid) -> str:
        return self._using(f"collections.namedtuple('Row', {self._list(grid.heads)})(*{self._list(grid.cells)})")

    def call(self, grid: Grid) -> str:
        return self._using(f"{grid.form.detail}({self.source(grid.cells[0])})")

    def text(self, grid: Grid) -> str:
        pieces = _pieces(grid)
        source = self._joined(pieces, b"" if grid.form.kind == "bytes" else "")
        if len(source) <= _LONGEST:
            return source
        decode = "" if grid.form.kind == "bytes" else ".decode('utf-8', 'surrogatepass')"
        return f"open({self._beside('.bin', _as_bytes(pieces, 'surrogatepass'))}, 'rb').read(){decode}"

    def array(self, grid: Grid) -> str:
        dtype, layout, shape = repr(grid.form.detail), grid.form.layout, grid.shape
        if not layout or grid.form.detail == "object":
            values = f"np.array({self._numbers(grid.cells)}, {dtype})"
            return self._using(values + ("" if len(shape) == 1 else f".reshape({shape})"))
        cells, strides, offset = _laid_out(grid, layout)
        padding = f"{'bytearray' if layout.is_writable else 'bytes'}({layout.misalignment})"
        memory = f"{padding} + np.array({self._numbers(cells)}, {dtype}).tobytes()"
        start, strides = layout.misalignment + offset * layout.item_size, [each * layout.item_size for each in strides]
        return self._using(f"np.ndarray({shape}, {dtype}, {memory}, {start}, {tuple(strides)})")

    def tensor(self, grid: Grid) -> str:
        cells, view = grid.cells, "" if len(grid.shape) == 1 else f".reshape({grid.shape})"
        if layout := grid.form.layout:
            cells, strides, _ = _laid_out(grid, layout)
            cells = [0] * layout.misalignment + cells
            view = f".as_strided({grid.shape}, {tuple(strides)}, {layout.misalignment})"
        return self._using(f"torch.tensor({self._numbers(cells)}, {grid.form.detail}){view}")

    def table(self, grid: Grid) -> str:
        (types, has_index), kind, width = grid.form.detail, grid.form.kind, len(grid.heads)
        columns = [
            (self.source(head), self._numbers(grid.cells[index::width]), types[place])
            for index, (head, place) in enumerate(zip(grid.heads, grid.axes[1], strict=True))
        ]
        if kind == "polars":
            return self._using(f"pl.DataFrame([{', '.join('pl.Series({}, {}, {})'.format(*c) for c in columns)}])")
        if kind.startswith("arrow"):
            arrays = {name: self._using(f"pa.array({cells}, {dtype})") for name, cells, dtype in columns}
            return (
                self._using(f"pa.table({_braced(arrays)})") if kind == "arrow" else "".join(arrays.values()) or "None"
            )
        index = columns.pop(0) if has_index and 0 in grid.axes[1][:1] else None
        series = {name: f"pd.Series({cells}, dtype={dtype!r})" for name, cells, dtype in columns}
        source = f"pd.DataFrame({_braced(series)})"
        if kind == "series":
            source = "".join(f"{each}.rename({name})" for name, each in series.items()) or "pd.Series()"
        return self._using(source + (".set_axis(pd.Index({1}, dtype={2!r}, name={0}))".format(*index) if index else ""))

    def file(self, grid: Grid) -> str:
        """A statement. One that is not in the script is just there, and needs none."""
        name, content = plain(grid.cells[0]), grid.cells[1]
        if type(content) is Sealed:
            self.files[name] = content.content
            return "pass"
        if saver := grid.form.detail:
            source = saver.format(name=repr(name), value=self.source(content))
            source = source if saver.startswith("{") else self._using(source)
        else:
            pieces = _pieces(content)
            whole = _as_bytes(pieces)
            if len(whole) > _LONGEST and len({*pieces[:_LONGEST]}) > _MOST_RUNS:
                return self.file(Grid(grid.form, [name, Sealed(whole)]))
            if whole.isascii() and content.form.kind != "bytes":
                source = f"open({name!r}, 'w').write({self._joined(pieces)})"
            else:
                source = f"open({name!r}, 'wb').write({self._joined([_as_bytes([each]) for each in pieces], b'')})"
            if len(source) > _LONGEST:
                return self.file(Grid(grid.form, [name, Sealed(whole)]))
        folder = os.path.dirname(name)
        return self._using(f"os.makedirs({folder!r}, exist_ok=True); {source}") if folder else source


def _is_same(one: Any, other: Any) -> bool:
    """Python takes 1 for 1.0 and 0.0 for -0.0."""
    if type(one) is not type(other):
        return False
    return repr(one) == repr(other) if type(one) is float and not (one and one == one) else one is other or one == other


def _pieces(grid: Grid) -> list[Any]:
    """Its lines, or its bytes."""
    kind = grid.form.kind
    if kind.startswith("json"):
        return [json.dumps(cell, default=_for_json) + "\n" for cell in grid.cells]
    cells = [cell.value if type(cell) is Made else cell for cell in grid.cells]
    if kind == "bytes":
        return [bytes([cell % 256]) for cell in cells]
    if kind == "lines":
        return [*(line + "\n" for line in cells[:-1]), *cells[-1:]]
    dialect, width = grid.form.detail, len(grid.heads)
    lines = _Lines(["\ufeff"] if dialect.has_mark else [])
    rows = [[*map(plain, grid.heads)], *(cells[at : at + width] for at in range(0, len(cells), width or 1))]
    rows = [[cell for cell in each if cell is not None] if None in each else each for each in rows]
    csv.writer(lines, delimiter=dialect.separator, lineterminator=dialect.line_end).writerows(rows)
    return lines


class _Lines(list[str]):
    write = list.append


def _as_bytes(pieces: Sequence[Any], errors: str = "surrogateescape") -> bytes:
    return b"".join(pieces) if pieces and type(pieces[0]) is bytes else "".join(pieces).encode("utf-8", errors)


def _for_json(value: Any) -> Any:
    if type(value) is Made:
        return value.value
    if type(value) is Grid and value.form.kind == "list":
        return value.cells
    if type(value) is Grid and value.form.kind == "dict" and all(type(plain(key)) is str for key in value.heads):
        return dict(zip(map(plain, value.heads), value.cells, strict=True))
    raise TypeError("JSON would change its type")


def _braced(pairs: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in pairs.items()) + "}"


def _laid_out(grid: Grid, layout: Layout) -> tuple[list[Any], list[int], int]:
    """The items in memory, with the strides and the first cell's place among them."""
    strides, extent = [0] * len(grid.shape), 1
    for axis, step in layout.steps:
        strides[axis] = step * extent
        extent *= max(abs(step) * grid.shape[axis], 1)
    offset = sum((1 - length) * stride for length, stride in zip(grid.shape, strides, strict=True) if stride < 0)
    places = product(*([at * stride for at in range(n)] for n, stride in zip(grid.shape, strides, strict=True)))
    memory = list(grid.cells[:1]) * extent
    for place, cell in zip(places, grid.cells, strict=True):
        memory[offset + sum(place)] = cell
    return memory, strides, offset


_WRITERS: dict[str, Callable[[Writer, Grid], str]] = {
    **dict.fromkeys(("list", "tuple", "set"), Writer.sequence),
    **dict.fromkeys(("lines", "bytes"), Writer.text),
    **dict.fromkeys(("pandas", "series", "arrow", "arrow column", "polars"), Writer.table),
    "dict": Writer.mapping,
    "record": Writer.record,
    "call": Writer.call,
    "array": Writer.array,
    "tensor": Writer.tensor,
    "file": Writer.file,
}

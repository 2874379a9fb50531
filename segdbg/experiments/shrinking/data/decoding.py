"""Grids from what the job's recorder wrote, and from the bytes of a file."""

import csv
import io
import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from segdbg.experiments.shrinking.data.grids import Form, Grid, Layout, Sealed, row, table

TABLES = ("pandas", "series", "arrow", "arrow column", "polars")
_MOST_LOOSE_BYTES = 2 << 20
_LONG_TEXT = 200
_CODES = {"b": "?", "i": "bh.i...q", "u": "BH.I...Q", "f": ".e.f...d"}
"""struct's, by numpy's kind and the size."""
_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t", ".tab": "\t", ".psv": "|"}
_JSON_LINES = (".jsonl", ".ndjson")
WITH_ROWS = (*_SEPARATORS, *_JSON_LINES)
_MARK = "\ufeff"


class Dialect(NamedTuple):
    separator: str
    line_end: str
    has_mark: bool
    """A byte order mark."""


class Alive(Exception):
    """It holds an object or a function, which only statements can bring back."""


def decoded(value: Any) -> Any:
    if type(value) is not tuple:
        return value
    kind, *rest = value
    if kind in ("list", "tuple", "set"):
        return row(Form(kind), _all(rest[0]))
    if kind == "dict":
        return row(Form(kind), _all(rest[1]), _all(rest[0]))
    if kind == "record":
        return row(Form(kind), _all(rest[2]), rest[1])
    if kind == "call":
        return Grid(Form(kind, rest[0]), [split(rest[1])])
    if kind in ("array", "tensor"):
        dtype, shape, cells, *memory = rest
        cells = _unpacked(*cells) if type(cells) is tuple else _all(cells)
        return Grid(Form(kind, dtype, _layout(shape, *memory)), cells, tuple(map(range, shape)))
    if kind in TABLES:
        names, types, columns, has_index = rest
        return table(Form(kind, (tuple(types), has_index)), _all(names), list(zip(*map(_all, columns), strict=True)))
    if kind == "unknown":
        return None
    raise Alive


def split(leaf: Any) -> Any:
    """A long text or blob as a grid, so that it can be cut."""
    if type(leaf) is bytes and _LONG_TEXT < len(leaf) <= _MOST_LOOSE_BYTES:
        return row(Form("bytes"), leaf)
    if type(leaf) is str and len(leaf) > _LONG_TEXT and "\n" in leaf:
        return row(Form("lines"), leaf.split("\n"))
    return leaf


def from_json(value: Any) -> Any:
    """Or from any other plain Python value."""
    if type(value) is dict:
        return row(Form("dict"), [*map(from_json, value.values())], [*map(from_json, value)])
    return row(Form(type(value).__name__), [*map(from_json, value)]) if type(value) in (list, tuple) else value


def readings(name: str, content: bytes) -> Iterator[Grid]:
    """The ways to see a file, the most telling first. One may lose the very oddity that the crash needs."""
    suffix = os.path.splitext(name)[1].lower()
    if b"\0" in content:
        if len(content) <= _MOST_LOOSE_BYTES and not content.startswith(b"\x7fELF"):
            yield row(Form("bytes"), content)
        return
    text = content.decode("utf-8", "surrogateescape")
    bare = text.removeprefix(_MARK)
    with suppress(ValueError, RecursionError, csv.Error):
        if suffix in _SEPARATORS and bare.strip():
            yield _table(bare, _SEPARATORS[suffix], has_mark=bare != text)
        elif suffix in _JSON_LINES:
            yield row(Form("json lines"), [from_json(json.loads(line)) for line in bare.split("\n") if line.strip()])
        elif suffix.endswith("json"):
            yield Grid(Form("json"), [from_json(json.loads(bare))])
    yield row(Form("lines"), text.split("\n"))


def file(name: Any, content: Grid | Sealed, saver: str | None = None) -> Grid:
    """`saver` is the call that writes it, if it is no text and no bytes."""
    return Grid(Form("file", saver), [name, content])


def _table(text: str, separators: str, *, has_mark: bool) -> Grid:
    """None stands for a field that a short line lacks."""
    first = text.partition("\n")[0]
    dialect = Dialect(max(separators, key=first.count), "\r\n" if first.endswith("\r") else "\n", has_mark)
    rows: list[list[Any]] = list(csv.reader(io.StringIO(text, newline=""), delimiter=dialect.separator))
    width = max(map(len, rows))
    if width * len(rows) > 2 * len(text):
        raise ValueError("one line is far wider than the rest")
    heads, *rows = (each + [None] * (width - len(each)) for each in rows)
    return table(Form("csv", dialect), heads, rows)


def _all(values: Sequence[Any]) -> list[Any]:
    return [decoded(value) if type(value) is tuple else value for value in values]


def _unpacked(kind: str, size: int, data: bytes) -> Sequence[Any]:
    if kind == "c":
        parts = _unpacked("f", size // 2, data)
        return list(map(complex, parts[::2], parts[1::2]))
    return struct.unpack(f"<{len(data) // size}{_CODES[kind][size - 1]}", data)


def _layout(
    shape: Sequence[int], strides: Sequence[int], item_size: int, misalignment: int, is_writable: bool
) -> Layout | None:
    """None for an array like any new one."""
    order = sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), -axis))
    steps, extent = [], max(item_size, 1)
    for axis in order:
        step = -(-abs(strides[axis]) // extent) * (-1 if strides[axis] < 0 else 1) if shape[axis] > 1 else 1
        steps.append((axis, step))
        extent *= max(abs(step) * shape[axis], 1)
    long = [(axis, step) for axis, step in steps if shape[axis] > 1]
    is_usual = long == [(axis, 1) for axis, _ in sorted(long, reverse=True)] and is_writable and not misalignment
    return None if is_usual or 0 in shape else Layout(tuple(steps), item_size, misalignment, is_writable)

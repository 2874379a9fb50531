"""What was special about the data, and which of the user's values a draft still holds."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.data import decoding, grids
from segdbg.experiments.shrinking.data.grids import Grid, Made, Sealed
from segdbg.experiments.shrinking.draft import Datum, Draft, constants
from segdbg.experiments.shrinking.moving import MOST_BYTES
from segdbg.share.redact.secret_names import is_secret_name

_TABLES = (*decoding.TABLES, "csv")
_LINES = ("lines", "json lines")
_MOST_NAMED = 3
_MOST_FIELDS = 200
_MOST_BYTES_OF_SETTINGS = 64 << 10
_SETTING = re.compile(r"""([\w-]{1,80})["']?[ \t]*[=:][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s{\[](?:(?! #).)*))""")


class Row(NamedTuple):
    """One of a file, which held what a replayed call was given."""

    words: str
    cells: dict[str, Any]


def theirs(draft: Draft) -> list[Any]:
    """Each value of the user's in it, once."""
    readable = draft._replace(data=[each._replace(value=_with_bytes_joined(each.value)) for each in draft.data])
    found = (leaf for leaf, _ in readable.leaves() if type(leaf) not in (Made, Sealed) and not grids.is_blank(leaf))
    return [leaf for _, leaf in dict.fromkeys((type(leaf), leaf) for leaf in found)]


def _with_bytes_joined(value: Any) -> Any:
    """Nobody would see a name in a list of its bytes' numbers."""
    if type(value) is not Grid:
        return value
    if value.form.kind == "bytes":
        return replace(value, cells=[bytes(run) for kind, run in groupby(value.cells, type) if kind is int])
    return replace(value, cells=[*map(_with_bytes_joined, value.cells)])


def sealed_files(draft: Draft) -> list[str]:
    files = (draft.data[number] for number in draft.numbers if draft.data[number].is_file)
    return [grids.plain(each.value.cells[0]) for each in files if type(each.value.cells[1]) is Sealed]


def special(before: Draft, after: Draft, row: Row | None) -> list[str]:
    """`after` is `before`, with every value made up that could be."""
    found = []
    for old, new in zip(constants(before.tree), constants(after.tree), strict=True):
        leaf = getattr(new, trees.MADE_UP, new.value)
        if hasattr(old, trees.ORIGIN) and _matters(leaf):
            found.append(_about(f"`{getattr(old, trees.ORIGIN)}`", old.value, leaf, row))
    for number in after.numbers:
        datum = before.data[number]
        old_value, new_value = _content(datum), _content(after.data[number])
        found += _within(
            datum.name,
            old_value,
            new_value,
            row,
            is_code=datum.name.replace(".", "_").isidentifier() and not datum.is_file,
        )
    is_told = row is None or any(row.words in each for each in found)
    return [*dict.fromkeys(found if is_told or not row else [row.words, *found])]


def lone_rows(draft: Draft) -> Iterator[str]:
    """Of the tables and texts that were cut to one row, which was not just their first."""
    for number in draft.numbers:
        datum = draft.data[number]
        grid = _content(datum)
        if type(grid) is Grid and grid.form.kind in (*_TABLES, *_LINES) and grid.shape[0] == 1 and grid.axes[0][0]:
            name = datum.name if datum.is_file else f"`{datum.name}`"
            yield f"{'line' if grid.form.kind in _LINES else 'row'} {grid.axes[0][0] + 1:,} of {name}"


def row_with(variables: Iterable[dict[str, Any]], files: Iterable[str], folder: str) -> Row | None:
    """The only row of these CSV and JSON Lines files that holds all that is in one of these small collections."""
    wanted = []
    for values in (found for each in variables for found in _collections(("dict", list(each), list(each.values())))):
        texts = {_text(each) for each in values if type(each) in (str, int, float)} - {""}
        # A number or two may be in some row by chance.
        if len(texts) > 2 or (len(values) > 1 and any(letter.isalpha() for text in texts for letter in text)):
            wanted.append(texts)
    for path in files if wanted else ():
        with suppress(OSError):
            if not path.lower().endswith(decoding.WITH_ROWS) or os.path.getsize(path) > MOST_BYTES:
                continue
            grid = next(decoding.readings(path, Path(path).read_bytes()), None)
            rows = [*_rows(grid)] if grid and grid.form.kind in ("csv", "json lines") else []
            for texts in sorted(wanted, key=len, reverse=True)[:_MOST_NAMED]:
                found = [(n, cells) for n, cells in enumerate(rows, 1) if _holds(cells, texts)]
                if len(found) == 1 and len(rows) > 1:
                    return Row(f"row {found[0][0]:,} of {os.path.relpath(path, folder)}", found[0][1])
    return None


def secrets_in(draft: Draft) -> Iterator[str]:
    """Strings that have a secret's name here. They may have lost it by the end."""
    for node in ast.walk(draft.tree):
        if hasattr(node, trees.PATH) and is_secret_name(trees.text_of(node)):
            yield str(ast.literal_eval(getattr(node, trees.PATH).removeprefix("pathlib.Path")))
    for number in draft.numbers:
        datum = draft.data[number]
        yield from _secrets(_content(datum), not datum.is_file and is_secret_name(datum.name))


def secrets_in_files(paths: Iterable[str]) -> Iterator[str]:
    """The values of secret settings in small JSON, TOML, YAML, INI and .env files."""
    for path in paths:
        with suppress(OSError):
            if os.path.getsize(path) <= _MOST_BYTES_OF_SETTINGS:
                settings = _SETTING.findall(Path(path).read_text("utf-8-sig", "replace"))
                yield from ("".join(value).strip() for name, *value in settings if is_secret_name(name))


def _secrets(value: Any, is_named: bool) -> Iterator[str]:
    if type(value) is Grid and len(value.cells) <= _MOST_FIELDS:
        names = [type(head) is str and is_secret_name(head) for head in value.heads] or [False]
        for index, cell in enumerate(value.cells):
            yield from _secrets(cell, is_named or names[index % len(names)])
    elif is_named and type(value) in (str, bytes):
        yield value if type(value) is str else value.decode("latin-1")


def _content(datum: Datum) -> Any:
    return datum.value.cells[1] if datum.is_file else datum.value


def _matters(leaf: Any) -> bool:
    return leaf.is_alike if type(leaf) is Made else type(leaf) not in (Grid, Sealed)


def _within(name: str, old: Any, new: Any, row: Row | None, *, is_code: bool) -> Iterator[str]:
    shown = f"`{name}`" if is_code else name
    if type(old) is not Grid:
        yield from [_about(shown, old, new, row)] if _matters(new) else []
        return
    kind = old.form.kind
    places = [index for index, cell in enumerate(new.cells) if type(cell) is Grid or _matters(cell)]
    is_dense = sum(type(new.cells[index]) is not Grid for index in places) > _MOST_NAMED
    inner: list[str] = []
    for index in places[:_MOST_FIELDS] if not is_dense else ():
        place, cells = old.place_of(index), (old.cells[index], new.cells[index])
        head = old.heads[index % len(old.heads)] if old.heads else None
        if kind in _TABLES:
            inner += _within(f"row {place[0] + 1:,} of {shown}, whose `{head}`", *cells, None, is_code=False)
        elif kind in _LINES:
            inner += _within(f"line {place[0] + 1:,} of {shown}", *cells, None, is_code=False)
        elif not is_code and old.heads:
            inner += _within(f"{name}, whose `{head}`", *cells, None, is_code=False)
        else:
            step = (
                f"[{head!r}]" if old.heads else str(place) if is_code else f", item {place[0] + 1:,}" if place else ""
            )
            inner += _within(name + (step if place else ""), *cells, row, is_code=is_code)
    yield from inner if len(inner) <= 2 * _MOST_NAMED else []
    is_dense = is_dense or len(inner) > 2 * _MOST_NAMED
    if is_dense:
        yield f"many of the values in {shown}"
    for axis in sorted(old.least) if not is_dense and kind != "dict" else ():
        count = old.shape[axis]
        if count > 2 and not (old.heads and axis == len(old.axes) - 1):
            unit = "lines" if kind in _LINES else "bytes" if kind == "bytes" else "items"
            unit = unit if len(old.axes) == 1 else ("rows", "columns", f"items along axis {axis}")[min(axis, 2)]
            yield f"{'' if inner else 'any '}{count:,} {unit} of {shown} ({count - 1:,} do not crash)"
    if old.form.layout:
        yield f"how {shown} lies in memory"


def _about(name: str, old: Any, new: Any, row: Row | None) -> str:
    columns = [key for key, cell in row.cells.items() if _text(cell) == _text(old)] if row else []
    if row and len(columns) == 1:
        name = f"{row.words}, whose `{columns[0]}`"
    if grids.is_blank(old):
        return f"{name} is {'missing' if old is None else 'NaN' if old != old else 'empty'}"
    return f"{name} is {shown_value(old)}" + (
        f" (in the script: {shown_value(new.value)})" if type(new) is Made else ""
    )


def shown_value(value: Any) -> str:
    return hex(value) if type(value) is int and value.bit_length() > 1000 else repr(value)


def _collections(value: Any) -> Iterator[Sequence[Any]]:
    """As the recorder wrote it."""
    if type(value) is tuple and value[0] in ("dict", "list", "tuple", "record", "instance"):
        items = value[3] if value[0] == "instance" else value[-1]
        if len(items) <= _MOST_FIELDS:
            yield items
            yield from (found for item in items for found in _collections(item))


def _rows(grid: Grid) -> Iterator[dict[str, Any]]:
    if grid.form.kind == "csv":
        return (
            dict(zip(grid.heads, each, strict=True)) for each in zip(*[iter(grid.cells)] * len(grid.heads), strict=True)
        )
    return (dict(zip(each.heads, each.cells, strict=False)) if type(each) is Grid else {} for each in grid.cells)


def _holds(cells: dict[str, Any], texts: set[str]) -> bool:
    return texts <= {*map(_text, cells.values())}


def _text(value: Any) -> str:
    """The same for a number and for the field that it was read from."""
    text = str(value) if type(value) is not Grid else ""
    return text.rstrip("0").rstrip(".") if "." in text else text

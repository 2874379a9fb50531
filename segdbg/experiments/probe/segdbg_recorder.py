"""Saves the variables that a point in the job's code was last reached with, in a form that needs no library to read.

A number, a string, bytes and None stand for themselves. All else is a tuple that begins with its kind, and
`shrinking/data/decoding.py` reads those. A library is used only if the job has imported it.
"""

from __future__ import annotations

import _thread
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

HEAD = 8
"""Bytes of a record that count the visits. The rest is the visit that was last saved, with its number."""
_MOST_CELLS = 5_000_000
_DEEPEST = 12
_FREE_SECONDS, _SHARE = 1.0, 0.3
"""Saving at one point may take that long, and then that share of the job's time."""
_PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes))
_UNKNOWN = ("unknown",)
_FROM_TEXT = {
    "date": "datetime.date.fromisoformat",
    "datetime": "datetime.datetime.fromisoformat",
    "time": "datetime.time.fromisoformat",
    "Timestamp": "pd.Timestamp",
    "Timedelta": "pd.Timedelta",
    "Decimal": "decimal.Decimal",
    "PosixPath": "pathlib.Path",
    "UUID": "uuid.UUID",
}
_HEAP_TYPE = 1 << 9
_clock = time.monotonic  # a job may freeze the clock later


class Point:
    def __init__(self, path: str, only_visit: int | None) -> None:
        self._path, self._only_visit = path, only_visit
        self._visits: dict[int, int] = {}
        self._started, self._spent = _clock(), 0.0
        self._own = _thread._local()

    def visit(self, names: Iterable[str], *scopes: Mapping[str, object]) -> None:
        """Each thread has its own record, since only one of them crashes."""
        thread = _thread.get_native_id()
        visit = self._visits[thread] = self._visits.get(thread, 0) + 1
        if visit == 1:
            self._own.file = open(f"{self._path}-{thread}", "wb", buffering=0)  # noqa: SIM115
        record = visit.to_bytes(HEAD, "little")
        started = _clock()
        has_time = self._spent < _FREE_SECONDS + _SHARE * (started - self._started)
        if has_time if self._only_visit is None else visit in (1, self._only_visit):
            encoder = Encoder()
            found = {name: scope[name] for scope in reversed(scopes) for name in names if name in scope}
            record += marshal.dumps((visit, {name: encoder.encode(value) for name, value in found.items()}), 4)
            if visit == 1:
                with open(f"{self._path}-{thread}-first", "wb") as file:
                    file.write(record)
        os.pwrite(self._own.file.fileno(), record, 0)
        self._spent += _clock() - started if record[HEAD:] else 0


class Encoder:
    def __init__(self) -> None:
        self._cells = 0
        self._within: list[int] = []

    def encode(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in self._within or len(self._within) > _DEEPEST:
            return _UNKNOWN
        self._within.append(id(value))
        try:
            for kind in type(value).__mro__:
                if way := _WAYS.get((kind.__module__.partition(".")[0], kind.__name__)):
                    return way(self, value)
            return _UNKNOWN
        except Exception:
            return _UNKNOWN
        finally:
            self._within.pop()

    def _count(self, cells: int) -> None:
        if self._cells + cells > _MOST_CELLS:
            raise OverflowError
        self._cells += cells

    def _all(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in _PLAIN else self.encode(value) for value in values]

    def collection(self, value: Any) -> Any:
        self._count(len(value))
        if hasattr(value, "_fields"):
            return ("record", type(value).__name__, list(value._fields), self._all(value))
        if isinstance(value, dict):
            return ("dict", self._all(value), self._all(value.values()))
        return ("tuple" if isinstance(value, tuple) else "list" if isinstance(value, list) else "set", self._all(value))

    def text(self, value: Any) -> Any:
        return ("call", _FROM_TEXT[type(value).__name__], str(value))

    def named(self, value: Any) -> Any:
        """A module, a class, a function or a member of an enumeration."""
        if isinstance(value, type(sys)):
            return ("named", value.__name__, "")
        name = getattr(value, "__qualname__", None) or f"{type(value).__qualname__}.{value.name}"
        found = sys.modules[value.__module__]
        for part in name.split("."):
            found = getattr(found, part)
        return ("named", value.__module__, name) if found is value else _UNKNOWN

    def instance(self, value: Any) -> Any:
        """Only if its attributes are all that there is to it."""
        kind: Any = type(value)
        if not all(each.__flags__ & _HEAP_TYPE and "__new__" not in vars(each) for each in kind.__mro__[:-1]):
            return _UNKNOWN
        file = getattr(sys.modules[kind.__module__], "__file__", "")
        if file.startswith(os.path.dirname(os.__file__)) and "-packages/" not in file and kind.__module__ != "argparse":
            return _UNKNOWN  # a logger, a thread or a library's handle
        slots = [name for each in kind.__mro__ for name in getattr(each, "__slots__", ()) if not name.startswith("__")]
        attributes = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
        self._count(len(attributes))
        is_plain = kind.__setattr__ is object.__setattr__
        return ("instance", self.named(kind), list(attributes), self._all(attributes.values()), is_plain)

    def array(self, value: Any) -> Any:
        self._count(value.size)
        dtype = value.dtype
        if dtype.kind in "biufc" and dtype.char not in "gG":
            cells = (dtype.kind, dtype.itemsize, value.astype(dtype.newbyteorder("<"), copy=False).tobytes())
        elif dtype.kind in "mM":
            cells = ("i", 8, value.astype("<i8").tobytes())
        elif dtype.kind in "OSU":
            cells = self._all(value.ravel().tolist())  # type: ignore[assignment]
        else:
            return _UNKNOWN
        name = dtype.str if dtype.kind in "SU" or not dtype.isnative else dtype.name
        misalignment = value.__array_interface__["data"][0] % 16
        return ("array", name, value.shape, cells, value.strides, dtype.itemsize, misalignment, value.flags.writeable)

    def array_scalar(self, value: Any) -> Any:
        return ("call", f"np.{type(value).__name__}", self.encode(value.item()))

    def tensor(self, value: Any) -> Any:
        self._count(value.numel())
        options = f"dtype={value.dtype}" + (f", device='{value.device}'" if value.device.type != "cpu" else "")
        options += ", requires_grad=True" if value.requires_grad else ""
        plain = value.detach().cpu()
        try:
            cells = self.array(plain.numpy())[3]
        except (TypeError, RuntimeError):  # numpy lacks the type, or is not there
            cells = plain.flatten().tolist()
        offset = value.storage_offset() % 16
        return ("tensor", options, tuple(value.shape), cells, value.stride(), 1, offset, True)

    def pandas_frame(self, value: Any) -> Any:
        self._count(value.size)
        has_index = type(value.index).__name__ not in ("RangeIndex", "MultiIndex")
        columns = [*([value.index.to_series()] if has_index else []), *(column for _, column in value.items())]
        names = [*([value.index.name] if has_index else []), *value.columns]
        types, cells = zip(*map(self._pandas_column, columns)) if columns else ((), ())  # noqa: B905
        return ("pandas", self._all(names), types, cells, has_index)

    def pandas_series(self, value: Any) -> Any:
        return ("series", *self.pandas_frame(value.to_frame(name=value.name))[1:])

    def _pandas_column(self, column: Any) -> tuple[str, list[Any]]:
        dtype = column.dtype
        if type(dtype).__module__.startswith("numpy") and dtype.kind in "biufcO":
            return dtype.name, self._all(column.tolist())
        cells = [None if is_missing else cell for cell, is_missing in zip(column.tolist(), column.isna())]  # noqa: B905
        if dtype.kind in "mM":
            cells = [cell and str(cell) for cell in cells]
        name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
        if "," in name or "<" in name:  # a time zone, or the names of fields, would be the user's
            name = name.partition(",")[0] + ", UTC]" if name.startswith("datetime64") else "object"
        return name, self._all(cells)

    def arrow_table(self, value: Any) -> Any:
        self._count(value.num_rows * value.num_columns)
        types = [_arrow_type(column.type) for column in value.columns]
        return ("arrow", value.schema.names, types, [self._all(column.to_pylist()) for column in value.columns], False)

    def arrow_array(self, value: Any) -> Any:
        self._count(len(value))
        return ("arrow column", [None], [_arrow_type(value.type)], [self._all(value.to_pylist())], False)

    def polars_frame(self, value: Any) -> Any:
        self._count(value.height * value.width)
        types = [f"pl.{kind}" if str(kind).isidentifier() else "None" for kind in value.dtypes]
        return ("polars", value.columns, types, [self._all(each.to_list()) for each in value.get_columns()], False)


def _arrow_type(kind: Any) -> str:
    """As source. One that has names of the user's in it is left for Arrow to infer."""
    name = str(kind)
    if "<" not in name and "," not in name:
        return repr(name.replace("[day]", ""))
    if name.startswith("timestamp"):
        return f"pa.timestamp({kind.unit!r}, 'UTC')"
    if name.startswith("decimal"):
        return f"pa.{name}"
    if name.startswith("dictionary") and (inner := _arrow_type(kind.value_type)) != "None":
        return f"pa.dictionary({_arrow_type(kind.index_type)}, {inner})"
    if name.startswith("list<") and (inner := _arrow_type(kind.value_type)) != "None":
        return f"pa.list_(pa.field('item', {inner}))"
    return "None"


_WAYS: dict[tuple[str, str], Callable[[Encoder, Any], Any]] = {
    **{("builtins", name): Encoder.collection for name in ("list", "tuple", "set", "frozenset", "dict")},
    **{("builtins", name): Encoder.named for name in ("module", "type", "function", "builtin_function_or_method")},
    **{("datetime", name): Encoder.text for name in ("date", "time")},
    ("builtins", "bytearray"): lambda _, value: ("call", "bytearray", bytes(value)),
    ("builtins", "object"): Encoder.instance,
    ("types", "SimpleNamespace"): lambda encoder, value: (
        ("instance", encoder.named(type(value)), *encoder.encode(vars(value))[1:], True)
    ),
    ("enum", "Enum"): Encoder.named,
    ("decimal", "Decimal"): Encoder.text,
    ("pathlib", "PosixPath"): Encoder.text,
    ("uuid", "UUID"): Encoder.text,
    ("numpy", "ndarray"): Encoder.array,
    ("numpy", "generic"): Encoder.array_scalar,
    ("torch", "Tensor"): Encoder.tensor,
    ("pandas", "DataFrame"): Encoder.pandas_frame,
    ("pandas", "Series"): Encoder.pandas_series,
    ("pandas", "Timedelta"): Encoder.text,
    ("pyarrow", "Table"): Encoder.arrow_table,
    ("pyarrow", "RecordBatch"): Encoder.arrow_table,
    ("pyarrow", "Array"): Encoder.arrow_array,
    ("pyarrow", "ChunkedArray"): Encoder.arrow_array,
    ("polars", "DataFrame"): Encoder.polars_frame,
}

"""The shape of a numpy array, a torch tensor or a pandas table."""

import math
from typing import NamedTuple

from segdbg.capture.cpython.objects import Corrupt, Objects
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.native.memory import ADDRESS_SPACE, WORD, read_words

_NDARRAY = "numpy.ndarray"
_TENSORS = {"torch._C.TensorBase", "torch._C._TensorBase"}
_MOST_DIMENSIONS = 64
_BYTE_ORDER_IN_DTYPE = WORD + 2  # after the scalar type, the kind and the type's letter
_INLINE_DIMENSIONS = 5
_WORDS_BEFORE_SIZES = range(5, 14)
_TORCH_TYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *("complex32", "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16"),
)


class Shaped(NamedTuple):
    shape: tuple[int, ...]
    dtype: str | None = None
    strides: tuple[int, ...] | None = None
    """As its own library counts them: numpy in bytes, and torch in items."""


def shape_of(instances: Instances, address: int) -> Shaped | None:
    """None if it is none of these."""
    kinds = instances.kinds(address)
    if _NDARRAY in kinds:
        return _array(instances.objects, address + instances.head)
    if not _TENSORS.isdisjoint(kinds):
        pointers = (each for each in instances.objects.words(address + instances.head, 2) if each > 0xFFFF)
        return next(filter(None, (_tensor(instances.objects, each) for each in pointers)), None)
    is_series = "Series" in kinds
    return _table(instances, address, is_series=is_series) if is_series or "DataFrame" in kinds else None


def _array(objects: Objects, fields: int) -> Shaped:
    """These fields are part of numpy's ABI, and alike in versions 1 and 2."""
    _data, count, shape, strides, _base, dtype = objects.words(fields, 6)
    count &= 0xFFFFFFFF  # it is an int, followed by padding
    if count > _MOST_DIMENSIONS:
        raise Corrupt
    dtype += objects.layout.object_size
    scalar = objects.type_at(objects.word(dtype)).name.removeprefix("numpy.").rstrip("_")
    order = " big-endian" if objects.memory.read(dtype + _BYTE_ORDER_IN_DTYPE, 1) == b">" else ""
    signed = tuple(each - ADDRESS_SPACE if each >> 63 else each for each in objects.words(strides, count))
    return Shaped(objects.words(shape, count), scalar + order, signed)


def _tensor(objects: Objects, implementation: int) -> Shaped | None:
    """The sizes move between releases. They are where a count is followed by sizes whose product comes after them."""
    words = read_words(objects.memory, implementation, _WORDS_BEFORE_SIZES.stop + 2 * _INLINE_DIMENSIONS + 4)
    for start in _WORDS_BEFORE_SIZES[: max(len(words) - _WORDS_BEFORE_SIZES.start - 2 * _INLINE_DIMENSIONS - 3, 0)]:
        count, *inline, _offset, items, kind = words[start : start + 2 * _INLINE_DIMENSIONS + 4]
        if not 0 < count <= _MOST_DIMENSIONS:
            continue
        both = (*inline[:count], *inline[_INLINE_DIMENSIONS:][:count])
        both = read_words(objects.memory, inline[0], 2 * count) if count > _INLINE_DIMENSIONS else both
        if len(both) == 2 * count and math.prod(both[:count]) == items > 0 and max(both) < 1 << 40:
            return Shaped(both[:count], next(iter(_TORCH_TYPES[kind & 0xFFFF :]), None), both[count:])
    return None


def _table(instances: Instances, address: int, *, is_series: bool) -> Shaped | None:
    """By its blocks, each of which holds one column or several of one type."""
    objects = instances.objects

    def fields(owner: int | None, kind: str) -> list[int]:
        found = [*instances.fields(owner), *instances.attributes(owner).values()] if owner else []
        return [each for each in found if kind in instances.kinds(each)]

    def shape(block: int) -> Shaped | None:
        inner = (instances.attributes(each).get("_data") or each for each in fields(block, "ExtensionArray"))
        arrays = [*fields(block, _NDARRAY), *(a for each in inner for a in [each, *fields(each, _NDARRAY)])]
        return next((shape_of(instances, each) for each in arrays if _NDARRAY in instances.kinds(each)), None)

    manager = instances.attributes(address).get("_mgr")
    blocks = next((objects.items(each, 10_000) for each in fields(manager, "tuple")), ())
    shapes = [shape(each) for each in blocks]
    rows = {each.shape[-1] for each in shapes if each and each.shape}
    if len(rows) != 1:
        return None
    columns = sum(each.shape[0] if each and len(each.shape) == 2 else 1 for each in shapes)
    return Shaped((*rows,) if is_series else (*rows, columns))

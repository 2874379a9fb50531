"""A numpy array's shape and dtype. The fields that are read are part of numpy's ABI, and alike in versions 1 and 2."""

from segdbg.capture.cpython.objects import Corrupt, Objects
from segdbg.native.memory import WORD, read_c_string

_NDARRAY = "numpy.ndarray"
_MOST_DIMENSIONS = 64
_MOST_BASES = 8
_BASE_AFTER_FLAGS = 11 * WORD  # from tp_flags to tp_base
_BYTE_ORDER_IN_DTYPE = WORD + 2  # after the scalar type, the kind and the type's letter
_LONGEST_NAME = 80


def describe_array(objects: Objects, address: int) -> str | None:
    """None if it is no array."""
    layout = objects.layout
    types = objects.linked(
        objects.word(address + layout.object_type), layout.type_flags + _BASE_AFTER_FLAGS, _MOST_BASES
    )
    names = [_name(objects, each) for each in types]
    if _NDARRAY not in names:
        return None
    header = layout.object_type + WORD
    _data, count, shape, _strides, _base, dtype = objects.words(address + header, 6)
    count &= 0xFFFFFFFF  # it is an int, followed by padding
    if count > _MOST_DIMENSIONS:
        raise Corrupt
    scalar = _name(objects, objects.word(dtype + header)).removeprefix("numpy.").rstrip("_")
    order = " big-endian" if objects.memory.read(dtype + header + _BYTE_ORDER_IN_DTYPE, 1) == b">" else ""
    return f"{names[0].removeprefix('numpy.')} {objects.words(shape, count)} {scalar}{order}"


def _name(objects: Objects, type_address: int) -> str:
    return read_c_string(objects.memory, objects.word(type_address + objects.layout.type_name), _LONGEST_NAME)

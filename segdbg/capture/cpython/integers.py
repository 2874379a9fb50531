"""Python's int, which is a sign and a row of digits."""

from segdbg.capture.cpython.builds.layout import ABSENT
from segdbg.capture.cpython.objects import Corrupt, Objects
from segdbg.native.memory import WORD

MAX_INT_BITS = 630

_DIGIT_BITS = 30  # PyLong_SHIFT
_NEGATIVE_TAG = 2  # the sign bits of an int's lv_tag, from 3.12


def integer(objects: Objects, address: int) -> int:
    objects.expect(address, "int", "bool")
    sign, count = _sign_and_size(objects, address)
    if count * _DIGIT_BITS > MAX_INT_BITS:
        raise Corrupt
    digits = (objects.signed(address + objects.layout.int_digits + 4 * place) for place in range(count))
    return sign * sum(digit << _DIGIT_BITS * place for place, digit in enumerate(digits))


def describe_integer(objects: Objects, address: int) -> str:
    _, count = _sign_and_size(objects, address)
    if count * _DIGIT_BITS <= MAX_INT_BITS:
        return repr(integer(objects, address))
    highest = objects.signed(address + objects.layout.int_digits + 4 * (count - 1))
    return f"<int of {(count - 1) * _DIGIT_BITS + highest.bit_length()} bits>"


def _sign_and_size(objects: Objects, address: int) -> tuple[int, int]:
    if objects.layout.int_tag == ABSENT:
        size = objects.signed(address + objects.layout.object_size, WORD)
        return -1 if size < 0 else 1, abs(size)
    tag = objects.word(address + objects.layout.int_tag)
    return -1 if tag & 0b11 == _NEGATIVE_TAG else 1, tag >> 3

"""The call that crashed, as it might be written: `splev(ndarray (2,) float64, int, ext=int)`."""

import re

from segdbg.model.facts import Argument, NativeCall
from segdbg.render.lines import clean, cut_end

_LONGEST_VALUE = 40


def call_words(call: NativeCall) -> str:
    return clean(f"{call.function}({', '.join(map(_argument, call.arguments))})")


def _argument(argument: Argument) -> str:
    words = "None" if argument.type == "NoneType" else argument.type.rpartition(".")[2]
    if argument.shape is not None:
        words += f" {tuple(argument.shape)}" + (f" {argument.dtype}" if argument.dtype else "")
        words += "" if _is_packed(argument) else f" with strides {tuple(argument.strides or ())}"
    elif argument.value and not argument.value.startswith("<") and len(argument.value) <= _LONGEST_VALUE:
        words = argument.value
    elif argument.length is not None:
        words += f" of {argument.length:,}"
    return f"{cut_end(argument.name, _LONGEST_VALUE)}={words}" if argument.name else words


def _is_packed(argument: Argument) -> bool:
    """Whether its items follow one another, row by row."""
    axes = [(n, stride) for n, stride in zip(argument.shape or (), argument.strides or (), strict=False) if n > 1]
    bits = re.match(r"(?:u?int|float|complex)(\d+)", argument.dtype or "")
    expected = axes[-1][1] if axes else 0
    if axes and (expected <= 0 or (bits and expected not in (1, int(bits[1]) // 8))):
        return 0 in (argument.shape or ())
    for length, stride in reversed(axes):
        if stride != expected:
            return False
        expected *= length
    return True

"""Puts made-up values in the place of the user's, wherever the crash survives. It sees only a list of leaves."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import date, timedelta
from functools import cache, lru_cache
from itertools import count, pairwise, product
from string import ascii_lowercase
from typing import Any

from segdbg.experiments.shrinking.data.grids import Made, Sealed, is_blank

Keeps = Callable[[list[Any], Iterable[list[Any]]], bool]
_Unit = list[int]
"""Places that change together. A column's name in a table and in the code is one."""
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SUFFIX = re.compile(
    r"\.(csv|tsv|txt|jsonl?|ya?ml|toml|ini|cfg|xml|parquet|feather|arrow|np[yz]|pth?|pkl"
    r"|bin|dat|nc|h5|db|png|jpe?g|tiff?|pdf|gz)$"
)
_FEW, _ONE_BY_ONE, _LONG_NAME = 50, 5, 20
_MOST_FLAGS = 3
"""Each of so few is turned over. More are a mask, which would still show then."""
_MOST_SHIFTS, _MOST_DAYS = 12, 50_000
_MOST_MISSING = 10
_MOST_MISSES = 30
"""Groups of one kind that are tried in vain before the rest is left as it is."""
_made = lru_cache(maxsize=1000, typed=True)(Made)


class MakingUp:
    """`names` are the places of keys, of columns' and files' names and of the code's strings.

    `fixed` ones stay, and `sizes` may only be rounded up.
    """

    def __init__(
        self,
        leaves: list[Any],
        names: Set[int],
        fixed: Set[int],
        sizes: Set[int],
        keeps: Keeps,
        has_secret: Callable[[str], bool],
    ) -> None:
        self._leaves, self._keeps, self._has_secret, self._misses = leaves, keeps, has_secret, 0
        self.has_given_up = False
        self._names = {leaves[place] for place in names if _is_word(leaves[place])}
        units: dict[object, _Unit] = {}
        for place, leaf in enumerate(leaves):
            if place not in fixed and place not in sizes and type(leaf) not in (Made, Sealed) and leaf is not None:
                units.setdefault(leaf if _is_word(leaf) else place, []).append(place)
        self._units = list(units.values())
        counters: dict[type, Iterator[int]] = defaultdict(lambda: count(1))
        self._numbers = {unit[0]: next(counters[type(leaves[unit[0]])]) for unit in self._units}
        """With these, values that are made up in separate steps still differ."""
        self._sizes = [[place] for place in sorted(sizes)]
        self._missing = [[place] for place, leaf in enumerate(leaves) if leaf is None]
        """The places of None. A text and a number are tried there, since its type is unknown."""
        words = ("".join(letters) for length in count(1) for letters in product(ascii_lowercase, repeat=length))
        taken = {leaf.lower() for leaf in leaves if type(leaf) is str}
        self._words = (word for word in words if word not in taken)
        self._word = cache(lambda _key: next(self._words))

    def run(self, starts: Sequence[int] = ()) -> None:
        """Tries all values at once, then by kind: each large datum, the small ones, names, and odd values.

        Odd values and names are the likeliest to be needed. `starts` are the places where the data begin.
        """
        large = [range(a, b) for a, b in pairwise(starts) if b - a > _ONE_BY_ONE]
        kinds: dict[int, list[_Unit]] = {}
        for unit in () if self._tries_group(self._units) else self._units:
            leaf = self._leaves[unit[0]]
            part = next((-len(each) - index for index, each in enumerate(large) if unit[0] in each), 0)
            kinds.setdefault(2 if _is_odd(leaf) else 1 if _is_word(leaf) and leaf in self._names else part, []).append(
                unit
            )
        resisting = []
        for kind in sorted(kinds):
            self._misses = 0
            resisting += self._resisting(kinds[kind], len(kinds) > 1)
        resisting += [*self._missing[:_MOST_MISSING], *self._sizes]
        for unit in resisting if len(resisting) <= _FEW else ():
            leaf = self._leaves[unit[0]]
            if _is_word(leaf) and leaf in self._names and len(leaf) < _LONG_NAME:
                continue  # it is looked up by that very name
            choices = [self._with([(unit, Made(each, is_alike=not is_blank(leaf)))]) for each in _likenesses(leaf)]
            if not self._first_of(choices):
                self._disguise(unit)

    def _resisting(self, units: list[_Unit], is_untried: bool = True) -> list[_Unit]:
        if self._misses > _MOST_MISSES and len(units) > 1:
            self.has_given_up = True
            return units
        if is_untried and self._tries_group(units):
            return []
        self._misses += 1
        if len(units) == 1:
            return units
        if len(units) <= _ONE_BY_ONE:
            return [unit for each in units for unit in self._resisting([each])]
        first = self._resisting(units[: len(units) // 2])
        return first + self._resisting(units[len(units) // 2 :])

    def _tries_group(self, units: list[_Unit]) -> bool:
        """All alike, which is short to write, and else all different."""
        if not units:
            return True
        choices = [self._made_up(units, [1] * len(units))]
        counted = self._made_up(units, [self._numbers[unit[0]] for unit in units])
        return self._first_of(choices if counted in choices else [*choices, counted])

    def _made_up(self, units: list[_Unit], numbers: list[int]) -> list[Any]:
        """All are shifted together until they are not the user's. Changing single ones would show where those were."""
        old = [self._leaves[unit[0]] for unit in units]
        choices, flags = [], sum(type(leaf) is bool for leaf in old)
        for shift in range(_MOST_SHIFTS):
            new = [self._value(leaf, number + shift) for leaf, number in zip(old, numbers, strict=True)]
            if flags <= _MOST_FLAGS:
                new = [_made(not leaf) if type(leaf) is bool else each for leaf, each in zip(old, new, strict=True)]
            is_same = [_is_equal(a.value, b) for a, b in zip(new, old, strict=True)]
            choices.append((sum(is_same), shift, new, is_same))
            if sum(is_same) <= (len(units) // 4 if len(units) > _FEW else 0):
                break
        _, _, new, is_same = min(choices)
        # Among many, a value may be the user's by chance. Among few it may be so because the crash needs it.
        pairs = zip(units, new, is_same, strict=True)
        return self._with(
            (unit, leaf) for unit, leaf, same in pairs if not same or len(units) > _FEW or type(leaf.value) is bool
        )

    def _value(self, leaf: Any, number: int) -> Made:
        new: Any
        if type(leaf) is bool:
            new = number % 2 == 1
        elif type(leaf) in (int, float, complex):
            new = type(leaf)(number)
        elif type(leaf) is not str:
            new = self._word(number).encode()
        elif leaf in self._names:
            new = self._word(leaf) + (found[0] if (found := _SUFFIX.search(os.path.basename(leaf))) else "")
        elif _NUMBER.fullmatch(leaf):
            new = f"{number}{'' if leaf.lstrip('+-').isdigit() else '.0'}"
        elif _DATE.match(leaf):
            day = date(1999, 12, 31) + timedelta(number % _MOST_DAYS)
            new = f"{day}" + _alike(leaf[10:], "0").replace("A", "T", 1)
        else:
            new = self._word(number)
        return _made(new) if number < _FEW else Made(new)

    def _disguise(self, unit: _Unit) -> None:
        """A text that must stay may still lose most of its words. What is left of it is the user's."""
        text = self._leaves[unit[0]]
        if type(text) not in (str, bytes):
            return
        whole = text if type(text) is str else text.decode("latin-1")
        if self._has_secret(whole):
            return  # redaction would not recognise a part of it
        words = re.split(r"([^\W_]+)", whole)

        def without(places: Sequence[int]) -> Any:
            new = "".join(_alike(word) if place in places else word for place, word in enumerate(words))
            return new if type(text) is str else new.encode("latin-1")

        def disguise(places: Sequence[int], is_untried: bool = True) -> None:
            if is_untried and self._first_of([self._with([(unit, without(places))])]):
                words[:] = [_alike(word) if place in places else word for place, word in enumerate(words)]
            elif len(places) > 1 and next(misses) < _MOST_MISSES // 2:
                disguise(places[: len(places) // 2])
                disguise(places[len(places) // 2 :])

        misses = count()
        if text not in self._names or len(text) > _FEW:
            disguise(range(1, len(words), 2), is_untried=False)

    def _with(self, changes: Iterable[tuple[_Unit, Any]]) -> list[Any]:
        leaves = list(self._leaves)
        for unit, leaf in changes:
            for place in unit:
                leaves[place] = leaf
        return leaves

    def _first_of(self, choices: list[list[Any]]) -> bool:
        for index, choice in enumerate(choices):
            if self._keeps(choice, choices[index + 1 :]):
                self._leaves = choice
                return True
        return False


def _is_equal(new: Any, leaf: Any) -> bool:
    is_number = type(leaf) is str and _NUMBER.fullmatch(leaf) and _NUMBER.fullmatch(new)
    return bool(float(new) == float(leaf) if is_number else new == leaf)


def _is_word(leaf: Any) -> bool:
    return type(leaf) is str and bool(leaf) and not _NUMBER.fullmatch(leaf)


def _is_odd(leaf: Any) -> bool:
    return is_blank(leaf) or (type(leaf) in (int, float) and abs(leaf) >= 2**31 - 1)


def _likenesses(leaf: Any) -> Iterator[Any]:
    """Other values that may be special in the same way: as large, as long, or with the same punctuation."""
    found: list[Any] = []
    if type(leaf) in (int, float) and leaf and abs(leaf) < 1e300:
        found = [type(leaf)(math.copysign(10 ** math.ceil(math.log10(abs(leaf))), leaf))]
    elif type(leaf) is str and _NUMBER.fullmatch(leaf):
        found = [_alike(leaf, "9")]
    elif type(leaf) is str:
        found = ["x" * len(leaf), _alike(leaf)] if leaf else ["1"]  # an empty field may be a number's
    elif leaf is None:
        found = ["x", 1]
    elif type(leaf) is bytes:
        found = [b"x" * len(leaf)]
    return (each for each in dict.fromkeys(found) if each != leaf and not _shares_a_part(each, leaf))


def _shares_a_part(new: Any, leaf: Any) -> bool:
    """Mere punctuation is no part, unless it is most of the text."""
    return type(leaf) is str and 2 * sum(a == b for a, b in zip(new, leaf, strict=False)) > len(leaf)


def _alike(text: str, digit: str = "1") -> str:
    def alike(found: re.Match[str]) -> str:
        letter = found[0]
        return digit if letter.isdigit() else "é" if not letter.isascii() else "A" if letter.isupper() else "a"

    return re.sub(r"[^\W_]|[^\0-\x7f\ud800-\udfff]", alike, text)

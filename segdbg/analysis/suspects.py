"""Which function lost a reference, of those that one instruction of Python ran."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Act(IntEnum):
    """As enum deed_kind in preload/guard/audit.h. All but the calls and CUT concern the one object."""

    CALL = 0
    """From outside its library. That begins an entry."""
    INNER_CALL = 1
    TOUCH = 2
    RELEASE = 3
    KEEP = 4
    """The entry left it in a field of `self`, with no higher count."""
    OWE = 5
    """The entry returned, stored or released more references than it took."""
    PAY = 6
    """The entry's change of the count covers all that it was seen to do."""
    CUT = 7
    """The rest of the instruction was not followed."""
    UNHIDE = 8
    """The entry decoded its address, or loaded that from where no audit looks. So it may own a reference unseen."""


class Deed(NamedTuple):
    """What an extension did after that audit."""

    audit: int
    depth: int
    library: str
    address: int
    act: Act = Act.CALL
    stack: int = 0
    tid: int = 0
    entry: int = 0


Entry = list[Deed]
_HOLDING = (Act.TOUCH, Act.RELEASE, Act.KEEP, Act.OWE)


def does(entry: Entry, *acts: Act) -> bool:
    return any(deed.act in acts for deed in entry)


def suspects(deeds: Sequence[Deed]) -> list[Entry]:
    """An entry for each function that may be at fault, such as `__new__`, `__init__`, a destructor or a callee."""
    numbered: dict[int, Entry] = {}
    for deed in deeds:
        numbered.setdefault(deed.entry, []).append(deed)
    entries = list(numbered.values())
    if not any(does(each, Act.CUT) for each in entries):
        unpaid = [each for each in entries if not does(each, Act.PAY)]
        owing = [each for each in unpaid if does(each, Act.OWE)]
        entries = owing or [each for each in unpaid if does(each, *_HOLDING)] or unpaid or entries
    functions: dict[int, Entry] = {}
    for each in entries:
        functions.setdefault(each[0].address, each)
    return list(functions.values())

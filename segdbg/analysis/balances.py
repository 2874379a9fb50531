"""Where one object's count fell behind the references to it, by the guard's audits of one run.

Its balance is the references that were found, less its count. A healthy call leaves that as it was. It falls when an
owner that cannot be seen takes the object, and rises when that owner lets go, so a rise alone accuses nobody.
"""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, groupby, pairwise, takewhile
from typing import NamedTuple

from msgspec import Struct

from segdbg.model.facts import MemoryMisuse

_SHARED_FROM = 20
"""An object whose balance rose by more, such as None, loses references again and again, and has many unseen owners."""
_MOST_WINDOWS, _WINDOWS_IF_SHARED = 4, 2
_SECONDS_OF_AUDITS = 1.0
_FEWEST_AUDITS, _MOST_AUDITS = 48, 600
"""In one window."""


class Audit(Struct, frozen=True):
    """It was made before an instruction of Python. Ticks count those."""

    tick: int
    seconds: float = 0.001
    site: int = 0
    visit: int = 0
    tid: int = 0
    depth: int = 0
    is_in_window: bool = False
    sees_calls: bool = False
    unpaid: int = 0
    """The object's known owners, less its count."""
    pointers: int = 0
    """Those that may own it or not."""
    count: int | None = None
    """As of the last change of those two. None before the object was made."""

    @property
    def balance(self) -> int:
        return self.unpaid + self.pointers


class Act(IntEnum):
    CALL, INNER_CALL, TOUCH, RELEASE = range(4)


class Deed(NamedTuple):
    """After that audit, an extension was called, called itself, took hold of the object or lowered its count."""

    audit: int
    depth: int
    library: str
    address: int
    act: Act = Act.CALL
    stack: int = 0
    tid: int = 0


class Window(Struct, frozen=True):
    """See preload/guard/audit_clock.c."""

    site: int
    visit: int
    delay: int
    ticks: int
    step: int


class AuditedMisuse(MemoryMisuse, frozen=True, kw_only=True):
    """It is never saved."""

    windows: list[Window] = []
    """Where the next run must look closer."""


class Call(NamedTuple):
    """One instruction that ran an extension's code."""

    start: int
    end: int
    """Its audits. The last is past the end if the job crashed in it."""
    deeds: list[Deed]

    @property
    def function(self) -> int:
        return self.deeds[0].address

    @property
    def library(self) -> str:
        return self.deeds[0].library

    @property
    def parts(self) -> list[list[Deed]]:
        """One instruction may call several functions, such as `__new__`, `__init__` and a destructor."""
        starts = [index for index, deed in enumerate(self.deeds) if not index or deed.act is Act.CALL]
        return [self.deeds[start:end] for start, end in pairwise([*starts, None])]


class Verdict(Struct, frozen=True):
    deeds: list[Deed]
    """Of the function at fault."""
    how: str
    count: int | None = None
    references: int | None = None


class History:
    def __init__(self, audits: Sequence[Audit], deeds: Sequence[Deed], last_tick: int) -> None:
        # Healthy code that is handed the dead object seems to lose references too.
        death = next((index for index, each in enumerate(audits) if each.count == 0), len(audits))
        self._audits = audits = audits[: death + 1]
        self._deeds, self._last_tick = [each for each in deeds if each.audit < death], last_tick
        self._born = next((index for index, each in enumerate(audits) if each.count is not None), len(audits))
        balances = [each.balance for each in audits]
        self._highest_so_far = balances[: self._born] + list(accumulate(balances[self._born :], max))
        self._lowest_from = list(accumulate(balances[::-1], min))[::-1]
        self._is_shared = bool(audits) and balances[-1] - min(balances) > _SHARED_FROM

    def verdict(self) -> Verdict | None:
        """An extension may point to what it does not own, so that is blamed only when nothing else is left."""
        rises = self._rising_calls
        if sure := [call for call in rises if self._has_unpaid_owner(call)]:
            if not self._is_shared and self._highest_so_far[sure[0].start] > 0 and self.next_windows():
                return None  # an earlier rise has not been seen from close by
            call = self._only_explanation(sure)
            return call and self._verdict(call, "handed-over")
        if self.next_windows():
            return None
        if not rises:
            return self._fatal_release()
        # A wrapper's C++ half points back to it from its birth, and rightly so unless that outlives it.
        last = self._audits[-1]
        rises = [call for call in rises if last.balance > self._audits[call.start].balance]
        later = [call for call in rises if call.start >= self._born]
        call = self._only_explanation(later or (rises if last.count == 0 and last.pointers else []), may_choose=False)
        return call and self._verdict(call, "kept")

    def next_windows(self) -> list[Window]:
        """None once every rise that may matter has been seen from close by."""
        audits, last = self._audits, len(self._audits) - 1
        rises = [index for index in range(last) if audits[index + 1].balance > audits[index].balance]
        rises.sort(key=self._promise, reverse=True)
        chosen = rises[: _WINDOWS_IF_SHARED if self._is_shared else _MOST_WINDOWS]
        # No audit comes after the crash.
        if audits and not self._is_shared and audits[last].count != 0 and audits[last].unpaid <= 0:
            chosen.append(last)
        if all(audits[index].sees_calls for index in chosen):
            return []
        seconds = sorted(each.seconds for each in audits[last // 2 :])[last // 4]
        most = min(max(int(_SECONDS_OF_AUDITS / seconds / len(chosen)), _FEWEST_AUDITS), _MOST_AUDITS)
        return [self._window(index, most) for index in chosen]

    def outline(self) -> str:
        """For the debug log: the owners less the count, and the pointers, wherever those changed."""
        states = groupby(self._audits, lambda each: (each.unpaid, each.pointers))
        return " ".join(f"{next(group).tick}:{unpaid}+{pointers}" for (unpaid, pointers), group in states)

    def _promise(self, index: int) -> tuple[bool, bool, int, int]:
        """A shared object's balance rises everywhere, so the search keeps to where it has come closest."""
        before, after = self._audits[index : index + 2]
        is_followed = before.is_in_window and after.is_in_window
        closeness = before.tick - after.tick if self._is_shared and is_followed else 0
        return is_followed, self._is_for_good(index, index + 1), closeness, after.balance - before.balance

    def _window(self, index: int, most_audits: int) -> Window:
        """A close one starts early, since the call may have begun before a callback into Python."""
        audits = self._audits
        start, end = audits[index].tick, audits[index + 1].tick if audits[index + 1 :] else self._last_tick + 1
        spare = most_audits - (end - start)
        turn = list(takewhile(lambda each: each.tid == audits[index].tid, audits[index::-1]))
        if is_close := spare >= most_audits // 2:
            start, end = max(start - spare * 3 // 4, turn[-1].tick), end + spare // 4
        anchor = next(each for each in turn if each.tick <= start)
        step = 1 if is_close else max((end - start) // most_audits, 2)
        return Window(anchor.site, anchor.visit, start - anchor.tick, end - start, step)

    @cached_property
    def _calls(self) -> list[Call]:
        """Those that were seen from start to end, with no other thread in between."""
        calls: dict[int, Call] = {}
        for deed in self._deeds:
            start = deed.audit
            while start and self._audits[start].depth > deed.depth:
                start -= 1
            if start not in calls:
                end = start + 1
                while end < len(self._audits) and self._audits[end].depth > self._audits[start].depth:
                    end += 1
                calls[start] = Call(start, end, [])
            calls[start].deeds.append(deed)
        return sorted(call for call in calls.values() if self._is_whole(call))

    @cached_property
    def _rising_calls(self) -> list[Call]:
        """A call is not blamed for what happens in its callbacks."""
        rises = [call for call in self._calls if self._rise(call) > 0 and self._is_for_good(call.start, call.end)]
        return [call for call in rises if not any(call.start < each.start < call.end for each in rises)]

    def _has_unpaid_owner(self, call: Call) -> bool:
        return self._audits[call.end].unpaid > self._audits[call.start].unpaid

    def _is_whole(self, call: Call) -> bool:
        seen = self._audits[call.start : call.end + 1]
        last_tick = seen[-1].tick if call.end < len(self._audits) else self._last_tick
        return last_tick - seen[0].tick == len(seen) - 1 and all(each.tid == seen[0].tid for each in seen)

    def _rise(self, call: Call) -> int:
        return self._audits[min(call.end, len(self._audits) - 1)].balance - self._audits[call.start].balance

    def _is_for_good(self, start: int, end: int) -> bool:
        """Whether the rise is more than an unseen owner's letting go: all of it is new, or all of it lasts."""
        if end == len(self._audits):
            return False
        before, after = self._audits[start].balance, self._audits[end].balance
        does_last = after <= self._lowest_from[end] and (after > 0 or self._is_shared)
        return before >= self._highest_so_far[start] or does_last

    def _only_explanation(self, suspects: list[Call], *, may_choose: bool = True) -> Call | None:
        """None if a suspect may only have given back what its library took, or if one loss is too little to go by."""
        if self._is_shared or len({call.function for call in suspects}) > 1:
            taken = Counter((call.library, -self._rise(call)) for call in self._calls)
            lost = Counter(call.function for call in suspects)
            suspects = [call for call in suspects if 2 * taken[call.library, self._rise(call)] < lost[call.function]]
        functions = Counter(call.function for call in suspects).most_common()
        if not functions or (functions[1:] and not may_choose) or (self._is_shared and functions[0][1] < 2):
            return None
        return next(call for call in suspects if call.function == functions[0][0])

    def _fatal_release(self) -> Verdict | None:
        """The object was sound when the last instruction began, and that released it and crashed."""
        for call in self._calls:
            is_fatal = call.end == len(self._audits) and self._audits[call.start].balance == 0
            if is_fatal and (releasing := _with(Act.RELEASE, call.parts)):
                return Verdict(releasing[0], "released")
        return None

    def _verdict(self, call: Call, how: str) -> Verdict:
        """A release is right if one of the extension's pointers went with it."""
        before, after = self._audits[call.start], self._audits[call.end]
        suspects = _with(Act.TOUCH, call.parts) or call.parts
        releases = sum(deed.act is Act.RELEASE for deed in call.deeds)
        if how != "kept" and releases > max(before.pointers - after.pointers, 0) and _with(Act.RELEASE, suspects[:1]):
            how, suspects = "released", _with(Act.RELEASE, suspects)
        has_unseen_owners = before.balance or any(self._rise(each) < 0 for each in self._calls)
        if after.count is None or has_unseen_owners or suspects[1:]:
            return Verdict(suspects[0], how)
        return Verdict(suspects[0], how, after.count, after.count + after.balance)


def _with(act: Act, parts: list[list[Deed]]) -> list[list[Deed]]:
    return [part for part in parts if any(deed.act is act for deed in part)]

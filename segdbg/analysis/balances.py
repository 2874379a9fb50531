"""Where one object's count fell behind the references to it, by the guard's audits of one run.

Its balance is the references that were found, less its count. A healthy call leaves that as it was. It falls when an
owner that cannot be seen takes the object, and rises when that owner lets go, so a rise alone accuses nobody.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from msgspec import Struct

from segdbg.analysis.suspects import Act, Deed, Entry, does, suspects
from segdbg.model.facts import MemoryMisuse

_SHARED_FROM = 20
"""An object whose balance rose by more, such as None, loses references again and again, and has many unseen owners."""
_MOST_WINDOWS, _WINDOWS_IF_SHARED = 4, 2
_SECONDS_OF_AUDITS = 1.0
_FEWEST_AUDITS, _MOST_AUDITS = 48, 600
"""In one window."""
_STEPS_IN_A_LONG_CALL = 100_000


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


class Window(Struct, frozen=True):
    """See preload/guard/audit_clock.c."""

    site: int
    visit: int
    delay: int
    ticks: int
    step: int
    effort: int = 0


class AuditedMisuse(MemoryMisuse, frozen=True, kw_only=True):
    """It is never saved."""

    birth: int = 0
    """By this the next run knows the object. See preload/guard/audit_victim.c."""
    windows: list[Window] = []
    """Where the next run must look closer."""
    long_call: Window | None = None
    """The call at fault, if it was not followed to its end."""
    doubt: str | None = None
    """The calls that may have lost the reference, if there are several or the one may be innocent."""


class Call(NamedTuple):
    """One instruction that ran an extension's code, or the part of it before or after a long callback."""

    start: int
    end: int
    """Its audits. The last is past the end if the job crashed in it."""
    deeds: list[Deed]
    is_part: bool = False

    @property
    def function(self) -> int:
        return self.deeds[0].address

    @property
    def library(self) -> str:
        return self.deeds[0].library


class Verdict(Struct, frozen=True):
    suspects: list[Entry]
    how: str
    count: int | None = None
    references: int | None = None
    long_call: Window | None = None

    @property
    def may_be_an_owner(self) -> bool:
        """If so the real loss may have come earlier, and been cancelled out when this one took the object."""
        return not self.suspects[1:] and does(self.suspects[0], Act.UNHIDE)


class History:
    def __init__(self, audits: Sequence[Audit], deeds: Sequence[Deed], last_tick: int, followed_until: int) -> None:
        """Up to the tick `followed_until`, there was an audit wherever the job handled the object."""
        self._followed_until = followed_until
        # Healthy code that is handed the dead object seems to lose references too.
        death = next((index for index, each in enumerate(audits) if each.count == 0), len(audits))
        self._audits = audits = audits[: death + 1]
        self._deeds, self._last_tick = [each for each in deeds if each.audit < death], last_tick
        self._born = next((index for index, each in enumerate(audits) if each.count is not None), len(audits))
        balances = [each.balance for each in audits]
        self._highest_so_far = balances[: self._born] + list(accumulate(balances[self._born :], max))
        self._lowest_from = list(accumulate(balances[::-1], min))[::-1]
        self._lowest = min(balances, default=0)
        self._is_shared = bool(audits) and balances[-1] - self._lowest > _SHARED_FROM

    def verdict(self) -> Verdict | None:
        """An extension may point to what it does not own, so that is blamed only when nothing else is left."""
        rises = self._rising_calls
        if sure := [call for call in rises if self._has_unpaid_owner(call)]:
            if not self._is_shared:
                return None if self._has_unseen_rise(sure[0]) and self.next_windows() else self._first_loss(sure)
            call = self._only_explanation(sure)
            return call and self._verdict(call, "handed-over")
        if self.next_windows():
            return None
        if not rises:
            return self._fatal_release()
        # A wrapper's C++ half points back to it from its birth, and rightly so unless that outlives it.
        last = self._audits[-1]
        rises = [call for call in rises if last.balance > self._audits[call.start].balance and self._did_harm(call)]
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

    def _has_unseen_rise(self, suspect: Call) -> bool:
        """Whether one that may be the real loss has not been seen from close by."""
        audits = self._audits
        if audits[-1].count and audits[-1].balance <= 0 and audits[-1].tick < self._last_tick:
            return True  # nothing was amiss yet at the last audit
        may_give_back = audits[suspect.start].unpaid < 0
        end = len(audits) - 1 if may_give_back else suspect.start
        unseen = (index for index in range(end) if not audits[index].sees_calls)
        return self._highest_so_far[suspect.start] > 0 or any(self._lasts(index, index + 1) for index in unseen)

    def _first_loss(self, sure: list[Call]) -> Verdict:
        """An owner that Python does not know of lets go in just the way that a reference is lost.

        So of several functions, one is blamed only if it lost more than such owners had taken by then.
        """
        lasting = [call for call in self._calls if self._lasts(call.start, call.end) and self._has_unpaid_owner(call)]
        # An owner that shows itself, and gives back no more than was taken, is no rival.
        others = [call for call in self._innermost(lasting) if call not in sure and not does(call.deeds, Act.UNHIDE)]
        rivals = sorted(sure + others)
        unpaid = self._audits[rivals[0].start].unpaid
        taken = -unpaid
        lost: Counter[int] = Counter()
        firsts: dict[int, Call] = {}
        lost_more = set()
        for call in rivals:
            taken += max(unpaid - self._audits[call.start].unpaid, 0)
            unpaid = self._audits[call.end].unpaid
            lost[call.function] += self._rise(call)
            firsts.setdefault(call.function, call)
            if lost[call.function] > taken:
                lost_more.add(call.function)
        guilty = [call for function, call in firsts.items() if function in lost_more]
        if guilty or len(firsts) == 1:
            return self._verdict(guilty[0] if guilty else sure[0], "handed-over")
        return Verdict([entry for call in firsts.values() for entry in suspects(call.deeds)], "unknown")

    def _promise(self, index: int) -> tuple[bool, bool, bool, int, int]:
        """A shared object's balance rises everywhere, so the search keeps to its plain losses."""
        before, after = self._audits[index : index + 2]
        is_in_window = before.is_in_window and after.is_in_window
        closeness = before.tick - after.tick if self._is_shared and is_in_window else 0
        may_matter = self._is_for_good(index, index + 1) or (self._lasts(index, index + 1) and not self._is_shared)
        is_past_swings = self._is_shared and after.balance - self._lowest > _SHARED_FROM
        return is_past_swings, is_in_window, may_matter, closeness, after.balance - before.balance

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
        whole = [call for call in calls.values() if self._is_whole(call)]
        broken = (deed for call in calls.values() if not self._is_whole(call) for deed in call.deeds)
        by_audit = groupby(broken, lambda deed: deed.audit)
        parts = [Call(audit, audit + 1, list(deeds), is_part=True) for audit, deeds in by_audit]
        return sorted(whole + [part for part in parts if self._is_whole(part) and self._sets_lasting_record(part)])

    def _sets_lasting_record(self, part: Call) -> bool:
        """During a callback its caller holds references that cannot be seen, so a plain rise would prove nothing."""
        is_audited = part.end < len(self._audits)
        return is_audited and self._lowest_from[part.end] > max(self._highest_so_far[part.start], 0)

    @cached_property
    def _rising_calls(self) -> list[Call]:
        return self._innermost([call for call in self._calls if self._is_for_good(call.start, call.end)])

    def _innermost(self, calls: list[Call]) -> list[Call]:
        """Those in which the balance rose. A call is not blamed for what happens in its callbacks."""
        rises = [call for call in calls if self._rise(call) > 0]
        return [call for call in rises if not any(call.start < each.start < call.end for each in rises)]

    def _has_unpaid_owner(self, call: Call) -> bool:
        before, after = self._audits[call.start], self._audits[call.end]
        # What a frame has on its stack counts as pointers until its callback returns.
        return (self._audits[-1] if call.is_part else after).unpaid > before.unpaid

    def _did_harm(self, keeping: Call) -> bool:
        """Whether its pointer has outlived the object, or been released. One that is merely there may never be used."""
        last = self._audits[-1]
        if last.unpaid > 0:
            return self._is_shared or last.pointers < self._audits[keeping.end].pointers
        return self._is_shared or last.count == 0

    def _is_whole(self, call: Call) -> bool:
        seen = self._audits[call.start : call.end + 1]
        last_tick = seen[-1].tick if call.end < len(self._audits) else self._last_tick
        return last_tick - seen[0].tick == len(seen) - 1 and all(each.tid == seen[0].tid for each in seen)

    def _rise(self, call: Call) -> int:
        return self._audits[min(call.end, len(self._audits) - 1)].balance - self._audits[call.start].balance

    def _lasts(self, start: int, end: int) -> bool:
        """Whether the balance rose, and never fell back."""
        return end < len(self._audits) and self._audits[start].balance < self._lowest_from[end]

    def _is_for_good(self, start: int, end: int) -> bool:
        """Whether the rise is more than an unseen owner's letting go: all of it is new, or all of it lasts."""
        if end == len(self._audits):
            return False
        before, after = self._audits[start].balance, self._audits[end].balance
        does_last = after <= self._lowest_from[end] and (after > 0 or self._is_shared)
        return before >= self._highest_so_far[start] or does_last

    def _only_explanation(self, rises: list[Call], *, may_choose: bool = True) -> Call | None:
        """None if a call may only have given back what its library took, or if one loss is too little to go by."""
        if self._is_shared or len({call.function for call in rises}) > 1:
            taken = Counter((call.library, -self._rise(call)) for call in self._calls)
            lost = Counter(call.function for call in rises)
            rises = [call for call in rises if 2 * taken[call.library, self._rise(call)] < lost[call.function]]
        functions = Counter(call.function for call in rises).most_common()
        if not functions or (functions[1:] and not may_choose) or (self._is_shared and functions[0][1] < 2):
            return None
        return next(call for call in rises if call.function == functions[0][0])

    def _fatal_release(self) -> Verdict | None:
        """The object was sound when the last instruction began, and that released it and crashed."""
        for call in self._calls:
            is_fatal = call.end == len(self._audits) and self._audits[call.start].balance == 0
            found = suspects(call.deeds) if is_fatal else []
            if any(does(each, Act.RELEASE) for each in found):
                return Verdict(found, "released")
        return None

    def _verdict(self, call: Call, how: str) -> Verdict:
        before, after = self._audits[call.start], self._audits[call.end]
        found = suspects(call.deeds)
        if does(call.deeds, Act.CUT):
            effort = _STEPS_IN_A_LONG_CALL // (call.end - call.start)
            closer = Window(before.site, before.visit, 0, after.tick - before.tick, 1, effort)
            return Verdict(found, how if how == "kept" else "unknown", long_call=closer)
        if found[1:]:
            return Verdict(found, "unknown")
        # A release is right if one of the extension's pointers went with it.
        releases = sum(deed.act is Act.RELEASE for deed in call.deeds)
        rightful = 0 if call.is_part else max(before.pointers - after.pointers, 0)
        if how != "kept" and releases > rightful and does(found[0], Act.RELEASE):
            how = "released"
        elif does(found[0], Act.KEEP):
            how = "kept"
        elif call.is_part and how != "kept":
            how = "unknown"
        has_swung = any(self._rise(each) < 0 or (self._rise(each) and each.end <= call.start) for each in self._calls)
        # Unless it was followed, an earlier loss and an unseen owner may have cancelled out between two audits.
        was_right = not before.balance and before.tick <= self._followed_until
        is_exact = was_right and not (has_swung or self._is_shared or call.is_part)
        is_alone = len({deed.address for deed in call.deeds if deed.act is Act.CALL}) == 1
        if after.count is None or not (is_exact and is_alone):
            return Verdict(found, how)
        return Verdict(found, how, after.count, after.count + after.balance)

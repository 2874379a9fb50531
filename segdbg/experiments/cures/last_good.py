"""`--good`: the fewest packages to put back to the releases that last worked."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from packaging.version import Version

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.installs import try_installed
from segdbg.experiments.cures.judging import series_of
from segdbg.experiments.decisions import RARE_MISS, Ending
from segdbg.experiments.tools import Unavailable
from segdbg.experiments.versions.installed import Package
from segdbg.experiments.versions.installer import discard, in_words
from segdbg.experiments.versions.locks import Good, earlier_locks
from segdbg.render.lines import counted

Item = TypeVar("Item")
_MOST_LEFT_OUT = 5


def try_last_good(case: Case) -> None:
    if not (good := case.good):
        return
    changed = _changed_since(case, good)
    if not changed:
        case.notes.append(f"No package from an index has another release than in {good.what}.")
    elif case.offline:
        case.notes.append(f"Nothing was put back as in {good.what}, because of --offline.")
    elif case.only_plans:
        case.judge.note(Change("version", f"{counted(len(changed), 'package')} as in {good.what}"), "planned")
    else:
        _Search(case, good, changed).run()


def suggest_earlier_lock(case: Case) -> None:
    if not case.good and case.installed.packages:
        for good in earlier_locks():
            if changed := _changed_since(case, good):
                count = counted(len(changed), "package")
                case.notes.append(
                    f"git has a lock file that differs in {count}. If that worked, add --good {good.what}."
                )
                return


def fewest(items: Sequence[Item], is_enough: Callable[[frozenset[Item]], bool]) -> frozenset[Item]:
    """All of the `items` together are enough. Each one that is needed takes a binary search."""
    needed: frozenset[Item] = frozenset()
    while items and not (needed and is_enough(needed)):
        last = bisect_left(range(1, len(items)), True, key=lambda count: is_enough(needed.union(items[:count])))
        needed, items = needed | {items[last]}, items[:last]
    return needed


def _changed_since(case: Case, good: Good) -> dict[Package, Version]:
    """The suspects come first."""
    versions, changed = good.versions(case.installed.version), {}
    for package in (*case.suspects, *sorted(case.installed.packages.values(), key=lambda each: each.name)):
        version = versions.get(package.name) or versions.get(getattr(package, "conda_name", ""))
        # `pip freeze` and some lock files leave out a build's name, such as +cu128.
        if package.is_from_index and version and version not in (package.version, Version(package.version.public)):
            changed[package] = version
    return changed


class _Search:
    def __init__(self, case: Case, good: Good, changed: dict[Package, Version]) -> None:
        self._case, self._good, self._changed = case, good, changed
        self._works = cache(self._try)
        self._changes: dict[frozenset[Package], Change] = {}
        self._why_not, self._has_run = "", False

    def run(self) -> None:
        case, changed = self._case, self._changed
        for _ in range(_MOST_LEFT_OUT):
            if self._is_enough(frozenset(changed)) or self._has_run or not self._leave_out_what_was_named():
                break
        if not self._is_enough(frozenset(changed)):
            put_back = f"{counted(len(changed), 'package')} as in {self._good.what}"
            start = f"With {put_back}, it is no better" if self._has_run else f"The job was not tried with {put_back}"
            case.notes.append(f"{start}: {self._why_not}.")
            return
        needed = fewest(list(changed), self._is_enough)
        # A set that could not be installed has passed for one that is too small, and may have brought in too many.
        for package in sorted(needed, key=lambda each: each.name) if len(needed) > 1 else ():
            needed -= {package} if len(needed) > 1 and self._is_enough(needed - {package}) else set()
        try_installed(case, self._changes[self._with_objectors(needed)])

    def _is_enough(self, packages: frozenset[Package]) -> bool:
        return self._works(self._with_objectors(packages))

    def _with_objectors(self, packages: frozenset[Package]) -> frozenset[Package]:
        """A package that needs the newer release of another must go back with it."""
        installed, queue = self._case.installed, list(packages)
        for package in queue:
            objectors = (installed.packages[name] for name in installed.objectors(package.name, self._changed[package]))
            queue += {each for each in objectors if each in self._changed and each not in queue}
        return frozenset(queue)

    def _try(self, packages: frozenset[Package]) -> bool:
        case, lab = self._case, self._case.lab
        pins = {package: version for package, version in self._changed.items() if package in packages}
        try:
            change = case.installer.change_to(pins, suits_others=False)
        except Unavailable as why:
            self._why_not = str(why)
            return False
        self._has_run = True
        lab.display.begin(change.words)
        series = series_of(change, lab)
        ending = lab.screen(series, lab.unchanged.runs_to_see_a_crash(RARE_MISS))
        if ending is Ending.TIMED_OUT and lab.allow_longer_runs():
            ending = lab.screen(series, lab.unchanged.runs_to_see_a_crash(RARE_MISS))
        if ending is Ending.WELL:
            self._changes[packages] = change
        else:
            self._why_not = "the job still crashes" if ending is Ending.CRASHED else series.last.failure
            discard(change)
        return ending is Ending.WELL

    def _leave_out_what_was_named(self) -> bool:
        """One release that cannot be had would spoil every set that it is in."""
        words = set(re.findall(r"[\w.-]*\w", self._why_not.lower().replace("_", "-")))
        named = {package: version for package, version in self._changed.items() if package.name in words}
        if not named or len(named) == len(self._changed):
            return False
        pins = in_words({package.name: version for package, version in named.items()})
        self._case.notes.append(f"{pins} was left as it is now: {self._why_not}.")
        for package in named:
            del self._changed[package]
        return True

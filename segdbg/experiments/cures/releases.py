"""Tries other releases of the packages that may be at fault."""

from functools import cache
from itertools import chain, islice

from packaging.version import Version

from segdbg.experiments.changes import Change
from segdbg.experiments.cures import invalid_input
from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.installs import Result, try_installed
from segdbg.experiments.cures.last_good import suggest_earlier_lock
from segdbg.experiments.cures.pythons import may_be_pythons_fault, try_pythons
from segdbg.experiments.tools import Unavailable
from segdbg.experiments.versions.installed import Package
from segdbg.experiments.versions.managers.manager import Listing

_MOST_PACKAGES = 8
_LIKELIEST = 2
"""Downloads are slow. Once there is a cure or a misuse, only so many packages are still tried."""


def try_versions(case: Case) -> None:
    packages = [package for package in case.suspects if package.is_from_index][:_MOST_PACKAGES]
    if local := [package.name for package in case.suspects[:_MOST_PACKAGES] if not package.is_from_index]:
        case.notes.append(f"No other version was tried of what did not come from an index: {', '.join(local)}.")
    has_python = may_be_pythons_fault(case)
    if case.offline:
        case.notes += ["No other version was tried, because of --offline."] if packages or has_python else []
    elif case.only_plans:
        for package in packages:
            case.judge.note(Change("version", f"other releases of {package.name}"), "planned")
        if has_python:
            case.judge.note(Change("python", "other Pythons"), "planned")
    elif not any(record.change.pins for record in case.judge.cured):
        suggest_earlier_lock(case)
        search = _Search(case, packages)
        # The stack may show only the interpreter when a package has damaged its objects, so packages come first.
        if not (search.try_likeliest() or (has_python and try_pythons(case))):
            search.try_the_rest()


class _Search:
    """Its steps return whether they have found the answer."""

    def __init__(self, case: Case, packages: list[Package]) -> None:
        self._case, self._queue = case, packages
        self._distant: dict[Package, list[Version]] = {}
        self._hindrances: set[tuple[Package, str]] = set()
        self._listing = cache(self._list)

    def try_likeliest(self) -> bool:
        case = self._case
        for package in self._queue[:_LIKELIEST]:
            # pip has written over conda's, for which conda's other packages were built.
            condas = case.installed.of_conda.get(package.name, package)
            if condas is not package and self._try(condas, [condas.version]):
                return True
        listings = {package: self._listing(package) for package in self._queue[:_LIKELIEST]}
        yanked = [package for package, listing in listings.items() if package.version in listing.yanked]
        case.notes += [f"{each.name} {each.version} is yanked: its authors have withdrawn it." for each in yanked]
        self._queue = list(dict.fromkeys(yanked + self._queue))
        return any(map(self._try_nearest, islice(self._queue, _LIKELIEST)))

    def try_the_rest(self) -> None:
        """A misuse of memory is an answer, but not yet a cure. So the likeliest get their distant releases tried."""
        judge = self._case.judge
        if not judge.has_answer and any(map(self._try_nearest, islice(self._queue, _LIKELIEST, None))):
            return
        for package, releases in list(self._distant.items()):
            if any(record.is_sure for record in judge.cured) or self._try(package, releases):
                return

    def _try_nearest(self, package: Package) -> bool:
        near, self._distant[package] = release_rounds(package.version, self._suitable_releases(package))
        return self._try(package, near)

    def _list(self, package: Package) -> Listing:
        case = self._case
        case.judge.stop_if_enough()
        try:
            listing = case.installer.listing(package)
        except Unavailable as why:
            case.notes.append(f"No other version of {package.name} was tried: {why}.")
            return Listing(set())
        if listing.ready <= {package.version}:
            case.notes.append(f"The index has no other release of {package.name} that is built for this Python.")
        return listing

    def _suitable_releases(self, package: Package) -> list[Version]:
        """If other packages pin it, they join the queue: their other releases bring other ones of it."""
        case = self._case
        releases = sorted(self._listing(package).ready - {package.version})
        objectors = {each: case.installed.objectors(package.name, each) for each in releases}
        if all(objectors.values()):
            pinners = (case.installed.packages[name] for name in sorted({*chain(*objectors.values())}))
            self._queue += [each for each in pinners if each.is_from_index and each not in self._queue]
        return [release for release, names in objectors.items() if not names]

    def _try(self, package: Package, releases: list[Version]) -> bool:
        case = self._case
        for release in releases:
            case.judge.stop_if_enough()
            try:
                change = case.installer.change_to({package: release})
            except Unavailable as why:
                if self._is_hopeless(package, release, str(why)):
                    return False
                continue
            result, first = try_installed(case, change)
            if result is Result.NOT_TRIED:
                self._distant.pop(package, None)
                return False
            if release > package.version and (finding := invalid_input.refusal_by(case, change, first)):
                case.findings.append(finding)
                return True
            if result is Result.CURES:
                return True
        return False

    def _is_hopeless(self, package: Package, release: Version, why: str) -> bool:
        """Notes each reason once. One that holds for two releases, and names neither, is likely to hold for all."""
        reason = package, why.replace(str(release), "")
        if reason not in self._hindrances:
            self._hindrances.add(reason)
            self._case.notes.append(f"{package.name} {release} was not tried: {why}.")
        elif str(release) not in why:
            self._distant.pop(package, None)
            return True
        return False


def release_rounds(installed: Version, releases: list[Version]) -> list[list[Version]]:
    """The next release, the newest and the one before. Then further ones, as a bug may last for a whole series."""
    newer = [release for release in releases if release > installed]
    older = [release for release in reversed(releases) if release < installed]

    def beyond(some: list[Version], parts: int) -> list[Version]:
        return [release for release in some if release.release[:parts] != installed.release[:parts]][:1]

    same_major = [release for release in newer if release.major == installed.major]
    near = [*newer[:1], *newer[-1:], *older[:1]]
    far = [*older[1:2], *beyond(newer, 2), *beyond(older, 2), *same_major[-1:], *beyond(older, 1)]
    far += [*newer[len(newer) // 2 :][:1], *older[3:8:4]]
    return [list(dict.fromkeys(near)), [each for each in dict.fromkeys(far) if each not in near]]

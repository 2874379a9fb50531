"""Tries other releases of the packages that may be at fault."""

from collections.abc import Iterator
from itertools import chain

from packaging.version import Version

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.case import Case
from segdbg.experiments.reach import IGNORES_PATH
from segdbg.experiments.versions.index import NOT_ON_INDEX, Index, Unavailable
from segdbg.experiments.versions.installed import Package
from segdbg.experiments.versions.sources import NoIndex

_MOST_PACKAGES = 8
_PACKAGES_ONCE_CURED = 2
"""Downloads are slow. Once there is a cure, only the likeliest packages are still tried."""


def try_versions(case: Case) -> None:
    packages = [package for package in case.suspects if package.is_from_index][:_MOST_PACKAGES]
    if local := [package.name for package in case.suspects[:_MOST_PACKAGES] if not package.is_from_index]:
        case.notes.append(f"No other version was tried of what did not come from an index: {', '.join(local)}.")
    if not packages:
        return
    if case.offline:
        case.notes.append("No other version was tried, because of --offline.")
    elif case.only_plans:
        for package in packages:
            case.judge.note(Change("version", f"other releases of {package.name}"), "planned")
    elif not case.judge.reach.job_heeds_path:
        case.notes.append(f"No other version was tried: {IGNORES_PATH}.")
    else:
        try:
            _try_releases(case, Index(case.tools, case.installed), packages)
        except NoIndex as error:
            case.notes.append(f"No other version was tried: {error.cause}.")


def _try_releases(case: Case, index: Index, packages: list[Package]) -> None:
    yanked = [package for package in packages[:_PACKAGES_ONCE_CURED] if index.is_yanked(package.name)]
    case.notes += [f"{each.name} {each.version} is yanked: its authors have withdrawn it." for each in yanked]
    packages = list(dict.fromkeys(yanked + packages))
    distant = []
    for rank, package in enumerate(packages):
        if case.judge.has_answer and rank >= _PACKAGES_ONCE_CURED:
            return
        near, far = release_rounds(package.version, _suitable_releases(case, index, package, packages))
        if case.judge.try_in_turn(_changes_to(case, index, package, near)):
            return
        distant.append(_changes_to(case, index, package, far))
    if not case.judge.has_answer:
        case.judge.try_in_turn(chain(*distant))


def _suitable_releases(case: Case, index: Index, package: Package, queue: list[Package]) -> list[Version]:
    """If other packages pin it, they join the `queue`: their other releases bring other ones of it."""
    if not index.has_installed_release(package.name):
        case.notes.append(f"No other version of {package.name} was tried: {NOT_ON_INDEX}.")
        return []
    objectors = {each: case.installed.objectors(package.name, each) for each in index.releases(package.name)}
    suitable = [release for release, names in objectors.items() if not names]
    if not objectors:
        case.notes.append(f"The index has no wheel of {package.name} for this Python.")
    elif len(suitable) <= 1:
        pinners = (case.installed.packages[name] for name in sorted({*chain(*objectors.values())}))
        queue += [each for each in pinners if each.is_from_index and each not in queue]
    return suitable


def _changes_to(case: Case, index: Index, package: Package, releases: list[Version]) -> Iterator[Change]:
    for release in releases:
        case.judge.stop_if_enough()
        try:
            change = index.change_to(package.name, release)
            yield change._replace(command=case.installed.install_line(dict(change.pins)))
        except Unavailable as why:
            case.judge.note(Change("version", f"{package.name} {release}"), "fails", str(why))


def release_rounds(installed: Version, releases: list[Version]) -> list[list[Version]]:
    """The next release, the newest and the one before. Then further ones, as a bug may last for a whole series."""
    newer = [release for release in releases if release > installed]
    older = [release for release in reversed(releases) if release < installed]

    def beyond(some: list[Version], parts: int) -> list[Version]:
        return [release for release in some if release.release[:parts] != installed.release[:parts]][:1]

    same_major = [release for release in newer if release.major == installed.major]
    near = [*newer[:1], *newer[-1:], *older[:1]]
    far = [*beyond(newer, 2), *beyond(older, 2), *same_major[-1:], *beyond(older, 1), *newer[len(newer) // 2 :][:1]]
    return [list(dict.fromkeys(near)), [each for each in dict.fromkeys(far + older[3:8:4]) if each not in near]]

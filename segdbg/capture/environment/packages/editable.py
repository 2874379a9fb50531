"""Editable installs, whose code stays in a project's folder among the user's other files."""

import re

from segdbg.capture.environment.packages.distributions import Distribution
from segdbg.capture.environment.packages.sites import Site
from segdbg.linux.job_files import JobFiles, is_under
from segdbg.model.environment import normalised

_QUOTED_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")
_NOT_SHIPPED = ("test", "tests", "examples", "benchmarks", "scripts", "docs")


def editable_places(site: Site) -> dict[str, Distribution]:
    """The folders and modules (without their suffix) that each editable distribution makes importable."""
    places = {f"{found.folder}/{top}": found for found in site.developed for top in found.top_level}
    # Every kind is switched on by a .pth file, and most environments hold few or none.
    if not any(name.endswith(".pth") for name in site.files.names(site.folder)):
        return places
    for distribution in site.distributions:
        if project := distribution.project:
            places |= dict.fromkeys(_places_of(site, distribution, project), distribution)
    return places


def holds(place: str, path: str) -> bool:
    return path == place or is_under(path, place) or (path.startswith(f"{place}.") and "/" not in path[len(place) :])


def _places_of(site: Site, distribution: Distribution, project: str) -> list[str]:
    files = site.files
    installed = [line.partition(",")[0] for line in distribution.record.decode("utf-8", "replace").splitlines()]
    places = []
    for folder in site.added_folders(installed):
        places += _importable(files, distribution, folder, project)
    for name in installed:
        if name.endswith(".py") and "editable" in name and "/" not in name:
            # The import hooks of setuptools, hatch, meson-python and scikit-build all spell out their paths.
            quoted = _QUOTED_PATH.findall(files.text(f"{site.folder}/{name}"))
            places += [files.resolve(each.removesuffix("/__init__.py")) for each in quoted]
    too_wide = (f"{project}/", f"{distribution.folder}/")
    return [place for place in places if not any(is_under(folder, place) for folder in too_wide)]


def _importable(files: JobFiles, distribution: Distribution, folder: str, project: str) -> list[str]:
    """The distribution owns all of a `src` folder, but only the packages in the project's top folder."""
    if folder != project and not distribution.top_level:
        return [folder]
    packages = (name for name in files.names(folder) if files.size(f"{folder}/{name}/__init__.py") is not None)
    names = distribution.top_level or [normalised(distribution.identity[0]).replace("-", "_"), *packages]
    return [f"{folder}/{name}" for name in names if name not in _NOT_SHIPPED]

"""What is installed in the job's environment, and which package owns each file. None of the job's code is run."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial

from msgspec.structs import replace

from segdbg.capture.environment.gpu_builds import built_for
from segdbg.capture.environment.packages.conda import conda_distributions, conda_owners, conda_prefix
from segdbg.capture.environment.packages.distributions import SITE_NAMES, Distribution
from segdbg.capture.environment.packages.dpkg import dpkg_owners
from segdbg.capture.environment.packages.editable import editable_places, holds
from segdbg.capture.environment.packages.owner import Owner
from segdbg.capture.environment.packages.rpm import rpm_owners
from segdbg.capture.environment.packages.search_path import infer_search_path
from segdbg.capture.environment.packages.sites import Site
from segdbg.linux.job_files import JobFiles, ancestors, is_under
from segdbg.model.environment import normalised
from segdbg.model.facts import Module

_SYSTEM_FOLDERS = ("/usr/", "/lib", "/bin/", "/sbin/", "/opt/")
_INTERPRETER_FILE = re.compile(r"/lib-dynload/|/libpython3[^/]*$|/bin/python[\d.]*t?$")


class Installation:
    def __init__(
        self,
        root: str,
        *,
        executable: str | None,
        argv0: str | None,
        search_path: list[str],
        environ: Mapping[str, str],
        files: list[str],
    ) -> None:
        """`root` is where the job's files are read. Its paths, here and in the answers, are the job's own."""
        self._files = JobFiles(root)
        self._environ = environ
        self._site = cache(partial(Site, self._files))
        self._of_conda = cache(partial(conda_distributions, self._files))
        self._owners = cache(self._find_owners)
        folders = search_path or infer_search_path(self._files, executable, argv0, environ, files)
        resolved = (self._files.resolve(folder) for folder in folders if folder.startswith("/"))
        self._search_path = [self._site(folder) for folder in dict.fromkeys(resolved)]

    def packages(self) -> dict[str, str | None]:
        """Installed distributions and their versions. The first on the path wins, as it does for Python."""
        found: dict[str, tuple[str, str | None]] = {}
        for site in self._search_path:
            here: dict[str, tuple[str, str | None]] = {}
            for distribution in (*site.distributions, *site.developed):
                name, version = distribution.identity
                _, other_version = here.get(normalised(name), (name, version))
                # An upgrade can leave the old metadata behind, and nothing tells which is current.
                here[normalised(name)] = name, version if version == other_version else None
            found = here | found
        return dict(found[key] for key in sorted(found))

    def describe(self, modules: list[Module], on_stack: set[str]) -> list[Module]:
        """The modules with their packages and GPU toolkits."""
        resolved = {module.path: self._files.resolve(module.path) for module in modules if module.path.startswith("/")}
        owners = self._owners(frozenset(resolved.values()))
        loaded = {normalised(owner.package): owner.package for owner in owners.values() if not _is_system(owner)}
        described = []
        for module in modules:
            if path := resolved.get(module.path):
                if owner := owners.get(path):
                    module = replace(module, **owner._asdict(), conda_package=self._also_in_conda(path))
                if module.path in on_stack and (distribution := self.distribution_of(path)):
                    names = dict(distribution.requirements())
                    module = replace(module, requires=[loaded[name] for name in names if name in loaded])
                if module.path in on_stack or _may_use_gpu(module):
                    toolkit = built_for(self._files, module.path, module.version, self._environ)
                    module = replace(module, built_for=str(toolkit) if toolkit else None)
            described.append(module)
        return described

    def distribution_of(self, path: str) -> Distribution | None:
        return next(filter(None, self._listers(self._files.resolve(path))), None)

    def _also_in_conda(self, path: str) -> str | None:
        """conda's package, if pip has installed the distribution with this file over it or under it."""
        distribution = self.distribution_of(path) if conda_prefix(self._files, path) else None
        if distribution is None:
            return None
        name, site = normalised(distribution.identity[0]), self._site(distribution.folder)
        namesakes = (each for each in site.distributions if normalised(each.entry.partition("-")[0]) == name)
        by_pip = [each for each in namesakes if each.installer in ("pip", "uv")]
        conda = self._of_conda(site.folder).get(name) if by_pip else None
        # conda's packages are built with pip, and some still name that as their installer.
        if conda is None or (
            conda.lists(path[len(site.folder) + 1 :]) and all(each.entry == conda.entry for each in by_pip)
        ):
            return None
        return conda.package

    def _find_owners(self, paths: frozenset[str]) -> dict[str, Owner]:
        """Each source is asked only about what those before it, which are cheaper or surer, did not claim."""
        sources: list[Callable[[list[str]], dict[str, Owner]]] = [
            lambda left: _each(self._listers, left),
            lambda left: conda_owners(self._files, left),
            lambda left: dpkg_owners(self._files, [path for path in left if path.startswith(_SYSTEM_FOLDERS)]),
            lambda left: rpm_owners(self._files, [path for path in left if path.startswith(_SYSTEM_FOLDERS)]),
            lambda left: _each(self._indirect_owners, [path for path in left if not _INTERPRETER_FILE.search(path)]),
        ]
        owners: dict[str, Owner] = {}
        for source in sources:
            if left := sorted(paths - owners.keys()):
                owners |= source(left)
        return owners

    def _listers(self, path: str) -> Iterator[Distribution | None]:
        """By a RECORD in a folder above the file. Outermost first: a package may vendor another's metadata."""
        for site in map(self._site, ancestors(path)):
            if site.distributions:
                yield site.listing(path[len(site.folder) + 1 :])

    def _indirect_owners(self, path: str) -> Iterator[Distribution | None]:
        for folder in ancestors(path):
            yield self._site(folder).egg_holding(path[len(folder) + 1 :])
        links = list(self._links_to(path))
        for site, relative in links:
            yield site.listing(relative)
        for spelling in (path, *(f"{site.folder}/{relative}" for site, relative in links)):
            places = [place for place in self._editable if holds(place, spelling)]
            if places and not any(name in spelling for name in SITE_NAMES):
                yield self._editable[max(places, key=len)]
        for site in self._search_path:
            # Wheels such as MKL's put their libraries in the environment's own lib folder.
            prefix = posixpath.normpath(f"{site.folder}/../../..")
            if site.folder.endswith(SITE_NAMES) and is_under(path, prefix) and not is_under(path, site.folder):
                yield site.listing(posixpath.relpath(path, site.folder))

    def _links_to(self, path: str) -> Iterator[tuple[Site, str]]:
        """Where the search path reaches this file through a symbolic link."""
        tails = [path[len(folder) + 1 :] for folder in ancestors(path)]
        for site in self._search_path:
            for tail in tails:
                spelling = f"{site.folder}/{tail}"
                present = tail.partition("/")[0] in self._files.names(site.folder)
                if present and spelling != path and self._files.resolve(spelling) == path:
                    yield site, tail

    @cached_property
    def _editable(self) -> dict[str, Distribution]:
        return {place: found for site in self._search_path[::-1] for place, found in editable_places(site).items()}


def _each(find: Callable[[str], Iterator[Distribution | None]], paths: list[str]) -> dict[str, Owner]:
    return {path: found.owner for path in paths if (found := next(filter(None, find(path)), None))}


def _is_system(owner: Owner | Module) -> bool:
    return owner.installer in ("dpkg", "rpm")


def _may_use_gpu(module: Module) -> bool:
    from_distribution = _is_system(module) and not module.path.startswith(("/opt/", "/usr/local/"))
    return not from_distribution and not _INTERPRETER_FILE.search(module.path)

"""The interpreter that crashed, and the packages that are installed for it."""

import json
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.version import Version

from segdbg.capture.environment.packages.conda import conda_distributions
from segdbg.experiments.tools import Tools
from segdbg.experiments.versions.packages import CondaPackage, Package, conda_packages_in, distributions_in
from segdbg.linux.job_files import JobFiles
from segdbg.model.environment import normalised
from segdbg.model.report import Report

__all__ = ["Installed", "Package"]
_ASK = "import json, sys; print(json.dumps([sys.path, sys.prefix, '%d.%d.%d' % sys.version_info[:3], sys.abiflags]))"


class Installed:
    """Empty if what crashed was not Python."""

    def __init__(self, tools: Tools, crash: Report) -> None:
        self.crash, self.python = crash, next(_interpreters(crash), None)
        self.packages: dict[str, Package] = {}
        """By their Python names. Only a conda package with no Python in it goes by conda's."""
        self.of_conda: dict[str, CondaPackage] = {}
        """By the same names. pip may have written over one."""
        self.path: list[str] = []
        self.prefix = self.version = self.abi_flags = ""
        if self.python:
            answer = tools.call([self.python, "-B", "-c", _ASK])
            with suppress(ValueError):
                path, self.prefix, self.version, self.abi_flags = json.loads(answer.stdout.strip().rpartition("\n")[2])
                first = crash.environment.variables.get("PYTHONPATH", "").split(os.pathsep)
                self.path = [os.path.join(crash.process.cwd or "", folder) for folder in first + path if folder]
                mixed = {normalised(each.package or "") for each in crash.modules if each.conda_package}
                self.packages, self.of_conda = self.read(self.prefix, self.path, mixed)

    @property
    def site(self) -> str:
        """Where an environment for this Python has its packages, from its prefix."""
        return f"lib/python{self.version.rpartition('.')[0]}{'t' if 't' in self.abi_flags else ''}/site-packages"

    def read(
        self, prefix: str, path: list[str], mixed: Container[str] = ()
    ) -> tuple[dict[str, Package], dict[str, CondaPackage]]:
        """The `packages` and those `of_conda`. pip is known to have written over the `mixed` ones."""
        distributions = distributions_in(path, self.version)
        of_conda = {package.name: package for package in conda_packages_in(prefix)}
        packages: dict[str, Package] = {}
        by_conda_name = dict(of_conda)
        site = os.path.realpath(f"{prefix}/{self.site}")
        for name, listed in conda_distributions(JobFiles(""), site).items():
            if package := by_conda_name.pop(normalised(listed.package.partition("=")[0]), None):
                del of_conda[package.name]
                package.name, package.folder, of_conda[name] = name, site, package
            present = distributions.get(name)
            # Many of conda's packages name pip as their installer, and mamba may leave older metadata behind.
            is_condas = present and (present.metadata_folder.name == listed.entry or present.installer == "conda")
            if present and is_condas and name not in mixed:
                present.is_from_index = False
                packages |= {name: package} if package else {}
        return {**of_conda, **distributions, **packages}, of_conda

    def owner(self, path: str) -> Package | None:
        path = os.path.realpath(path)
        return next((package for package in self.packages.values() if package.owns(path)), None)

    def extras_in_use(self, package: Package) -> list[str]:
        """No installer records them. These are whole, and tie the package to one release of another."""
        return [
            extra
            for extra, needs in package.extras.items()
            if all(map(self._is_met, needs)) and any(each.operator == "==" for need in needs for each in need.specifier)
        ]

    def objectors(self, name: str, version: Version) -> list[str]:
        """The packages whose requirements that release would break. Those of the user's own project can be changed."""
        return [
            package.name
            for package in self.packages.values()
            for need in ([] if package.is_the_users else self._needs(package, name))
            if normalised(need.name) == name and not need.specifier.contains(version, prereleases=True)
        ]

    def _needs(self, package: Package, name: str) -> list[Requirement]:
        if isinstance(package, CondaPackage):
            return []
        is_named = any(normalised(need.name) == name for needs in package.extras.values() for need in needs)
        extras = self.extras_in_use(package) if is_named else []
        return package.requirements + [need for extra in extras for need in package.extras[extra]]

    def _is_met(self, need: Requirement) -> bool:
        present = self.packages.get(normalised(need.name))
        return present is not None and need.specifier.contains(present.version, prereleases=True)


def _interpreters(crash: Report) -> Iterator[str]:
    """The executable alone would not do: in a virtual environment, it is the base interpreter's."""
    process = crash.process
    if not process.python_version or not process.executable:
        return
    started_as = next(iter(process.argv), "")
    files = [module.path for module in crash.modules] + [frame.file or "" for frame in crash.all_frames]
    prefixes = dict.fromkeys(file.partition("/lib/python")[0] for file in files if "/site-packages/" in file)
    candidates = [
        *([os.path.abspath(started_as), os.path.join(process.cwd or "", started_as)] if "/" in started_as else []),
        *(f"{prefix}/bin/python" for prefix in prefixes if os.path.exists(f"{prefix}/pyvenv.cfg")),
        f"{crash.environment.variables.get('VIRTUAL_ENV')}/bin/python",
        shutil.which(started_as) or "",
        process.executable,
    ]
    is_embedded = not os.path.basename(process.executable).startswith("python")
    yield from (path for path in candidates if os.path.realpath(path) == process.executable and not is_embedded)

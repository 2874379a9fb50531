"""Poetry."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from segdbg.experiments.changes import python_command
from segdbg.experiments.tools import Shell, Tools, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.managers.manager import Listing, Manager, Pins, pin_of, versions_in
from segdbg.experiments.versions.packages import Package
from segdbg.linux.job_files import is_under
from segdbg.model.environment import normalised

# No command of Poetry's lists the files of a package in a given source.
_LIST = """
import pathlib, sys
from poetry.factory import Factory
root, source, name = sys.argv[1:]
page = Factory().create_poetry(pathlib.Path(root)).pool.repository(source).get_page(name)
for version in page.versions(name):
    for link in page.links_for_version(name, version):
        print(version, link.filename, int(link.yanked))
"""
# Poetry builds a source distribution even to read its requirements, unless it can make no environment to build in.
_NO_BUILD = {"POETRY_INSTALLER_ONLY_BINARY": ":all:", "VIRTUALENV_CREATOR": "none", "POETRY_NO_INTERACTION": "1"}
_OPTIONS = ("python", "platform", "markers")


class Poetry(Manager):
    name = "Poetry"
    edits_project = True

    def __init__(self, tools: Tools, installed: Installed) -> None:
        super().__init__(tools, installed)
        starts = (self._folder, Path(installed.crash.process.cwd or self._folder), Path(installed.prefix))
        folders = (folder for start in starts for folder in (start, *start.parents))
        root = next((folder for folder in folders if (folder / "poetry.lock").is_file()), None)
        if not root:
            raise Unavailable("Poetry installed it, and no poetry.lock is in the working folder or above")
        self._root, self._poetry = root, self._program("poetry")

    def listing(self, shell: Shell, package: Package, *, in_full: bool) -> Listing:
        path = shutil.which(self._poetry) or self._poetry
        started = python_command([path])
        python = started.interpreter if started else [os.path.join(os.path.dirname(os.path.realpath(path)), "python3")]
        command = [*python, "-c", _LIST, str(self._root), self._source(package) or "PyPI", package.name]
        listing, fitting = Listing(set(), set(), set()), set(self._tags())
        for text, file, is_yanked in map(str.split, shell.check(command).splitlines()):
            with suppress(ValueError):
                fits = file.endswith(".whl") and not fitting.isdisjoint(parse_wheel_filename(file)[3])
                kind = listing.yanked if is_yanked == "1" else listing.ready if fits else listing.others
                kind.update(versions_in([text]))
        return listing._replace(others=listing.others - listing.ready)

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        """`poetry add` forgets all that was said of a package before, its source too. So that is said again."""
        where = [] if is_under(f"{self._folder}/", str(self._root)) else ["--directory", str(self._root)]
        by_options: dict[tuple[str, ...], list[str]] = {}
        for package, version in pins.items():
            for extras, options in list(self._declarations(package)) or [([], {"source": self._source(package)})]:
                words = tuple(word for name, value in options.items() if value for word in (f"--{name}", value))
                by_options.setdefault(words, []).append(pin_of(package, extras, version))
        return [[self._poetry, *where, "add", *options, *wanted] for options, wanted in by_options.items()]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        private = {"VIRTUAL_ENV": stand_in, "POETRY_CACHE_DIR": f"{self._tools.downloads}/poetry"} if stand_in else {}
        for step in self.steps(pins):
            shell.check(step, _NO_BUILD | private)

    @property
    def writes(self) -> list[str]:
        return [str(self._root)]

    def _declarations(self, package: Package) -> Iterator[tuple[list[str], dict[str, str | None]]]:
        """Each one's extras, and the options that say the rest."""
        pyproject = declared.table_in(declared.read(self._root / "pyproject.toml"))
        own = pyproject.get("tool", {}).get("poetry", {})
        tables = {None: own.get("dependencies", {}), "dev": own.get("dev-dependencies", {})}
        tables |= {group: table.get("dependencies", {}) for group, table in own.get("group", {}).items()}
        said: dict[str | None, dict[str, Any]] = {
            group: value if isinstance(value, dict) else {}
            for group, table in tables.items()
            for name, value in table.items()
            if normalised(name) == package.name
        }
        source = self._source(package)
        for need, group, extra in declared.declarations(pyproject, package.name, self._installed.version):
            said.pop(group, None)
            marker = str(need.marker or "")
            yield sorted(need.extras), {"source": source, "group": group, "optional": extra, "markers": marker}
        for group, value in said.items():
            rest = {name: value.get(name) for name in _OPTIONS}
            yield value.get("extras", []), {"source": source, "group": group, **rest}

    def _source(self, package: Package) -> str | None:
        """None for PyPI."""
        for entry in declared.table_in(declared.read(self._root / "poetry.lock")).get("package", []):
            if normalised(entry.get("name", "")) == package.name:
                return str(entry["source"]["reference"]) if "reference" in entry.get("source", {}) else None
        raise Unavailable("it is not in poetry.lock")

    def _tags(self) -> Iterator[tags.Tag]:
        version = Version(self._installed.version).release[:2]
        name = f"cp{version[0]}{version[1]}"
        yield from tags.cpython_tags(version, [name + self._installed.abi_flags])
        yield from tags.compatible_tags(version, name)

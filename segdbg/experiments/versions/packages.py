"""An installed package: a Python distribution, or one of conda's."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from segdbg.model.environment import normalised

_INDEX_CLIENTS = ("pip", "uv", "poetry", "pdm", "hatch", "pixi")
_ABOUT_ITS_MAKERS = ("Summary", "Author", "Author-email", "Maintainer", "Maintainer-email", "Home-page", "Project-URL")
_CODE = re.compile(r".*\.(py|so(\.[\d.]+)?)|bin/[^/]+")
_MOST_WATCHED = 60


class Package:
    name: str
    version: Version
    folder: str
    """What its `files` are relative to."""
    installer = ""
    installed_at = 0.0
    is_from_index = True
    """A package of the user's own may share its name with a stranger's on the index, which must never be run."""
    is_the_users = False
    """Whether it was built from a project on this machine."""

    @cached_property
    def files(self) -> set[str]:
        raise NotImplementedError

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Those that hold without extras."""
        raise NotImplementedError

    @cached_property
    def extras(self) -> dict[str, list[Requirement]]:
        return {}

    @cached_property
    def makers(self) -> set[str]:
        """What its metadata says of who made it, and for what."""
        return set()

    @cached_property
    def modules(self) -> list[str]:
        """Its outermost ones, as `google.protobuf` is. Those named like the package come first."""
        files = self.files
        paths = [file.removesuffix("/__init__.py") for file in files if file.endswith("/__init__.py")]
        paths += [file.partition(".")[0] for file in files if "/" not in file and file.endswith((".py", ".so"))]
        known = set(paths)
        outermost = [path.replace("/", ".") for path in known if not known.intersection(map(str, Path(path).parents))]
        names = [name for name in outermost if all(map(str.isidentifier, name.split("."))) and name != "tests"]
        return sorted(
            names, key=lambda name: (name[0] == "_", normalised(name).split("-")[-1] not in self.name, len(name), name)
        )

    @property
    def is_for_python(self) -> bool:
        return self.installer != "conda" or self.folder.endswith("/site-packages")

    @property
    def entry_files(self) -> list[str]:
        """A job that uses the package opens one of these."""
        code = sorted(filter(_CODE.fullmatch, self.files), key=lambda file: (file.count("/"), "/__init__" not in file))
        modules = [file for file in code if file.endswith(".py")]
        chosen = modules[:_MOST_WATCHED] + [file for file in code if not file.endswith(".py")][:_MOST_WATCHED]
        return [os.path.normpath(f"{self.folder}/{file}") for file in chosen]

    def owns(self, path: str) -> bool:
        return path.startswith(f"{self.folder}/") and path[len(self.folder) + 1 :] in self.files


class Distribution(Package):
    def __init__(self, distribution: metadata.Distribution, python_version: str) -> None:
        self._distribution, self._python_version = distribution, python_version
        self._about = about = distribution.metadata
        self.name, self.version = normalised(about["Name"]), Version(about["Version"])
        self.folder = os.path.realpath(str(distribution.locate_file("")))
        self.metadata_folder = Path(getattr(distribution, "_path", self.folder))
        self.installer = (distribution.read_text("INSTALLER") or "").strip().lower()
        self.installed_at = self.metadata_folder.stat().st_mtime
        origin = distribution.read_text("direct_url.json")
        self.is_from_index = self.installer.startswith(_INDEX_CLIENTS) and origin is None
        self.is_the_users = '"file:' in (origin or "")

    @cached_property
    def files(self) -> set[str]:
        return {line.partition(",")[0] for line in (self._distribution.read_text("RECORD") or "").splitlines()}

    @cached_property
    def requirements(self) -> list[Requirement]:
        return self._requirements_with("")

    @cached_property
    def extras(self) -> dict[str, list[Requirement]]:
        names = self._about.get_all("Provides-Extra") or []
        return {
            name: [each for each in self._requirements_with(name) if each not in self.requirements] for name in names
        }

    @cached_property
    def makers(self) -> set[str]:
        values = (value for field in _ABOUT_ITS_MAKERS for value in self._about.get_all(field) or [])
        parts = (part for value in values for part in re.split("[,<>]", re.sub(r"^[^,]*, *(?=http)", "", value)))
        return {re.sub(r"^https?://(www\.)?", "", part.lower().strip(' "./')) for part in parts} - {"", "unknown"}

    def _requirements_with(self, extra: str) -> list[Requirement]:
        where = marker_values(self._python_version) | {"extra": extra}
        found = []
        for text in self._about.get_all("Requires-Dist") or []:
            with suppress(ValueError):  # damaged metadata
                need = Requirement(text)
                found += [need] if not need.marker or need.marker.evaluate(where) else []
        return found


class CondaPackage(Package):
    installer = "conda"

    def __init__(self, record: Path) -> None:
        self.record, self.folder = record, os.path.realpath(record.parents[1])
        self.conda_name, version, _ = record.stem.rsplit("-", 2)
        self.name, self.version = normalised(self.conda_name), Version(version)
        self.installed_at = record.stat().st_mtime

    @cached_property
    def about(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self.record.read_bytes()))
        return {}

    @cached_property
    def files(self) -> set[str]:
        prefix, files = os.path.realpath(self.record.parents[1]), self.about.get("files", ())
        inside, up = f"{self.folder}/"[len(prefix) + 1 :], "../" * self.folder[len(prefix) :].count("/")
        return {file[len(inside) :] if file.startswith(inside) else up + file for file in files}

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Without their versions, which conda's own solver looks after."""
        names = (re.match(r"[A-Za-z0-9]+([._-]+[A-Za-z0-9]+)*", text) for text in self.about.get("depends", ()))
        return [Requirement(name[0]) for name in names if name]


def distributions_in(folders: list[str], python_version: str) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for distribution in metadata.distributions(path=folders):
        with suppress(InvalidVersion, TypeError, KeyError, OSError):  # damaged metadata
            package = Distribution(distribution, python_version)
            found.setdefault(package.name, package)
    return found


def conda_packages_in(prefix: str) -> Iterator[CondaPackage]:
    """But for the few whose versions cannot be put in order, such as `9e`."""
    for record in Path(prefix, "conda-meta").glob("*.json"):
        with suppress(ValueError, OSError):
            yield CondaPackage(record)


def marker_values(python_version: str) -> dict[str, str]:
    return {"python_full_version": python_version, "python_version": python_version.rpartition(".")[0]}

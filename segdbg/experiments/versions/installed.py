"""The interpreter that crashed, and the packages that are installed for it."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from segdbg.experiments.tools import Tools
from segdbg.model.environment import normalised
from segdbg.model.report import Report

_INDEX_CLIENTS = ("pip", "uv", "poetry", "pdm", "hatch", "pixi")
_ASK = "import json, sys; print(json.dumps([sys.path, sys.prefix, '%d.%d.%d' % sys.version_info[:3], sys.abiflags]))"


class Package:
    def __init__(self, distribution: metadata.Distribution, python_version: str) -> None:
        self._distribution, self._python_version = distribution, python_version
        about = distribution.metadata
        self.name, self.version = normalised(about["Name"]), Version(about["Version"])
        self._requires = about.get_all("Requires-Dist") or []
        self.folder = os.path.realpath(str(distribution.locate_file("")))

    @cached_property
    def installer(self) -> str:
        return (self._distribution.read_text("INSTALLER") or "").strip().lower()

    @cached_property
    def installed_at(self) -> float:
        record = next((file for file in self.files if file.endswith(".dist-info/RECORD")), "")
        with suppress(OSError):
            return os.path.getmtime(os.path.join(self.folder, record))
        return 0

    @property
    def is_from_index(self) -> bool:
        """A package of the user's own may share its name with a stranger's on the index, which must never be run."""
        return self.installer.startswith(_INDEX_CLIENTS) and self._distribution.read_text("direct_url.json") is None

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Those that hold without extras."""
        full = self._python_version
        where = {"python_full_version": full, "python_version": full.rpartition(".")[0], "extra": ""}
        found = []
        for text in self._requires:
            with suppress(ValueError):  # damaged metadata
                need = Requirement(text)
                found += [need] if not need.marker or need.marker.evaluate(where) else []
        return found

    @cached_property
    def files(self) -> set[str]:
        return {line.partition(",")[0] for line in (self._distribution.read_text("RECORD") or "").splitlines()}

    @cached_property
    def top_folders(self) -> set[str]:
        return {file.partition("/")[0] for file in self.files if "/" in file} - {"..", "__pycache__"}

    @cached_property
    def modules(self) -> list[str]:
        """Its outermost ones, as `google.protobuf` is. Those named like the package come first."""
        paths = [file.removesuffix("/__init__.py") for file in self.files if file.endswith("/__init__.py")]
        paths += [file.partition(".")[0] for file in self.files if "/" not in file and file.endswith((".py", ".so"))]
        known = set(paths)
        outermost = [path.replace("/", ".") for path in known if not known.intersection(map(str, Path(path).parents))]
        names = [name for name in outermost if all(map(str.isidentifier, name.split("."))) and name != "tests"]
        return sorted(
            names, key=lambda name: (name[0] == "_", normalised(name).split("-")[-1] not in self.name, len(name), name)
        )

    def owns(self, path: str) -> bool:
        return path.startswith(f"{self.folder}/") and path[len(self.folder) + 1 :] in self.files


class Installed:
    """Empty if what crashed was not Python."""

    def __init__(self, tools: Tools, crash: Report) -> None:
        self.tool_variables = tools.variables
        self.python = next(_interpreters(crash), None)
        self.packages: dict[str, Package] = {}
        self.prefix = self.version = self.abi_flags = ""
        if self.python:
            answer = tools.call([self.python, "-B", "-c", _ASK], self.tool_variables)
            with suppress(ValueError):
                path, self.prefix, self.version, self.abi_flags = json.loads(answer.stdout.strip().rpartition("\n")[2])
                first = crash.environment.variables.get("PYTHONPATH", "").split(os.pathsep)
                self.packages = self.packages_in([*filter(None, first + path)])

    def packages_in(self, folders: list[str]) -> dict[str, Package]:
        found: dict[str, Package] = {}
        for distribution in metadata.distributions(path=folders):
            with suppress(InvalidVersion, TypeError, KeyError, OSError):  # damaged metadata
                package = Package(distribution, self.version)
                found.setdefault(package.name, package)
        return found

    def owner(self, path: str) -> Package | None:
        path = os.path.realpath(path)
        return next((package for package in self.packages.values() if package.owns(path)), None)

    def objectors(self, name: str, version: Version) -> list[str]:
        """The packages whose requirements that release would break."""
        return [
            package.name
            for package in self.packages.values()
            for need in package.requirements
            if normalised(need.name) == name and not need.specifier.contains(version, prereleases=True)
        ]

    def is_managed_by_uv(self, name: str) -> bool:
        """For a package that is not installed, whether any is."""
        packages = [self.packages[name]] if name in self.packages else self.packages.values()
        return any(package.installer == "uv" for package in packages)

    def install_line(self, pins: dict[str, str]) -> str:
        """With a tool that is there. The job's environment may have no pip, but segdbg's has."""
        python = self.python or "python"
        if any(map(self.is_managed_by_uv, pins)) and shutil.which("uv"):
            tool = ["uv", "pip", "install", "--python", python]
        elif "pip" in self.packages:
            tool = ["python" if shutil.which("python") == python else python, "-m", "pip", "install"]
        else:
            tool = [sys.executable, "-m", "pip", "--python", python, "install"]
        return shlex.join([*tool, *(f"{name}=={version}" for name, version in pins.items())])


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

"""The other Pythons that are on this machine, or that the user's uv or conda can fetch."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.version import Version

from segdbg.experiments.tools import Shell, Unavailable
from segdbg.experiments.versions.installer import Installer

_ASK = "import sys; print(sys.implementation.name, sys.version.split()[0], 't' in sys.abiflags)"
_NAME = re.compile(r"python3(\.\d+t?)?")
_OLDEST = Version("3.8")
SOURCES = ("machine", "uv", "conda")


class Python(NamedTuple):
    version: Version
    is_free_threaded: bool
    source: str
    path: str = ""
    """For one on the machine."""

    def __str__(self) -> str:
        return f"{self.version}t" if self.is_free_threaded else str(self.version)

    @property
    def series(self) -> tuple[int, bool]:
        """Those of one series can use the same packages."""
        return self.version.minor, self.is_free_threaded


def pythons(installer: Installer) -> list[Python]:
    found = list(_on_machine(installer))
    for fetcher in (_by_uv, _by_conda):
        with suppress(Unavailable, ValueError, KeyError):  # the tool is missing, or out of reach of its server
            found += installer.tools.isolated(lambda shell: list(fetcher(installer, shell)))  # noqa: B023
    return [each for each in found if each.version >= _OLDEST and not each.version.is_prerelease]


def rounds(present: Python, others: list[Python]) -> Iterator[list[Python]]:
    """The newest patch release, the build with a GIL, and the neighbours. Each round ends with the first to be had."""
    minor, is_free_threaded = present.series
    patches = [each for each in others if each.series == present.series and each.version > present.version]
    yield sorted(patches, key=lambda each: (-each.version.micro, SOURCES.index(each.source)))
    neighbours = [(minor + 1, is_free_threaded), (minor - 1, is_free_threaded)]
    for series in [(minor, False), *neighbours] if is_free_threaded else neighbours:
        fitting = (each for each in others if each.series == series)
        yield sorted(fitting, key=lambda each: (SOURCES.index(each.source), -each.version.micro))


def _on_machine(installer: Installer) -> Iterator[Python]:
    variables = installer.tools.variables
    pyenv = variables.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    folders = [*variables.get("PATH", "").split(os.pathsep), *sorted(glob.glob(f"{glob.escape(pyenv)}/versions/*/bin"))]
    paths: dict[str, str] = {}
    for folder in filter(os.path.isabs, folders):
        # Most of pyenv's shims only print an error, and another environment's Python has other packages.
        if not (folder.endswith("/shims") or os.path.exists(f"{folder}/../pyvenv.cfg")):
            for path in sorted(glob.glob(f"{glob.escape(folder)}/python3*"), reverse=True):
                if _NAME.fullmatch(os.path.basename(path)):
                    paths.setdefault(os.path.realpath(path), path)
    for path in paths.values():
        with suppress(ValueError):
            name, version, is_free_threaded = installer.tools.call([path, "-I", "-S", "-B", "-c", _ASK]).stdout.split()
            if name == "cpython":
                yield Python(Version(version), is_free_threaded == "True", "machine", path)


def _by_uv(installer: Installer, shell: Shell) -> Iterator[Python]:
    command = [installer.managers.uv_pip.uv, "python", "list", "--managed-python", "--output-format", "json"]
    with suppress(ValueError, KeyError):
        for each in json.loads(shell.check(command, installer.managers.uv_pip.own_cache)):
            if each["implementation"] == "cpython" and each["variant"] in ("default", "freethreaded"):
                path = each["path"] and shutil.which(os.path.expanduser(each["path"]))
                source, path = ("machine", path.removeprefix(shell.root)) if path else ("uv", "")
                yield Python(Version(each["version"]), each["variant"] != "default", source, path)


def _by_conda(installer: Installer, shell: Shell) -> Iterator[Python]:
    conda = installer.managers.conda
    for build in conda.search(shell, "python", conda.channels_of("python")):
        with suppress(ValueError):
            if not re.search("pypy|graal|debug", build["build"]):
                yield Python(Version(build["version"]), bool(re.search(r"_cp\d+t", build["build"])), "conda")

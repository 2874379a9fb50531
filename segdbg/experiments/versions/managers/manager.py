"""What segdbg needs of a tool that manages an environment."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from segdbg.experiments.tools import Shell, Tools, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.packages import Package
from segdbg.experiments.versions.secret_urls import in_shell
from segdbg.linux.job_files import is_under

Pins = Mapping[Package, Version]


class Listing(NamedTuple):
    ready: set[Version]
    """Those that the job's Python can install without a build."""
    others: set[Version] = set()
    """Those that would have to be built, as far as the tool tells."""
    yanked: set[Version] = set()


class Manager:
    name: str
    knows_origins = True
    """Whether it has a record of where each package came from."""
    edits_project = False
    """Whether it changes more than the environment, and so must never run outside a sandbox."""
    for_trials: Mapping[str, str] = {}
    """Variables for a job that runs the tool itself."""

    def __init__(self, tools: Tools, installed: Installed) -> None:
        self._tools, self._installed = tools, installed
        self._folder = Path(tools.working_folder)

    def listing(self, shell: Shell, package: Package, *, in_full: bool) -> Listing:
        """`in_full` asks for the `others` even if the installed release is not among them."""
        raise NotImplementedError

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        """The commands that install the pins for good, or else into the `stand_in` for the environment."""
        raise NotImplementedError

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        """Run the `steps`, so that they build no source distribution."""
        raise NotImplementedError

    def edits(self, pins: Pins) -> dict[str, str]:
        """New texts for files that the `steps` do not change, and that would undo them."""
        return {}

    @property
    def writes(self) -> list[str]:
        """Folders that the `steps` change, besides the environment and the working folder."""
        return []

    def _program(self, *names: str, given_by: str = "") -> str:
        """As the user would type it. The job's own command may name one that is not on the path."""
        variables = self._tools.variables
        in_job = [word for word in self._installed.crash.process.job_argv[:1] if os.path.basename(word) in names]
        for program in (*in_job, *names, variables.get(given_by, "")):
            if program and shutil.which(program, path=variables.get("PATH")):
                return program
        raise Unavailable(f"{names[0]} installed it, and is not on the path")

    def _with_extras(self, package: Package, version: Version) -> str:
        return pin_of(package, self._installed.extras_in_use(package), version)

    def _files(self, *patterns: str) -> list[Path]:
        """In the working folder, where a patch can reach them."""
        found = (path for pattern in patterns for path in sorted(self._folder.glob(pattern)))
        return [
            path for path in dict.fromkeys(found) if is_under(str(path), str(self._folder)) and not path.is_symlink()
        ]


def pin_of(package: Package, extras: list[str], version: Version) -> str:
    return f"{package.name}[{','.join(extras)}]=={version}" if extras else f"{package.name}=={version}"


def repinned_files(files: Iterable[Path], pins: Mapping[str, Version], equals: str = "==") -> dict[str, str]:
    edits: dict[str, str] = {}
    for path in files:
        text = before = declared.read(path)
        for name, version in pins.items():
            text = declared.repinned(text, path.name, name, version, equals)
        edits |= {str(path): text} if text != before else {}
    return edits


def versions_in(texts: Iterable[str]) -> Iterator[Version]:
    for text in texts:
        with suppress(InvalidVersion):
            yield Version(text)


def unsetting(variables: Iterable[str]) -> list[str]:
    """What goes before a command that must not see those."""
    options = [word for name in variables for word in ("-u", name)]
    return ["env", *options] if options else []


def line_of(steps: Iterable[Sequence[str]]) -> str:
    return " && ".join(" ".join(map(in_shell, step)) for step in steps)

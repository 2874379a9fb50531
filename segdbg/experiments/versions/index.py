"""Releases from the user's own index, unpacked into segdbg's cache. Only wheels, since a build would run code."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.version import Version

from segdbg.experiments.changes import Change
from segdbg.experiments.tools import Tools
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.sources import NAMES_A_SOURCE, NoIndex, sources
from segdbg.model.environment import normalised
from segdbg.share.redact.urls import hosts_only

CACHE_BYTES = 5 << 30
_SITE = "site-packages"
"""Under that name, reports take its files for a package's and not the user's."""
NOT_ON_INDEX = "the index does not have the installed release, so its package of that name may be another"
_MOST_PINS = 8
_UNREACHABLE = re.compile(r"Retrying \(|connection error|Could not fetch URL|[Cc]onnection broken")
_WHEELS_ONLY = "--only-binary=:all:"


class Unavailable(Exception):
    """A release cannot be tried. The text says why."""


class Index:
    def __init__(self, tools: Tools, installed: Installed) -> None:
        self._tools, self._installed = tools, installed
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "segdbg", "releases")
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
        self._cache = home.absolute() if os.access(home, os.W_OK) else tools.scratch
        self._in_use: set[Path] = set()
        self.releases, self.is_yanked, self._source = cache(self._releases), cache(self._is_yanked), cache(self._find)

    def _find(self, name: str) -> dict[str, str]:
        *earlier, last = sources(name, self._installed)
        return next((source for source in earlier if self._listed(name, source, "--pre")), last)

    def _releases(self, name: str, *, wheels_only: bool = True) -> list[Version]:
        """Oldest first, without those that are yanked."""
        return self._listed(name, self._source(name), *[_WHEELS_ONLY] * wheels_only)

    def _listed(self, name: str, source: dict[str, str], *options: str) -> list[Version]:
        self._tools.display.begin(f"listing the releases of {name}")
        done = self._pip(source, "index", "versions", name, "--json", "--retries=1", "--timeout=10", *options)
        if done.returncode == 0:
            return sorted(map(Version, json.loads(done.stdout)["versions"]))
        if _UNREACHABLE.search(done.stderr):
            raise NoIndex("no package index is within reach", "Check the network, and `pip config list`.")
        if "No matching distribution" not in done.stderr:
            raise NoIndex(f"pip could not list releases: {_last_line(done)}", "Check `pip config list`.")
        return []

    def has_installed_release(self, name: str) -> bool:
        """If not, the package came from elsewhere, and the index's one of that name may be a stranger's."""
        version = self._installed.packages[name].version
        public = Version(version.public)
        if version.is_prerelease:  # pip lists none
            return not self._install(name, version, self._tools.scratch / "none", "--dry-run").returncode
        listed = (self.releases(name) if wheels else self.releases(name, wheels_only=False) for wheels in (True, False))
        return any(Version(each.public) == public for some in listed for each in some) or self.is_yanked(name)

    def _is_yanked(self, name: str) -> bool:
        """For the installed release."""
        version = self._installed.packages[name].version
        if version in self.releases(name) or version.local:
            return False
        return "yanked" in self._install(name, version, self._tools.scratch / "none", "--dry-run").stderr

    def change_to(self, name: str, version: Version, *, suits_others: bool = True) -> Change:
        """With other releases of what it needs, where the installed ones will not do."""
        pins, folders = {name: version}, []
        for each in (queue := [name]):
            folders.append(self._unpacked(each, pins[each]))
            for other, release in self._needs(each, folders[-1], pins).items():
                pins[other] = release
                queue.append(other)
            if len(pins) > _MOST_PINS:
                raise Unavailable(f"it needs other releases of more than {_MOST_PINS} packages")
        for each, release in pins.items() if suits_others else ():
            if objector := next(
                (other for other in self._installed.objectors(each, release) if other not in pins), None
            ):
                raise Unavailable(f"{objector} does not allow {each} {release}")
        words = " with ".join(f"{each} {release}" for each, release in pins.items())
        overlay = folders[0] if len(folders) == 1 else self._merged(folders)
        as_text = {each: str(release) for each, release in pins.items()}
        change = Change("version", words, name, str(version), pins=as_text, overlay=str(overlay))
        return change._replace(prepare=lambda: self._compile(overlay))

    def _needs(self, name: str, folder: Path, pins: dict[str, Version]) -> dict[str, Version]:
        present = self._installed.packages
        package = self._installed.packages_in([str(folder)]).get(name)
        if package is None:
            raise Unavailable("its wheel has no readable metadata")
        needed = {}
        for need in package.requirements:
            other = present.get(key := normalised(need.name))
            version = pins.get(key) or (other.version if other else None)
            if version and need.specifier.contains(version, prereleases=True):
                continue
            may_change = (
                key not in pins
                and not need.url
                and (not other or (other.is_from_index and self.has_installed_release(key)))
            )
            fitting = list(need.specifier.filter(self.releases(key))) if may_change else []
            if not fitting:
                raise Unavailable(f"it needs {need.name}{need.specifier}")
            needed[key] = next((each for each in fitting if version and each > version), fitting[-1])
        # Wheels that fill one folder, as PyQt's do, work only side by side.
        own = package.top_folders & present[name].top_folders if name in present else set()
        shared = {top for top in own if Path(present[name].folder, top, "__init__.py").exists()}
        siblings = [other for other in present.values() if shared & other.top_folders and other.is_from_index]
        return {other.name: other.version for other in siblings if other.name not in pins} | needed

    def _unpacked(self, name: str, version: Version) -> Path:
        def install(folder: Path) -> None:
            self._tools.display.begin(f"downloading {name} {version}")
            done = self._install(name, version, folder)
            if done.returncode:
                raise Unavailable(f"pip could not install it: {_last_line(done)}")

        python = self._installed.version.rpartition(".")[0] + self._installed.abi_flags
        source = [item for item in self._source(name).items() if NAMES_A_SOURCE.match(item[0])]
        return self._cached(f"{name}-{version}-{python}-{_digest(source)}", install)

    def _compile(self, folder: Path) -> None:
        """A trial's bytecode goes with it, so every run would compile the package again."""
        if self._installed.python:
            compile_all = [
                self._installed.python,
                "-B",
                "-m",
                "compileall",
                "-qq",
                "-j0",
                "-x",
                "/tests?/",
                str(folder),
            ]
            self._tools.call(compile_all, self._installed.tool_variables)

    def _merged(self, folders: list[Path]) -> Path:
        def link(merged: Path) -> None:
            for folder in folders:
                with suppress(shutil.Error):  # a file that two of them have
                    shutil.copytree(folder, merged, copy_function=os.link, dirs_exist_ok=True)

        return self._cached(f"together-{_digest(folders)}", link)

    def _cached(self, name: str, fill: Callable[[Path], None]) -> Path:
        """A folder appears whole or not at all, so an interruption or a second segdbg does no harm."""
        folder = self._cache / name
        self._in_use.add(folder)
        try:
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=self._cache, prefix=".partial-") as partial:
                    fill(Path(partial, "files", _SITE))
                    with suppress(OSError):
                        Path(partial, "files").rename(folder)
                if self._cache != self._tools.scratch:
                    trim(self._cache, CACHE_BYTES, self._in_use)
            os.utime(folder)
        except OSError as error:
            raise Unavailable(f"it could not be unpacked in {self._cache}: {error.strerror}") from None
        return folder / _SITE

    def _install(self, name: str, version: Version, folder: Path, *options: str) -> "subprocess.CompletedProcess[str]":
        fixed = ("--no-deps", "--no-compile", "--no-user", _WHEELS_ONLY, "--retries=2")
        return self._pip(self._source(name), "install", f"{name}=={version}", f"--target={folder}", *fixed, *options)

    def _pip(self, source: dict[str, str], *arguments: str) -> "subprocess.CompletedProcess[str]":
        """segdbg's own pip, told of the job's Python. The job's pip may be missing or too old."""
        version, flags = self._installed.version, self._installed.abi_flags
        abi = [f"--abi=cp{''.join(version.split('.')[:2])}{flags}"] if flags else []
        quiet = ("--no-input", "--no-cache-dir", "--disable-pip-version-check")
        command = [sys.executable, "-m", "pip", *arguments, f"--python-version={version}", *abi, *quiet]
        return self._tools.call(command, source | {"TMPDIR": str(self._tools.scratch)})


def trim(folder: Path, most_bytes: int, in_use: set[Path]) -> None:
    """Remove what was used longest ago, until the rest fits."""
    total = 0
    for entry in sorted(folder.iterdir(), key=lambda entry: (entry not in in_use, -entry.stat().st_mtime)):
        with suppress(OSError):
            total += sum(os.lstat(f"{root}/{name}").st_size for root, _, names in os.walk(entry) for name in names)
        if total > most_bytes and entry not in in_use:
            shutil.rmtree(entry, ignore_errors=True)


def _digest(items: Iterable[object]) -> str:
    return hashlib.sha256(ascii(sorted(map(str, items))).encode()).hexdigest()[:16]


def _last_line(done: "subprocess.CompletedProcess[str]") -> str:
    return hosts_only(done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: "))

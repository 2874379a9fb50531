"""pip."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from segdbg.experiments.tools import Shell, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.managers.manager import Listing, Manager, Pins, repinned_files, versions_in
from segdbg.experiments.versions.packages import Package
from segdbg.linux.job_files import is_under

WHEELS_ONLY = "--only-binary=:all:"
_NO_SUCH_RELEASE = "0.0.0.0.0.1"
_UNREACHABLE = re.compile(r"Retrying \(|connection error|Could not fetch URL|[Cc]onnection broken")
_ELSEWHERE = ("PIP_PREFIX", "PIP_TARGET", "PIP_ROOT")
_NEEDS_HASHES = "pip is set to require hashes, and has none for it. To try it without, set PIP_REQUIRE_HASHES=0"


class Pip(Manager):
    name = "pip"
    knows_origins = False

    def listing(self, shell: Shell, package: Package, *, in_full: bool) -> Listing:
        """`pip index` would not heed the settings for `pip install`. That names the releases if none fits."""

        def ask(*options: str) -> tuple[set[str], set[str]]:
            command = [*self._lister(package), f"{package.name}=={_NO_SUCH_RELEASE}", "--retries=1", *options]
            done = shell.run(command, self.variables | {"PIP_CONSTRAINT": os.devnull, "PIP_DEFAULT_TIMEOUT": "15"})
            said = done.stdout + done.stderr
            found, yanked = (re.search(rf"{words} versions: ([^)\n]*)", said) for words in ("from", "yanked"))
            if _UNREACHABLE.search(said) and (not found or found[1] == "none"):
                raise Unavailable("no package index is within reach")
            if not found:
                raise Unavailable(f"pip could not list releases: {shell.complaint(done)}")
            return set(found[1].split(", ")), set(yanked[1].split(", ") if yanked else ())

        ready, yanked = (set(versions_in(texts)) for texts in ask(WHEELS_ONLY))
        is_enough = not in_full and package.version in ready | yanked
        return Listing(ready, set() if is_enough else set(versions_in(ask()[0])) - ready, yanked)

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        variables = self._tools.variables
        misleading = [
            name
            for name in _ELSEWHERE
            if name in variables
            and (stand_in or not any(is_under(each.folder, os.path.realpath(variables[name])) for each in pins))
        ]
        unset = ["env", *(word for name in misleading for word in ("-u", name))] if misleading else []
        options = [*self.index_options(list(pins)), *([] if stand_in else self._place_options(list(pins)))]
        wanted = [self._with_extras(package, version) for package, version in pins.items()]
        return [[*unset, *self.command(stand_in), "install", *options, *wanted]]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        variables = self.variables | ({"PIP_USER": "0"} if stand_in else {})
        for step in self.steps(pins, stand_in):
            done = shell.run([*step, WHEELS_ONLY, "--no-compile"], variables)
            if done.returncode and (held := re.search(r"requested \(constraint\) (.+)", done.stdout)):
                raise Unavailable(f"pip's constraints ask for {held[1].strip()}. Lift that, or unset PIP_CONSTRAINT")
            if done.returncode:
                raise Unavailable(_NEEDS_HASHES if "--require-hashes" in done.stderr else shell.complaint(done))

    def edits(self, pins: Pins) -> dict[str, str]:
        named = self._tools.variables.get("PIP_CONSTRAINT", "").split()
        constraints = [os.path.relpath(path, self._folder) for path in named]
        files = self._files(*declared.REQUIREMENT_FILES, *(path for path in constraints if not path.startswith("..")))
        files += self._files("pyproject.toml") if any(p.is_the_users for p in self._installed.packages.values()) else []
        return repinned_files(files, {package.name: version for package, version in pins.items()})

    @property
    def variables(self) -> dict[str, str]:
        return {
            "PIP_CACHE_DIR": f"{self._tools.downloads}/pip",
            "PIP_NO_INPUT": "1",
            "PIP_QUIET": "0",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def command(self, stand_in: str | None = None) -> list[str]:
        """The job's environment may have no pip, but segdbg's has."""
        python = f"{stand_in}/bin/python" if stand_in else str(self._installed.python)
        if "pip" not in self._installed.packages:
            return [sys.executable, "-m", "pip", "--python", python]
        return ["python" if shutil.which("python") == python else python, "-m", "pip"]

    def _lister(self, package: Package) -> list[str]:
        return [*self.command(), "install", *self.index_options([package]), *self._place_options([package])]

    def index_options(self, packages: Sequence[Package]) -> list[str]:
        """A requirements file that names a package may also name the index that it came from."""
        for path in self._files(*declared.REQUIREMENT_FILES):
            text = declared.read(path)
            if any(declared.repinned(text, path.name, each.name, "?") != text for each in packages):
                return declared.index_options(text)
        return []

    def _place_options(self, packages: Sequence[Package]) -> list[str]:
        """What the user needed to put these where they are, outside any environment."""
        prefix, site = self._installed.prefix, self._installed.site
        if Path(prefix, "pyvenv.cfg").exists():
            return []
        is_users = any(each.folder.endswith(f"/.local/{site}") for each in packages)
        is_systems = Path(prefix, site).with_name("EXTERNALLY-MANAGED").exists()
        return [*(["--user"] if is_users else []), *(["--break-system-packages"] if is_systems else [])]

"""conda, mamba and micromamba."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from segdbg.experiments.tools import Shell, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.managers.manager import Listing, Manager, Pins, repinned_files, versions_in
from segdbg.experiments.versions.packages import CondaPackage, Package

_PROGRAMS = ("conda", "mamba", "micromamba")
_USUAL_HOST = "https://conda.anaconda.org/"


class Conda(Manager):
    name = "conda"

    @property
    def program(self) -> str:
        """The one that made the environment, if that is at hand."""
        history = declared.read(Path(self._installed.prefix, "conda-meta", "history"))
        used = re.findall(rf"(?m)^# cmd: \S*?\b({'|'.join(_PROGRAMS)})\b\S* ", history)
        for names, variable in (((*used[-1:], *_PROGRAMS), "MAMBA_EXE"), (_PROGRAMS, "CONDA_EXE")):
            with suppress(Unavailable):
                return self._program(*names, given_by=variable)
        raise Unavailable("conda installed it, and none of conda, mamba and micromamba is on the path")

    @property
    def variables(self) -> dict[str, str]:
        return {"CONDA_PKGS_DIRS": f"{self._tools.downloads}/conda", "CONDA_ALLOW_SOFTLINKS": "false"}

    def listing(self, shell: Shell, package: Package, *, in_full: bool) -> Listing:
        record = self._record(package)
        builds = self.search(shell, record.conda_name, self._channels([record]))
        is_ready = {True: set[str](), False: set[str]()}
        for build in builds:
            is_ready[self._fits(build)].add(build["version"])
        return Listing(set(versions_in(is_ready[True])), set(versions_in(is_ready[False] - is_ready[True])))

    def search(self, shell: Shell, name: str, options: list[str]) -> list[dict[str, Any]]:
        done = shell.run([self.program, "search", "--json", *options, name], self.variables)
        with suppress(ValueError, KeyError, TypeError):
            answer = json.loads(done.stdout)
            builds = answer["result"]["pkgs"] if "result" in answer else answer[name]
            return [build for build in builds if build["name"] == name]
        raise Unavailable(f"{self.program} could not list releases: {shell.complaint(done)}")

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        if Path(self._installed.prefix, "conda-meta", "pixi").exists():
            raise Unavailable("pixi manages its environment")
        records = {self._record(package): version for package, version in pins.items()}
        place = ["-y", "-p", stand_in or self._installed.prefix]
        steps = []
        if mixed := [record for record in records if self._installed.packages[record.name] is not record]:
            # conda would leave pip's files, and take its own for present. --force-reinstall needs them in its cache.
            by_pip = [str(self._installed.python), "-m", "pip", "uninstall", "-y", *(each.name for each in mixed)]
            steps += [] if stand_in else [by_pip]
            steps.append([self.program, "remove", *place, "--force", *(each.conda_name for each in mixed)])
        channels = self._channels([*records, *self._installed.of_conda.values()])
        wanted = [f"{record.conda_name}=={version}" for record, version in records.items()]
        return [*steps, [self.program, "install", *place, *channels, *wanted]]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        for step in self.steps(pins, stand_in):
            shell.check(step, self.variables)

    def edits(self, pins: Pins) -> dict[str, str]:
        names = {self._record(package).conda_name: version for package, version in pins.items()}
        return repinned_files(self._files("environment*.yml", "environment*.yaml"), names)

    def channels_of(self, *names: str) -> list[str]:
        """Without any such package, the user's settings decide."""
        records = [self._installed.of_conda[name] for name in names if name in self._installed.of_conda]
        return self._channels(records) if records else []

    def _record(self, package: Package) -> CondaPackage:
        return self._installed.of_conda[package.name]

    def _channels(self, packages: Iterable[CondaPackage]) -> list[str]:
        """Only those that the packages came from, as another may have a stranger's package of the same name."""
        urls = (str(each.about.get("url", "")) for each in packages)
        channels = dict.fromkeys(os.path.dirname(os.path.dirname(url)).removeprefix(_USUAL_HOST) for url in urls if url)
        if not channels:
            raise Unavailable("conda has no record of the channel that it came from")
        return ["--override-channels", *(word for channel in channels for word in ("-c", channel))]

    def _fits(self, build: dict[str, Any]) -> bool:
        """Whether it is not for another Python. The solver judges the rest."""
        needs = " ".join(build.get("depends", ()))
        found = re.search(r"\bpython_abi (\d+\.\d+)", needs) or re.search(
            r"\bpython >=(\d+\.\d+)\S*,<\d+\.\d+\.0a", needs
        )
        return not found or self._installed.version.startswith(f"{found[1]}.")

"""tox, which makes an environment anew from its settings. So only a change to those lasts."""

import os
import re
from itertools import takewhile
from pathlib import Path

from segdbg.experiments.tools import Shell, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.managers.manager import Pins, repinned_files
from segdbg.experiments.versions.managers.pip import Pip
from segdbg.experiments.versions.packages import Package

_SETTINGS = ("tox.ini", "setup.cfg", "tox.toml", "pyproject.toml")
_PLACE_OPTION = re.compile(r"(-c|--conf|--workdir|--root)(=.*)?")


class Tox(Pip):
    name = "tox"
    knows_origins = edits_project = True

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        if stand_in:
            raise Unavailable("tox keeps a private folder from the job, and the trials have no layer to install into")
        return [[*self._tox("run"), "--notest"]]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        for step in self.steps(pins, stand_in):
            shell.check(step, self.variables | {"PIP_ONLY_BINARY": ":all:", "PIP_COMPILE": "0", "UV_NO_BUILD": "1"})

    def edits(self, pins: Pins) -> dict[str, str]:
        edits = repinned_files(self._settings, {package.name: version for package, version in pins.items()})
        for package, version in pins.items():
            if not repinned_files(self._settings, {package.name: version}):
                edits |= self._with_new_dependency(edits, self._with_extras(package, version))
        return edits

    @property
    def _settings(self) -> list[Path]:
        return self._files(*_SETTINGS, *declared.REQUIREMENT_FILES)

    def _with_new_dependency(self, edits: dict[str, str], pin: str) -> dict[str, str]:
        """In the environment's own list, else in the common one, which it gets if there is none."""
        env = re.escape(os.path.basename(self._installed.prefix))
        own, common = rf"""testenv:{env}|(tool\.tox\.)?env\.["']?{env}["']?""", r"testenv|(tool\.tox\.)?env_run_base"
        for path in self._files(*_SETTINGS):
            text, is_toml = edits.get(str(path)) or declared.read(path), path.suffix == ".toml"
            end = "\r\n" if "\r\n" in text else "\n"
            for section in (own, common):
                if found := re.search(rf"(?m)^\[({section})\].*\n([^\[\n].*\n|\n)*?deps\s*=[ \t]*\[?", text):
                    rest = text[found.end() :]
                    added = f'"{pin}", ' if is_toml else f"{end}    {pin}" + ("" if rest[:1] in end else f"{end}    ")
                    return {str(path): text[: found.end()] + added + rest}
            if found := re.search(rf"(?m)^\[({common}|{own})\].*\n", text):
                added = f'deps = ["{pin}"]{end}' if is_toml else f"deps = {pin}{end}"
                return {str(path): text[: found.end()] + added + text[found.end() :]}
        raise Unavailable("tox's settings are not in the working folder, where a patch could reach them")

    def _lister(self, package: Package) -> list[str]:
        """Through tox, whose settings may name the index."""
        options = (word for path in self._settings for word in declared.index_options(declared.read(path)))
        located = [re.sub(r"\{tox(inidir|_root)\}", lambda _: str(self._folder), word) for word in options]
        return [*self._tox("exec"), "--", *self.command(), "install", *located]

    def _tox(self, action: str) -> list[str]:
        """As the job starts it, if it does."""
        job = list(takewhile("--".__ne__, self._installed.crash.process.job_argv))
        at = next((index + 1 for index, word in enumerate(job) if os.path.basename(word) == "tox"), 0)
        places = []
        for index, word in enumerate(job[at:], at) if at else ():
            if found := _PLACE_OPTION.fullmatch(word):
                places += job[index : index + (1 if found[2] else 2)]
        return [*(job[:at] or [self._program("tox")]), action, *places, "-e", os.path.basename(self._installed.prefix)]

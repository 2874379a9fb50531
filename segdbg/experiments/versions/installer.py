"""Lets the user's own tool install other releases, where only the trials see them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from segdbg.experiments.changes import Change
from segdbg.experiments.tools import Shell, Tools, Unavailable, Unwritable
from segdbg.experiments.trial import Run, Trial
from segdbg.experiments.versions import declared, stand_in
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.managers.choice import Managers
from segdbg.experiments.versions.managers.manager import Listing, Manager, Pins, line_of
from segdbg.experiments.versions.packages import Package
from segdbg.isolation import kept, scratch
from segdbg.isolation.kept import Base
from segdbg.isolation.means import Kind
from segdbg.render.lines import first_few

NOT_ON_INDEX = "the index does not have the installed release, so its package of that name may be another"
NOT_LOADED = "the job did not load it"
_MOST_NAMED = 3


class Arrival(NamedTuple):
    """A package, as an install has left it."""

    version: Version
    makers: set[str]
    entry_files: list[str]

    @classmethod
    def of(cls, package: Package) -> "Arrival":
        return cls(package.version, package.makers, package.entry_files)


class _Outcome(NamedTuple):
    arrived: dict[str, Arrival]
    """Those that were asked for, and those that have changed with them."""
    removed: dict[str, Version]


@dataclass(frozen=True)
class Setup:
    """What brings an install to a trial."""

    folder: str
    """It holds all that was installed."""
    base: Base
    first_in: Mapping[str, list[str]] = field(default_factory=dict)
    """Folders that go first in these variables."""
    command: list[str] | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, trial: Trial) -> Trial:
        variables = {
            name: os.pathsep.join(filter(None, [*folders, trial.variables.get(name)]))
            for name, folders in self.first_in.items()
        }
        return trial._replace(
            command=self.command or trial.command,
            variables={**trial.variables, **self.variables, **variables},
            base=self.base,
            has_new_packages=True,
        )


class Installer:
    def __init__(self, tools: Tools, installed: Installed) -> None:
        self.tools, self.installed, self.managers = tools, installed, Managers(tools, installed)
        self._on_index: set[Package] = set()

    def listing(self, package: Package, *, in_full: bool = False) -> Listing:
        """Only what could stand in for the installed release: no pre-release, and no +cpu build for a +cu128 one."""
        manager, installed = self._manager_of(package), package.version
        self.tools.display.begin(f"listing the releases of {package.name}")
        listing = self.tools.isolated(partial(manager.listing, package=package, in_full=in_full))
        if not any(installed in releases for releases in listing):
            raise Unavailable(NOT_ON_INDEX)
        self._on_index.add(package)
        ready, others = (
            {each for each in releases - listing.yanked if each.local == installed.local and not each.is_prerelease}
            for releases in listing[:2]
        )
        return Listing(ready, others, listing.yanked)

    def change_to(self, pins: Pins, *, suits_others: bool = True) -> Change:
        """The tool may move other packages too. Those are among the change's pins."""
        by_manager: dict[Manager, dict[Package, Version]] = {}
        for package, version in pins.items():
            by_manager.setdefault(self._manager_of(package), {})[package] = version
        asked = {package.name: version for package, version in pins.items()}
        self.tools.display.begin(f"installing {in_words(asked)}")
        edits = {path: text for manager, some in by_manager.items() for path, text in manager.edits(some).items()}
        setup, (arrived, removed) = self._install(by_manager, edits)
        moved = asked | {name: each.version for name, each in arrived.items() if name not in asked}
        watched = tuple(file for name in asked if name in arrived for file in arrived[name].entry_files)
        others = {name: version for name, version in moved.items() if name not in asked}
        words = in_words(asked) + (f" with {in_words(others)}" if others else "")
        change = Change(
            "version",
            words + (f", without {in_words(removed)}" if removed else ""),
            ", ".join(asked),
            ", ".join(map(str, asked.values())),
            patch=declared.patch_of(edits, self.tools.working_folder),
            command=line_of(step for manager, some in by_manager.items() for step in manager.steps(some)),
            pins={name: str(version) for name, version in moved.items()},
            installed=replace(setup, base=setup.base._replace(watched=watched)),
            prepare=partial(self._compile, setup.folder),
        )
        try:
            self._check(by_manager, arrived, moved if suits_others else {})
        except Unavailable:
            discard(change)
            raise
        return change

    def _compile(self, folder: str) -> None:
        """A trial's bytecode goes with it, so every run would compile the package again."""
        python = [str(self.installed.python), "-I", "-S", "-B"]
        self.tools.call([*python, "-m", "compileall", "-qq", "-j0", "-x", r"/tests?/|/archive-v\d", folder])

    def _manager_of(self, package: Package) -> Manager:
        manager = self.managers.of(package)
        if manager.edits_project and self.tools.means.kind is Kind.NONE:
            raise Unavailable(f"{manager.name} would change your project, and this machine allows no sandbox")
        return manager

    def _install(self, by_manager: Mapping[Manager, Pins], edits: Mapping[str, str]) -> tuple[Setup, _Outcome]:
        """In a layer, if the environment can be written to there."""
        tools, installed = self.tools, self.installed
        folders = {package.folder for pins in by_manager.values() for package in pins}
        writes = [folder for manager in by_manager for folder in manager.writes]
        variables = {name: value for manager in by_manager for name, value in manager.for_trials.items()}
        setup = Setup(folder := tools.new_folder(), Base(folder), variables=variables)
        try:
            if tools.keeps_layers and all(os.access(each, os.W_OK) for each in folders):
                work = partial(self._run_tools, by_manager, None)
                try:
                    return setup, tools.isolated(work, files=edits, writes=[*writes, *folders], keep_in=folder)
                except Unwritable:
                    scratch.remove(kept.files_in(folder))
            is_conda = [manager is self.managers.conda for manager in by_manager]
            stand_in.make(Path(folder), installed, is_for_conda=any(is_conda), is_for_others=not all(is_conda))
            has_sandbox = tools.means.kind is not Kind.NONE
            work = partial(self._run_tools, by_manager, folder)
            outcome = tools.isolated(work, files=edits if has_sandbox else {}, writes=writes)
            return Setup(folder, Base(), stand_in.ways_in(Path(folder), installed)), outcome
        except (Unavailable, OSError, ValueError) as why:
            scratch.remove(folder)
            raise Unavailable(f"it could not be installed: {why}") from None

    def _run_tools(self, by_manager: Mapping[Manager, Pins], private: str | None, shell: Shell) -> _Outcome:
        """Within the sandbox."""
        installed, asked = self.installed, {package.name for pins in by_manager.values() for package in pins}
        for manager, pins in by_manager.items():
            manager.install(shell, pins, private)
        if private:
            stand_in.empty(site := Path(private, installed.site))
        now, _ = installed.read(private, [str(site)]) if private else installed.read(installed.prefix, installed.path)
        before = {name: package.version for name, package in installed.packages.items()}
        arrived = {
            name: Arrival.of(package)
            for name, package in now.items()
            if name in asked or (package.version != before.get(name) and package.is_from_index and package.files)
        }
        gone = [] if private else [package for name, package in installed.packages.items() if name not in now]
        return _Outcome(arrived, {package.name: package.version for package in gone if package.is_for_python})

    def _check(
        self, by_manager: Mapping[Manager, Pins], arrived: Mapping[str, Arrival], moved: Mapping[str, Version]
    ) -> None:
        """Before any of its code has run."""
        for manager, pins in by_manager.items():
            for package, version in pins.items():
                found, build = arrived.get(package.name), package.version.local  # --good may leave out +cu128
                if not found or (found.version != version and str(found.version) != f"{version}+{build}"):
                    instead = f"{package.name} {found.version}" if found else f"no {package.name}"
                    raise Unavailable(f"after {manager.name} had run, the job's Python had {instead}")
            for name, found in {} if manager.knows_origins else arrived.items():
                if present := self.installed.packages.get(name):
                    refuse_strangers(present, found)
                    self._check_index(present)
        for name, version in moved.items():
            if objector := next((each for each in self.installed.objectors(name, version) if each not in moved), None):
                raise Unavailable(f"{objector} does not allow {name} {version}")

    def _check_index(self, package: Package) -> None:
        """Where no makers can be compared, the index must at least have the installed release."""
        if not (package.makers or package.installer == "conda" or package in self._on_index):
            try:
                self.listing(package)
            except Unavailable as why:
                raise Unavailable(f"for {package.name}, {why}") from None


def refuse_strangers(installed: Package, other: Arrival) -> None:
    """pip keeps no record of the index that it was given, and the usual one may have another package of that name."""
    if installed.installer == "conda":
        return
    names = [{os.path.basename(file) for file in files} for files in (installed.entry_files, other.entry_files)]
    is_akin = installed.makers & other.makers or installed.makers == other.makers or len(names[0] & names[1]) > 4
    if not (installed.is_from_index and is_akin):
        raise Unavailable(f"the index's {installed.name} seems to be another package than yours")


def was_loaded(run: Run) -> bool:
    """As far as can be told."""
    return run.usage.has_opened_watched is not False


def discard(change: Change) -> None:
    """Frees the disk of an install that no trial will need again."""
    if isinstance(change.installed, Setup):
        scratch.remove(change.installed.folder)


def in_words(pins: Mapping[str, object]) -> str:
    return first_few([f"{name} {version}" for name, version in pins.items()], _MOST_NAMED)

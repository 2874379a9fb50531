"""uv: in an environment of its own, in a project or workspace, and for a script."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from segdbg.experiments.tools import Shell, Tools, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.declared import Declaration
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.managers.manager import Listing, Pins
from segdbg.experiments.versions.managers.pip import Pip
from segdbg.experiments.versions.packages import Package
from segdbg.linux.job_files import is_under
from segdbg.model.environment import normalised

NO_BUILD = "--no-build"
_MOST_LISTED = 200
"""On each side of the installed release."""


class UvPip(Pip):
    name = "uv"

    @property
    def uv(self) -> str:
        return self._program("uv", given_by="UV")

    def listing(self, shell: Shell, package: Package, *, in_full: bool) -> Listing:
        """uv lists no releases, so its resolver is asked for one after another."""
        python, name, installed = str(self._installed.python), package.name, package.version
        fixed = [
            "--no-deps",
            NO_BUILD,
            "--no-annotate",
            "--no-header",
            "--python",
            python,
            *self._index(shell, package),
        ]

        def resolve(wanted: str, *options: str) -> tuple[Version | None, str]:
            done = shell.run([self.uv, "pip", "compile", "-", *fixed, *options], self.own_cache, name + wanted)
            if done.returncode and ("No solution" not in done.stderr or "Unauthorized" in done.stderr):
                raise Unavailable(f"uv could not list releases: {shell.complaint(done)} {_hint(done.stderr)}".strip())
            found = re.search(r"==(\S+)", done.stdout)
            return found and Version(found[1]), done.stderr

        def side(sign: str, resolution: str) -> Iterator[Version]:
            """One number may stand for several builds, such as +cpu and +cu128."""
            seen, last = [installed], installed
            while len(seen) <= _MOST_LISTED:
                builds = "".join(f",!={each}" for each in seen if each.public == last.public)
                found, _ = resolve(f"{sign}={last.public}{builds}", "--offline", f"--resolution={resolution}")
                if not found or found in seen:  # an override in the settings gives the same one every time
                    return
                seen.append(last := found)
                yield found

        found, said = resolve(f"=={installed}")
        is_yanked, needs_build = found and "yanked" in said, not found and "usable wheels" in said
        ready = {found, *side(">", "lowest"), *side("<", "highest"), resolve("", "--offline")[0]}
        return Listing(
            set(filter(None, ready)), {installed} if needs_build else set(), {installed} if is_yanked else set()
        )

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        for package in pins:
            self._refuse_sources(package)
        python = f"{stand_in}/bin/python" if stand_in else str(self._installed.python)
        options = [] if stand_in else [each for each in self._place_options(list(pins)) if each != "--user"]
        wanted = [self._with_extras(package, version) for package, version in pins.items()]
        return [[self.uv, "pip", "install", "--python", python, *self.index_options(list(pins)), *options, *wanted]]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        for step in self.steps(pins, stand_in):
            shell.check([*step, NO_BUILD], self.own_cache)

    @property
    def start(self) -> list[str]:
        """uv, as it must be called to work on the job's environment."""
        return [self.uv]

    @property
    def own_cache(self) -> dict[str, str]:
        return {"UV_CACHE_DIR": f"{self._tools.downloads}/uv", "UV_NO_CACHE": "0", "UV_LINK_MODE": "copy"}

    def _index(self, shell: Shell, package: Package) -> list[str]:
        self._refuse_sources(package)
        return self.index_options([package])

    def _refuse_sources(self, package: Package) -> None:
        """`uv pip install` would pass them over, and take the usual index's package of that name."""
        for path in (folder / "pyproject.toml" for folder in (self._folder, *self._folder.parents)):
            sources = declared.table_in(declared.read(path)).get("tool", {}).get("uv", {}).get("sources", {})
            if package.name in map(normalised, sources):
                raise Unavailable(f"{path} gives it a source, but the job's environment is not from `uv sync`")


class UvProject(UvPip):
    """It works with the user's own cache, which has what was built for the project before."""

    knows_origins = edits_project = True
    # A trial's pyproject.toml is a copy, so `uv run` builds the project again. Its cache has all that this takes.
    for_trials = {"UV_OFFLINE": "1"}

    def __init__(self, tools: Tools, installed: Installed, root: Path) -> None:
        super().__init__(tools, installed)
        self.root = root

    @property
    def is_the_jobs(self) -> bool:
        """An image's environment is often elsewhere, and was synced with an option that the job no longer has."""
        by_uv = (package for package in self._installed.packages.values() if package.installer == "uv")
        return self._is_usual or all(map(self.has, by_uv))

    @property
    def start(self) -> list[str]:
        return [*([] if self._is_usual else ["env", f"UV_PROJECT_ENVIRONMENT={self._installed.prefix}"]), self.uv]

    @property
    def _is_usual(self) -> bool:
        usual = self.root / self._tools.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")
        return usual.resolve() == Path(self._installed.prefix).resolve()

    def has(self, package: Package) -> bool:
        return any(entry.get("name") == package.name for entry in self._locked)

    @property
    def selection(self) -> list[str]:
        """The options by which uv finds the project from the working folder."""
        return [] if is_under(f"{self._folder}/", str(self.root)) else ["--project", str(self.root)]

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        """One for each list that has such a requirement. They may conflict until the last, so only that one locks."""
        by_place: dict[tuple[str, ...], list[str]] = {}
        for package, version in pins.items():
            for place, need in self._places(package):
                need.specifier = SpecifierSet(f"=={version}")
                by_place.setdefault(place, []).append(str(need))
        start = [self.uv] if stand_in else self.start
        *earlier, last = ([*start, "add", *self.selection, *place, *needs] for place, needs in by_place.items())
        return [*([*step, "--frozen"] for step in earlier), last]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        variables = self.own_cache | {"UV_PROJECT_ENVIRONMENT": stand_in} if stand_in else {}
        guard = [NO_BUILD]
        if any("registry" in entry.get("source", {}) and not entry.get("wheels") for entry in self._locked):
            # The project has built a package already, which that option would refuse. Nothing new may need a build.
            for package, version in pins.items():
                dry_run = [self.uv, "pip", "install", "--dry-run", NO_BUILD, "--python", str(self._installed.python)]
                shell.check([*dry_run, *self._index(shell, package)[:2], f"{package.name}=={version}"], self.own_cache)
            guard = [f"--no-build-package={package.name}" for package in pins]
        for step in self.steps(pins, stand_in):
            shell.check([*step, *guard], variables)

    def edits(self, pins: Pins) -> dict[str, str]:
        return {}

    @property
    def writes(self) -> list[str]:
        return [str(folder) for folder in (self.root, *self._members)]

    @cached_property
    def _locked(self) -> list[dict[str, Any]]:
        return list(declared.table_in(declared.read(self.root / "uv.lock")).get("package", []))

    @cached_property
    def _members(self) -> dict[Path, dict[str, Any]]:
        """Each with its pyproject.toml. The one that uv takes in the working folder comes first."""
        sources = (entry.get("source", {}) for entry in self._locked)
        paths = filter(None, (source.get("editable") or source.get("virtual") for source in sources))
        folders = {self.root, *(self.root / path for path in paths if not path.startswith(("..", "/")))}
        ordered = sorted(
            folders, key=lambda each: (not is_under(f"{self._folder}/", str(each)), -len(each.parts), each)
        )
        return {folder: declared.table_in(declared.read(folder / "pyproject.toml")) for folder in ordered}

    def _places(self, package: Package) -> list[tuple[tuple[str, ...], Requirement]]:
        """The options that name each list which asks for the package. If none does, the nearest project is to."""
        members = list(self._members.values())
        version = self._installed.version
        found = [(each, need) for each in members for need in declared.declarations(each, package.name, version)]
        nearest = next((each for each in members if "project" in each), members[0])
        places = []
        for member, (need, group, extra) in found or [(nearest, Declaration(Requirement(package.name)))]:
            is_default = member is members[0] and not self.selection
            name = None if is_default or len(members) == 1 else member.get("project", {}).get("name")
            options = {"--package": name, "--group": group, "--optional": extra}
            places.append((tuple(word for flag, value in options.items() if value for word in (flag, value)), need))
        return places

    def _index(self, shell: Shell, package: Package) -> list[str]:
        """The lock file has uv's own answer, whatever sources, markers and workspace led to it."""
        entries = [entry for entry in self._locked if entry.get("name") == package.name]
        entry = next((each for each in entries if each.get("version") == str(package.version)), entries[0])
        return _only(entry.get("source", {}).get("registry"), self.root)


class UvScript(UvPip):
    """Its environment is in the user's own cache."""

    knows_origins = edits_project = True

    def __init__(self, tools: Tools, installed: Installed, script: Path) -> None:
        super().__init__(tools, installed)
        self._script = script

    @property
    def selection(self) -> list[str]:
        is_near = is_under(str(self._script), str(self._folder))
        return ["--script", os.path.relpath(self._script, self._folder) if is_near else str(self._script)]

    def steps(self, pins: Pins, stand_in: str | None = None) -> list[list[str]]:
        header, needs = {"project": declared.script_header(declared.read(self._script)) or {}}, []
        for package, version in pins.items():
            found = declared.declarations(header, package.name, self._installed.version)
            need = next(found, Declaration(Requirement(package.name))).requirement
            need.specifier = SpecifierSet(f"=={version}")
            needs.append(str(need))
        return [[self.uv, "add", *self.selection, *needs]]

    def install(self, shell: Shell, pins: Pins, stand_in: str | None) -> None:
        variables = self.own_cache | {"VIRTUAL_ENV": stand_in} if stand_in else {}
        script = Path(shell.root + str(self._script))
        lines = declared.read(script).count("\n")
        shell.check([*self.steps(pins)[0], NO_BUILD], variables)
        shell.check([self.uv, "sync", *self.selection, NO_BUILD, *(["--active"] if stand_in else [])], variables)
        script.write_bytes(_with_as_many_lines(declared.read(script), lines).encode())

    def edits(self, pins: Pins) -> dict[str, str]:
        return {}

    @property
    def writes(self) -> list[str]:
        return [str(self._script)]

    def _index(self, shell: Shell, package: Package) -> list[str]:
        export = [self.uv, "export", *self.selection, NO_BUILD, "--format", "pylock.toml"]
        entries = declared.table_in(shell.check(export, self.own_cache)).get("packages", [])
        entry: dict[str, Any] = next((each for each in entries if each.get("name") == package.name), {})
        wheel: dict[str, Any] = next(iter(entry.get("wheels", [])), {})
        beside = wheel.get("path") and os.path.dirname(wheel["path"])
        return _only(entry.get("index") or beside, self._script.parent)


def uv_manager(tools: Tools, installed: Installed) -> UvPip:
    """For the job's environment."""
    prefix, process = Path(installed.prefix).resolve(), installed.crash.process
    if re.fullmatch(r"(environments|archive|builds)-v\d+", prefix.parent.name):
        named = (Path(process.cwd or "", word) for word in [*process.argv[1:], *process.job_argv] if len(word) < 1000)
        scripts = (path for path in named if path.is_file() and path.stat().st_size < 1 << 20)
        script = next((path for path in scripts if declared.script_header(declared.read(path)) is not None), None)
        if not script or not prefix.parent.name.startswith("environments"):
            raise Unavailable("uv makes its environment anew, as for `--with` and `uvx`. Pin a release there")
        return UvScript(tools, installed, script.resolve())
    folder = Path(tools.working_folder)
    roots = (root for root in (folder, *folder.parents, prefix.parent) if (root / "uv.lock").is_file())
    projects = (UvProject(tools, installed, root) for root in roots)
    return next((project for project in projects if project.is_the_jobs), None) or UvPip(tools, installed)


def _only(registry: str | None, folder: Path) -> list[str]:
    if not registry:
        raise Unavailable("uv does not take it from an index")
    place = registry if "://" in registry else str(folder / registry)
    if any(Path(place.removeprefix("file://")).glob("*.whl")):
        return ["--find-links", place, "--no-index"]
    return ["--index", place, "--default-index", place]


def _hint(said: str) -> str:
    return "(401 Unauthorized)" if "Unauthorized" in said else ""


def _with_as_many_lines(script: str, wanted: int) -> str:
    """uv lays the header out anew. The crash is known by its line, so the lines below must be where they were."""
    while script.count("\n") > wanted:
        script, joined = re.subn(r"(?m)^(# dependencies = \[[^#\n]*?)(?:#.*)?\r?\n#", r"\1", script, count=1)
        if not joined:
            break
    return re.sub(r"(?m)^# /// script\r?\n", lambda at: at[0] + "#\n" * (wanted - script.count("\n")), script, count=1)

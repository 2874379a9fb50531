"""The job on another Python, with the packages that it has now."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from segdbg.experiments.changes import Change, PythonCommand, python_command, shell_line
from segdbg.experiments.running import input_file
from segdbg.experiments.tools import Shell, Unavailable
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.installer import Arrival, Installer, Setup, refuse_strangers
from segdbg.experiments.versions.interpreters import Python
from segdbg.experiments.versions.managers.manager import line_of
from segdbg.experiments.versions.managers.pip import WHEELS_ONLY
from segdbg.experiments.versions.managers.uv import NO_BUILD, UvProject, UvScript
from segdbg.experiments.versions.packages import distributions_in
from segdbg.isolation import scratch
from segdbg.isolation.kept import Base

_ASK = "import sys; print(sys.version.split()[0] + 't' * ('t' in sys.abiflags))"
_COME_WITH_PYTHON = {"pip", "setuptools", "wheel"}


class NotFetched(Unavailable):
    """The tool could not get that Python."""


class _Way(NamedTuple):
    steps: list[list[str]]
    python: str
    command: list[str]
    first_in: Mapping[str, list[str]] = {}
    prefix: str = ""
    """If the packages are installed anew."""
    guard: list[str] = []
    """Keeps the last step from building a source distribution."""


class OtherPython:
    def __init__(self, installer: Installer, present: Python) -> None:
        self._installer, self._present = installer, present
        self._tools, self._installed, self._managers = installer.tools, installer.installed, installer.managers
        self._job = self._installed.crash.process.job_argv
        self._packages = [each for name, each in self._installed.packages.items() if name not in _COME_WITH_PYTHON]

    def suits(self, python: Python) -> bool:
        """conda's packages are built for conda's Python, and uv is left to find its own."""
        return python.source == "conda" if self._is_condas else not (self._uvs and python.source == "conda")

    def change_to(self, python: Python) -> Change:
        tools, folder = self._tools, self._tools.new_folder()
        tools.display.begin(f"setting up Python {python}")
        offered = self._way(python, f"./.python-{python}")  # without a slash, micromamba takes it for a name
        way = offered if tools.keeps_layers else self._way(python, f"{folder}/python")
        keep_in = folder if tools.keeps_layers and way.steps else ""
        try:
            writes = [self._installed.prefix] if keep_in else []
            program = tools.isolated(partial(self._set_up, python, way), writes=writes, keep_in=keep_in)
        except Unavailable:
            scratch.remove(folder)
            raise
        variables = {name: os.pathsep.join(folders) for name, folders in offered.first_in.items()}
        kept = "".join(f'{name}={shlex.quote(value)}"${{{name}:+:${name}}}" ' for name, value in variables.items())
        job = kept + shell_line(Change("python", ""), offered.command, input_file())
        return Change(
            "python",
            f"Python {python}",
            "python",
            str(python),
            command=" && ".join(filter(None, [line_of(offered.steps), job])),
            pins={"python": str(python)},
            installed=Setup(folder, Base(keep_in, (program,)), way.first_in, way.command),
        )

    @property
    def _is_condas(self) -> bool:
        return "python" in self._installed.of_conda and self._tools.keeps_layers

    @cached_property
    def _uvs(self) -> UvProject | UvScript | None:
        """If uv makes the job's environment, and the trials can have that."""
        if self._tools.keeps_layers and "\nuv = " in declared.read(Path(self._installed.prefix, "pyvenv.cfg")):
            with suppress(Unavailable):
                return uv if isinstance(uv := self._managers.uv, UvProject | UvScript) else None
        return None

    def _way(self, python: Python, folder: str) -> _Way:
        """`folder` is for a new environment, where the job's own tool does not make one."""
        installed, conda, job = self._installed, self._managers.conda, self._job
        same_path = f"{installed.prefix}/bin/python"
        if self._is_condas:
            options = ["-y", "-p", installed.prefix, *conda.channels_of("python", *installed.of_conda)]
            return _Way([[conda.program, "install", *options, self._conda_spec(python)]], same_path, job)
        if uv := self._uvs:
            choice = ["--python", python.path or str(python)]
            if os.path.basename(job[0]) == "uv" and "run" in job:  # or .python-version would bring the old one back
                job = [*job[: job.index("run") + 1], *choice, *job[job.index("run") + 1 :]]
            return _Way([[*uv.start, "sync", *uv.selection, *choice]], same_path, job, guard=[NO_BUILD])
        needs_install = bool(self._packages) and python.series != self._present.series and self._uses_packages
        steps, program = self._environment(python, folder, needs_install), f"{folder}/bin/python"
        program = program if steps else python.path
        first_in = {}
        if needs_install:
            steps.append(self._install_packages(folder))
        elif self._packages and python.series == self._present.series:
            folders = dict.fromkeys(filter(None, map(self._folder_of, installed.path)))
            first_in["PYTHONPATH"] = list(folders)
        if started := self._python_command():
            words = [started.target] if started.how == "script" else [started.how, started.target]
            command = [program, *started.interpreter[1:], *words, *started.arguments]
        else:
            command, first_in["PATH"] = self._job, [os.path.abspath(os.path.dirname(program))]
        way = _Way(steps, program, command, first_in)
        return (
            way._replace(prefix=folder, guard=[NO_BUILD if self._is_by_uv else WHEELS_ONLY]) if needs_install else way
        )

    @property
    def _uses_packages(self) -> bool:
        """A Python outside any environment may have many that the job has no use for."""
        crash = self._installed.crash
        files = [module.path for module in crash.modules] + [frame.file or "" for frame in crash.all_frames]
        return Path(self._installed.prefix, "pyvenv.cfg").exists() or any("-packages/" in file for file in files)

    def _folder_of(self, entry: str) -> str | None:
        """An entry of the job's path, unless it is its Python's own."""
        is_standard = "/lib/python3" in entry and "-packages" not in entry
        return None if is_standard or not os.path.isdir(entry) else entry

    def _environment(self, python: Python, folder: str, needs_pip: bool) -> list[list[str]]:
        if python.source == "conda":
            conda = self._managers.conda
            options = ["-y", "-p", folder, *conda.channels_of("python"), self._conda_spec(python)]
            return [[conda.program, "create", *options, *(["pip"] if needs_pip else [])]]
        if python.source == "uv" or (needs_pip and self._is_by_uv):
            seed = ["--seed"] if needs_pip and not self._is_by_uv else []
            choice = ["--no-project", "--allow-existing", "--python", python.path or str(python)]
            return [[self._managers.uv_pip.uv, "venv", *choice, *seed, folder]]
        return [[python.path, "-m", "venv", folder]] if needs_pip else []

    @property
    def _is_by_uv(self) -> bool:
        return any(package.installer == "uv" for package in self._packages)

    def _install_packages(self, folder: str) -> list[str]:
        plain = self._managers.uv_pip if self._is_by_uv else self._managers.pip
        for package in self._packages:
            if not package.is_from_index or type(self._managers.of(package)) is not type(plain):
                raise Unavailable(f"segdbg cannot install your {package.name} for it")
        own_settings = Path(self._installed.prefix, "pip.conf")
        start = ["env", f"PIP_CONFIG_FILE={own_settings}"] if own_settings.exists() else []
        return [*start, *plain.steps({package: package.version for package in self._packages}, folder)[0]]

    def _python_command(self) -> PythonCommand | None:
        """`poetry run` and the like become the Python that they start."""
        process = self._installed.crash.process
        is_wrapped = "run" in self._job[1:3] and not process.is_child and process.argv
        return python_command(self._job) or (python_command(process.argv) if is_wrapped else None)

    def _conda_spec(self, python: Python) -> str:
        if not self._present.is_free_threaded:
            return f"python=={python.version}"
        return f"python={python.version}=*_cp3{python.version.minor}{'t' if python.is_free_threaded else ''}"

    def _set_up(self, python: Python, way: _Way, shell: Shell) -> str:
        """Within the sandbox. Returns the interpreter's file."""
        managers, downloads = self._managers, self._tools.downloads
        variables = managers.pip.variables | managers.conda.variables
        if not self._tools.keeps_layers:
            variables |= managers.uv_pip.own_cache | {"UV_PYTHON_INSTALL_DIR": f"{downloads}/pythons"}
        for step in way.steps:
            if (done := shell.run(step + way.guard if step is way.steps[-1] else step, variables)).returncode:
                is_fetch = python.source == "uv" and "Failed to download" in done.stderr
                raise NotFetched("its server is out of reach") if is_fetch else Unavailable(shell.complaint(done))
        sites = [*map(str, Path(way.prefix).glob("lib/python3*/site-packages"))] if way.prefix else []
        arrived = distributions_in(sites, str(python.version))
        for package in (each for each in self._packages if each.name in arrived):
            refuse_strangers(package, Arrival.of(arrived[package.name]))
        if (arrived_as := shell.check([way.python, "-I", "-S", "-B", "-c", _ASK]).strip()) != str(python):
            raise Unavailable(f"the job's Python was still {arrived_as}")
        return os.path.realpath(way.python).removeprefix(shell.root)

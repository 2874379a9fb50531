"""Which tool manages a package. Any other might take a stranger's package of the same name."""

from functools import cached_property
from pathlib import Path

from segdbg.experiments.tools import Tools, Unavailable
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.managers.conda import Conda
from segdbg.experiments.versions.managers.manager import Manager
from segdbg.experiments.versions.managers.pip import Pip
from segdbg.experiments.versions.managers.poetry import Poetry
from segdbg.experiments.versions.managers.tox import Tox
from segdbg.experiments.versions.managers.uv import UvPip, UvProject, uv_manager
from segdbg.experiments.versions.packages import Package


class Managers:
    def __init__(self, tools: Tools, installed: Installed) -> None:
        self._for_job = tools, installed
        self.conda, self.pip, self.uv_pip = Conda(tools, installed), Pip(tools, installed), UvPip(tools, installed)
        self._tox = Tox(tools, installed) if Path(installed.prefix, ".tox-info.json").exists() else None

    def of(self, package: Package) -> Manager:
        if not package.is_from_index:
            raise Unavailable("it did not come from an index")
        if package.installer == "conda":
            return self.conda
        if self._tox:
            return self._tox
        if package.installer == "uv":
            is_beside_project = isinstance(self.uv, UvProject) and not self.uv.has(package)
            return self.uv_pip if is_beside_project else self.uv
        return self._poetry if package.installer.startswith("poetry") else self.pip

    @cached_property
    def uv(self) -> UvPip:
        return uv_manager(*self._for_job)

    @cached_property
    def _poetry(self) -> Poetry:
        return Poetry(*self._for_job)

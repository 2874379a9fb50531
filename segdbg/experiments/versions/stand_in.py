"""A private environment that lists the job's packages but holds none of their files.

Where there is no layer, the user's tool installs into that. It does just what it would do to the real one, so the
files that it leaves there are the change, and they go first on the job's path.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from segdbg.capture.environment.packages.sites import Site
from segdbg.experiments.versions.installed import Installed
from segdbg.experiments.versions.packages import distributions_in
from segdbg.linux.job_files import JobFiles

_MARK = "stand-in"
_SETTINGS = ("pip.conf", ".condarc", "conda-meta/history", "conda-meta/pinned")


def make(prefix: Path, installed: Installed, *, is_for_conda: bool, is_for_others: bool) -> None:
    site, python = prefix / installed.site, os.path.realpath(str(installed.python))
    for folder in (site, prefix / "bin", *([prefix / "conda-meta"] if is_for_conda else [])):
        folder.mkdir(parents=True)
    for name in ("python", "python3", f"python{installed.version.rpartition('.')[0]}"):
        (prefix / "bin" / name).symlink_to(python)
    for name in _SETTINGS:
        with suppress(OSError):
            shutil.copyfile(Path(installed.prefix, name), prefix / name)
    if is_for_conda:
        for record in Path(installed.prefix, "conda-meta").glob("*.json"):
            empty = {"files": [], "paths_data": {"paths": [], "paths_version": 1}}
            (prefix / "conda-meta" / record.name).write_text(json.dumps(json.loads(record.read_bytes()) | empty))
    if not is_for_others:
        return
    (prefix / "pyvenv.cfg").write_text(f"home = {os.path.dirname(python)}\nversion_info = {installed.version}\n")
    distributions = distributions_in(installed.path, installed.version)
    for package in distributions.values():
        if package.metadata_folder.suffix == ".dist-info":
            copy = site / package.metadata_folder.name
            shutil.copytree(package.metadata_folder, copy, ignore=shutil.ignore_patterns("RECORD", "licenses"))
            (copy / _MARK).touch()
            own = [copy / "RECORD", *(path for path in copy.rglob("*") if path.is_file())]
            (copy / "RECORD").write_text("".join(f"{path.relative_to(site)},,\n" for path in own))
    if pip := distributions.get("pip"):
        (site / "pip").symlink_to(Path(pip.folder, "pip"))


def empty(site: Path) -> None:
    """Leaves only what the tool has installed."""
    for mark in site.glob(f"*/{_MARK}"):
        shutil.rmtree(mark.parent)
    if (site / "pip").is_symlink():
        (site / "pip").unlink()


def ways_in(prefix: Path, installed: Installed) -> dict[str, list[str]]:
    """The folders that go first in each variable."""
    site = prefix / installed.site
    # Python reads no .pth file in a folder that is on PYTHONPATH.
    folders = {"PYTHONPATH": [*filter(os.path.isdir, Site(JobFiles(""), str(site)).added_folders()), str(site)]}
    if not (prefix / "conda-meta").exists():
        return folders
    has_libraries = any((prefix / "lib").glob("*.so*"))
    for library in Path(installed.prefix, "lib").glob("*.so*"):
        with suppress(FileExistsError):  # a package of conda's looks for the others' libraries beside its own
            (prefix / "lib" / library.name).symlink_to(library)
    return folders | ({"LD_LIBRARY_PATH": [str(prefix / "lib")]} if has_libraries else {})

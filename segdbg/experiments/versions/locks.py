"""The releases that last worked: from a lock file, a list of requirements, an environment or a git revision."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from segdbg.errors import SegdbgError
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.packages import conda_packages_in, distributions_in, marker_values
from segdbg.experiments.versions.requirement_files import Line, lines_in, text_of, with_included
from segdbg.model.environment import normalised

_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml"),
    *("requirements.lock", "requirements.txt", "environment.yml"),
)
_MOST_BYTES = 64 << 20
_REMEDY = (
    "Give a lock file, the output of `pip freeze` or `conda list --export`, an environment's folder or a git revision."
)
_CONDA_URL = re.compile(r".*/(?P<name>[^/]+)-(?P<version>[^-/]+)-[^-/]+\.(conda|tar\.bz2)(#\w+)?")
_CONDA_PIN = re.compile(r"(\S+::)?(?P<name>[\w.-]+)=(?P<version>\d[\w.]*\w|\d)(?P<build>=\S+)?")
_ROW_OF_A_TABLE = re.compile(r"(?P<name>\w[\w.-]*) +(?P<version>\d[\w.+!]*)( |$)")
_REVISIONS_SEARCHED = 10


class Pin(NamedTuple):
    name: str
    version: str
    marker: str | None = None
    is_series: bool = False
    """To conda, `numpy=1.26` means any release that starts so."""


class Good(NamedTuple):
    what: str
    pins: list[Pin]

    def versions(self, python_version: str) -> dict[str, Version]:
        """A lock file may have other releases for other Pythons and machines."""
        found: dict[str, Version] = {}
        for name, version, marker, _ in self.pins:
            with suppress(ValueError, KeyError):
                if not marker or "extra" in marker or Marker(marker).evaluate(marker_values(python_version)):
                    found.setdefault(normalised(name), Version(version))
        return found

    def allows(self, name: str, version: Version) -> bool:
        """By a pin that names only a series."""
        series = (pin.version for pin in self.pins if pin.is_series and normalised(pin.name) == name)
        return any(f"{version}.".startswith(f"{each}.") for each in series)


def read_good(what: str) -> Good:
    try:
        if os.path.isdir(what):  # a branch may have a folder's name
            pins = _of_folder(Path(what)) or _at_revision(what)
        elif os.path.exists(what):
            pins = _pins_in(what, _bytes_of)
        elif (pins := _at_revision(what)) is None:
            raise SegdbgError(f"--good {what} is no file, no folder, and no git revision with a lock file", _REMEDY)
    except OSError as error:
        raise SegdbgError(f"cannot read {error.filename or what}: {error.strerror}", _REMEDY) from None
    if not pins:
        raise SegdbgError(f"--good {what} names no package's exact release", _REMEDY)
    return Good(what, pins)


def earlier_locks() -> Iterator[Good]:
    """The lock file as git has it, the latest first."""
    for file in [*filter(os.path.isfile, _lock_files())][:1]:
        log = _git("log", f"-{_REVISIONS_SEARCHED}", "--format=%h", "--", file) or b""
        for revision in log.decode().split():
            with suppress(OSError):
                yield Good(revision, _pins_in(file, partial(_in_git, revision)))


def _lock_files() -> list[str]:
    """The paths that one may have, from the working folder. The nearest comes first."""
    return [os.path.relpath(folder / name) for folder in (Path.cwd(), *Path.cwd().parents) for name in _LOCK_FILES]


def _at_revision(what: str) -> list[Pin] | None:
    """None if git has no such file. The project may have had another kind of lock file then."""
    if not what or what.startswith("-"):
        return None
    revision, colon, named = what.rpartition(":")
    if colon and _git("cat-file", "-t", what) == b"blob\n":
        top = b"" if named.startswith(("./", "../")) else _git("rev-parse", "--show-cdup") or b""
        return _pins_in(top.decode().strip() + named, partial(_in_git, revision))
    if not (commit := (_git("rev-parse", "--verify", what) or b"").decode().strip()):
        return None
    files = (file for file in _lock_files() if _git("cat-file", "-t", f"{commit}:./{file}"))
    return next(filter(None, (_pins_in(file, partial(_in_git, commit)) for file in files)), None)


def _in_git(revision: str, file: str) -> bytes:
    if (data := _git("cat-file", "blob", f"{revision}:./{file}")) is None:
        raise OSError(0, "git does not have it at that revision", file)
    return data


def _git(*arguments: str) -> bytes | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30).stdout
    return None


def _of_folder(folder: Path) -> list[Pin]:
    """An environment, a checkout with a lock file, or a folder of packages."""
    sites = [*map(str, folder.glob("lib*/python3*/*-packages"))]
    locks = (str(folder / name) for name in _LOCK_FILES if not sites and (folder / name).is_file())
    if pins := next(filter(None, (_pins_in(file, _bytes_of) for file in locks)), None):
        return pins
    packages = [*distributions_in([*sites, str(folder)], "").values(), *conda_packages_in(str(folder))]
    return [Pin(package.name, str(package.version)) for package in packages]


def _bytes_of(path: str) -> bytes:
    with open(path, "rb") as file:
        if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise SegdbgError(f"{path} has more than {_MOST_BYTES >> 20} MiB, so it is no lock file", _REMEDY)
    return data


def _pins_in(file: str, read: Callable[[str], bytes]) -> list[Pin]:
    """By what it holds, since a copy may have any name."""
    text = text_of(read(file))
    with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
        if text.lstrip().startswith(("{", "[")) and not declared.table_in(text):
            return _of_json(json.loads(text))
        if table := declared.table_in(text):
            return [_of_entry(each) for each in table.get("package") or table["packages"] if "version" in each]
    return list(_of_lines(with_included(lines_in(text, file), read)))


def _of_json(whole: Any) -> list[Pin]:
    """Pipfile.lock, or what `pip list` and `conda list` print."""
    if isinstance(whole, list):
        return [Pin(str(each["name"]), str(each["version"])) for each in whole]
    entries = {**whole.get("develop", {}), **whole["default"]}.items()
    return [Pin(name, each["version"].lstrip("="), each.get("markers")) for name, each in entries if "version" in each]


def _of_entry(entry: dict[str, Any]) -> Pin:
    forks = " or ".join(f"({marker})" for marker in entry.get("resolution-markers", ()))
    marker = entry.get("marker") or entry.get("markers") or forks
    return Pin(str(entry["name"]), str(entry["version"]), marker if isinstance(marker, str) else None)


def _of_lines(lines: list[Line]) -> Iterator[Pin]:
    for whole in lines:
        line = re.sub(r"""^- +(["']?)(.*)\1$""", r"\2", whole.text)  # an item in YAML
        if found := _CONDA_PIN.fullmatch(line):
            yield Pin(found["name"], found["version"], is_series=not found["build"])
        elif found := _CONDA_URL.fullmatch(line) or _ROW_OF_A_TABLE.match(line):
            yield Pin(found["name"], found["version"])
        else:
            with suppress(ValueError, RecursionError):
                need = Requirement(line)
                exact = (
                    each.version for each in need.specifier if each.operator in ("==", "===") and "*" not in str(each)
                )
                yield from (Pin(need.name, version, str(need.marker or "")) for version in exact)

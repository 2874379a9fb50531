"""The releases that last worked: from a lock file, a list of requirements, an environment or a git revision."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from segdbg.errors import SegdbgError
from segdbg.experiments.versions import declared
from segdbg.experiments.versions.packages import conda_packages_in, distributions_in, marker_values
from segdbg.model.environment import normalised
from segdbg.storage.decoding import as_utf8

_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml"),
    *("requirements.lock", "requirements.txt", "environment.yml"),
)
_MOST_BYTES = 64 << 20
_REMEDY = (
    "Give a lock file, the output of `pip freeze` or `conda list --export`, an environment's folder or a git revision."
)
_CONDA_URL = re.compile(r".*/(?P<name>[^/]+)-(?P<version>[^-/]+)-[^-/]+\.(conda|tar\.bz2)(#\w+)?")
_CONDA_PIN = re.compile(r"(\S+::)?(?P<name>[\w.-]+)=(?P<version>\d[\w.]*)(=\S+)?")
_ROW_OF_A_TABLE = re.compile(r"(?P<name>\w[\w.-]*) +(?P<version>\d[\w.+!]*)( |$)")
_INCLUDED = re.compile(r"(-r|--requirement)[ =]*(?P<file>\S+)")
_REVISIONS_SEARCHED = 10


class Pin(NamedTuple):
    name: str
    version: str
    marker: str | None = None


class Good(NamedTuple):
    what: str
    pins: list[Pin]

    def versions(self, python_version: str) -> dict[str, Version]:
        """A lock file may have other releases for other Pythons and machines."""
        found: dict[str, Version] = {}
        for name, version, marker in self.pins:
            with suppress(ValueError, KeyError):
                if not marker or "extra" in marker or Marker(marker).evaluate(marker_values(python_version)):
                    found.setdefault(normalised(name), Version(version))
        return found


def read_good(what: str) -> Good:
    path = Path(what)
    try:
        if os.path.isdir(what):
            pins = _of_environment(path)
        elif os.path.exists(what):
            pins = _pins_in(_bytes_of(path), path.parent)
        elif (pins_in_git := _at_revision(what)) is not None:
            pins = pins_in_git
        else:
            raise SegdbgError(f"--good {what} is no file, no folder, and no git revision with a lock file", _REMEDY)
    except OSError as error:
        raise SegdbgError(f"cannot read {error.filename or what}: {error.strerror}", _REMEDY) from None
    if not pins:
        raise SegdbgError(f"--good {what} names no package's exact release", _REMEDY)
    return Good(what, pins)


def earlier_locks() -> Iterator[Good]:
    """The lock file as git has it, the latest first."""
    for file in _lock_files()[:1]:
        log = _git("log", f"-{_REVISIONS_SEARCHED}", "--format=%h", "--", file) or b""
        for revision in log.decode().split():
            yield Good(revision, _pins_in(_git("show", f"{revision}:{file}") or b"", None))


def _lock_files() -> list[str]:
    """As git takes them: from the working folder. The nearest comes first."""
    folders = (Path.cwd(), *Path.cwd().parents)
    return [f"./{os.path.relpath(each / name)}" for each in folders for name in _LOCK_FILES if (each / name).is_file()]


def _at_revision(revision: str) -> list[Pin] | None:
    """`REVISION:FILE` names the file too."""
    named = [revision] if ":" in revision and "{" not in revision else [f"{revision}:{file}" for file in _lock_files()]
    texts = (_git("show", name) for name in named if not revision.startswith("-") and revision)
    return next((_pins_in(text, None) for text in texts if text is not None), None)


def _git(*arguments: str) -> bytes | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30).stdout
    return None


def _of_environment(prefix: Path) -> list[Pin]:
    sites = [*map(str, prefix.glob("lib*/python3*/*-packages")), str(prefix)]
    packages = [*distributions_in(sites, "").values(), *conda_packages_in(str(prefix))]
    return [Pin(package.name, str(package.version)) for package in packages]


def _bytes_of(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise SegdbgError(f"{path} has more than {_MOST_BYTES >> 20} MiB, so it is no lock file", _REMEDY)
    return data


def _pins_in(data: bytes, folder: Path | None) -> list[Pin]:
    """By what it holds, since a copy may have any name. `folder` has the files that it includes."""
    text = as_utf8(data).decode(errors="replace")
    with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
        if text.lstrip().startswith(("{", "[")) and not declared.table_in(text):
            return _of_json(json.loads(text))
        if table := declared.table_in(text):
            return [_of_entry(each) for each in table.get("package") or table["packages"] if "version" in each]
    return list(_of_lines(text, folder))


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


def _of_lines(text: str, folder: Path | None) -> Iterator[Pin]:
    for whole in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.split(r"(?:^|\s)#|\s--hash", whole[:2000])[0].strip().removeprefix("- ").strip("\"'")
        if (included := _INCLUDED.fullmatch(line)) and folder:
            yield from _pins_in(_bytes_of(folder / included["file"]), None)
        elif found := _CONDA_URL.fullmatch(line) or _CONDA_PIN.fullmatch(line) or _ROW_OF_A_TABLE.match(line):
            yield Pin(found["name"], found["version"])
        else:
            with suppress(ValueError, RecursionError):
                need = Requirement(line)
                exact = (
                    each.version for each in need.specifier if each.operator in ("==", "===") and "*" not in str(each)
                )
                yield from (Pin(need.name, version, str(need.marker or "")) for version in exact)

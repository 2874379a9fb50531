"""The indexes that the user has configured, as variables for pip."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from segdbg.errors import SegdbgError
from segdbg.experiments.versions.installed import Installed
from segdbg.model.environment import normalised

NAMES_A_SOURCE = re.compile("PIP_.*(INDEX|LINKS|CONFIG)")
_PATHS = ("PIP_FIND_LINKS", "PIP_CONFIG_FILE", "PIP_INDEX_URL", "PIP_CONSTRAINT")
_FIXED = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_QUIET": "0", "PIP_VERBOSE": "0"}


class NoIndex(SegdbgError):
    """It cannot be reached, or which it is cannot be told."""


class _UvIndex(Struct):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False


class _UvSource(Struct):
    index: str | None = None


class _UvSettings(Struct, rename="kebab"):
    index: list[_UvIndex] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    sources: dict[str, _UvSource | list[_UvSource]] = {}
    pip: "_UvSettings | None" = None


def sources(name: str, installed: Installed) -> list[dict[str, str]]:
    """In their order. As in uv, only the first that has a package counts: a later one's may be a stranger's."""
    variables = installed.tool_variables | _FIXED
    own = {"PIP_CONFIG_FILE": path} if os.path.isfile(path := f"{installed.prefix}/pip.conf") else {}
    local = {each: os.path.abspath(variables[each]) for each in _PATHS if os.path.exists(variables.get(each, ""))}
    for_pip = own | variables | local  # pip runs in another folder
    if not installed.is_managed_by_uv(name):
        return [for_pip]
    rest = {each: value for each, value in for_pip.items() if not NAMES_A_SOURCE.match(each)}
    rest["PIP_CONFIG_FILE"] = os.devnull
    return [rest | {"PIP_INDEX_URL": url} if url else for_pip for url in uv_indexes(name, variables)]


def uv_indexes(name: str, variables: Mapping[str, str]) -> list[str | None]:
    """None stands for the default one, where the user has set none."""

    def given(*names: str) -> list[_UvIndex]:
        words = " ".join(variables.get(each, "") for each in names).split()
        return [_UvIndex(_located(re.sub(r"^[\w.-]+=", "", word), Path.cwd())) for word in words]

    indexes = given("UV_INDEX", "UV_EXTRA_INDEX_URL")
    defaults, chosen = given("UV_DEFAULT_INDEX", "UV_INDEX_URL"), []
    for folder, settings in _uv_settings(variables):
        found = settings.index + [_UvIndex(url) for url in settings.extra_index_url]
        found += [_UvIndex(settings.index_url, default=True)] if settings.index_url else []
        for index in found:
            index.url = _located(index.url, folder)
            (defaults if index.default else indexes).append(index)
        for package, source in settings.sources.items():
            if normalised(package) == name:
                chosen += [each.index for each in (source if isinstance(source, list) else [source]) if each.index]
    pinned: list[str | None] = [index.url for index in indexes + defaults if index.name in chosen]
    return pinned or [*(index.url for index in indexes if not index.explicit), defaults[0].url if defaults else None]


def _uv_settings(variables: Mapping[str, str]) -> Iterator[tuple[Path, _UvSettings]]:
    """Each with its file's folder: the project's, the user's and the system's."""
    nearby = (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml"))
    home = variables.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    places = [nearby, [Path(home, "uv/uv.toml")], [Path("/etc/uv/uv.toml")]]
    if named := variables.get("UV_CONFIG_FILE"):
        places = [[Path(named).absolute()]]
    for files in places:
        for file in files:
            if settings := _read(file):
                yield from ((file.parent, each) for each in (settings.pip, settings) if each)
                break


def _read(file: Path) -> _UvSettings | None:
    try:
        table = msgspec.toml.decode(file.read_bytes())
        table = table.get("tool", {}).get("uv") if file.name == "pyproject.toml" else table
        return msgspec.convert(table, _UvSettings | None)
    except OSError:
        return None
    except (msgspec.DecodeError, ValueError, AttributeError) as error:
        raise NoIndex(f"uv's settings in {file} cannot be read: {error}", "Mend that file.") from None


def _located(url: str, folder: Path) -> str:
    return url if "://" in url else (folder / url).as_uri()

"""Where the user's files ask for a package, and those files with another release asked for."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from packaging.requirements import Requirement

from segdbg.experiments.patches.diffs import unified
from segdbg.experiments.versions.packages import marker_values
from segdbg.model.environment import normalised

REQUIREMENT_FILES = ("*requirements*.txt", "requirements/*.txt", "*constraints*.txt")
_TABLE = re.compile(r"\[+(?P<name>[^\]]+)\]")
_KEY = re.compile(r"(?P<name>[\w\"-]+)\s*(=|:(\s|$))")
_LISTS = ("deps", "dependencies", "dev-dependencies", "install_requires")
_TABLES_OF_LISTS = ("optional-dependencies", "dependency-groups", "extras_require")
_CLAUSE = r"(?:[<>]=?|[~!]=|={1,3})\s*[\w.*+!]+"
_VERSIONS = rf"\s*\(?{_CLAUSE}(?:(?:\s*,\s*)?{_CLAUSE})*\)?"
_SCRIPT_HEADER = re.compile(r"^# /// script\r?\n(?P<table>(?:#(?: .*)?\r?\n)+?)# ///\r?$", re.MULTILINE)
_INDEX_OPTION = re.compile(r"^\s*(?:(-i|-f|--(?:extra-)?index-url|--find-links)[ =]+(\S+)|(--no-index))", re.MULTILINE)


class Declaration(NamedTuple):
    requirement: Requirement
    group: str | None = None
    extra: str | None = None
    """The project's own, which brings it."""


def read(path: Path) -> str:
    """With its line ends as they are. Empty if it is not there, or is not UTF-8."""
    with suppress(OSError, UnicodeDecodeError):
        return path.read_bytes().decode()
    return ""


def table_in(text: str) -> dict[str, Any]:
    with suppress(msgspec.DecodeError):
        return dict(msgspec.toml.decode(text.removeprefix("\N{BOM}")))
    return {}


def script_header(text: str) -> dict[str, Any] | None:
    found = _SCRIPT_HEADER.search(text.removeprefix("\N{BOM}"))
    return found and table_in(re.sub(r"(?m)^# ?", "", found["table"]))


def declarations(pyproject: Mapping[str, Any], name: str, python_version: str) -> Iterator[Declaration]:
    """Those that hold for the job's Python."""
    project = pyproject.get("project", {})
    lists: list[tuple[list[object], str | None, str | None]] = [
        (project.get("dependencies", []), None, None),
        (pyproject.get("tool", {}).get("uv", {}).get("dev-dependencies", []), "dev", None),
        *((texts, group, None) for group, texts in pyproject.get("dependency-groups", {}).items()),
        *((texts, None, extra) for extra, texts in project.get("optional-dependencies", {}).items()),
    ]
    for texts, group, extra in lists:
        for text in texts:
            with suppress(ValueError):
                need = Requirement(str(text))
                holds = not need.marker or need.marker.evaluate(marker_values(python_version))
                if normalised(need.name) == name and holds:
                    yield Declaration(need, group, extra)


def repinned(text: str, file_name: str, name: str, version: object, equals: str = "==") -> str:
    """Each line stays where it is. A requirement with hashes is left alone, since they would no longer fit."""
    spelled = "[-_.]+".join(map(re.escape, name.split("-")))
    is_quoted, is_plain_list = file_name.endswith((".toml", ".py")), file_name.endswith(".txt")
    before = r"""(?:^|[\[,])\s*["']""" if is_quoted else r"^\N{BOM}?\s*(?:- |\w+\s*=\s*|[\w,!{}-]+:\s+)?(?:\S+::)?"
    after = r"""\s*[;"']""" if is_quoted else r"\s*(?:[;#]|$)"
    requirement = re.compile(rf"(?i)({before}{spelled}(?:\[[\w, .-]*\])?)(?:{_VERSIONS})?(?={after})")
    table = key = ""
    lines, header = [], _SCRIPT_HEADER.search(text) if file_name.endswith(".py") else None
    start, end = header.span("table") if header else (0, len(text))
    for line in re.findall(r".*\n|.+", text[start:end]):
        comment, line = (line[:2], line[2:]) if header else ("", line)
        if found := _TABLE.match(line):
            table, key = found["name"], ""
        elif found := _KEY.match(line):
            key = found["name"]
        if is_plain_list or key in _LISTS or table.endswith(_TABLES_OF_LISTS):
            line = line if "--hash" in line else requirement.sub(rf"\g<1>{equals}{version}", line)
        lines.append(comment + line)
    return text[:start] + "".join(lines) + text[end:]


def index_options(text: str) -> list[str]:
    """Those that a requirements file gives pip."""
    return [word for found in _INDEX_OPTION.findall(text) for word in found if word]


def patch_of(files: Mapping[str, str], folder: str) -> str | None:
    """For `patch -p1` in that folder."""
    return (
        "".join(unified(os.path.relpath(path, folder), read(Path(path)), text) for path, text in files.items()) or None
    )

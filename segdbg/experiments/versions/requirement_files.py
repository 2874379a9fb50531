"""Requirements files as pip reads them: in any encoding, and with the files that they include."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from segdbg.experiments.versions.secret_urls import word_for
from segdbg.model.environment import normalised
from segdbg.storage.decoding import as_utf8

_VALUE = r"""[\s=]*(?P<quote>["']?)(?P<value>(?<=["'])[^"'\0]+|[^\s"'\0]+)(?P=quote)"""
_INCLUDE = re.compile(rf"(- +)?(-r|--requirement|(-c|--constraint)(?!.*://)){_VALUE}")
_INDEX_OPTION = re.compile(
    rf"(?<!\S)(?:(?P<name>-i|-f|--(?:extra-)?index-url|--find-links|--trusted-host){_VALUE}|--no-index)"
)
_NAME = re.compile(r"[\w.-]*")
_LONGEST_LINE = 4000


class Line(NamedTuple):
    text: str
    """Without its comment and its hashes."""
    file: str
    number: int


def text_of(data: bytes) -> str:
    return as_utf8(data).decode(errors="replace")


def lines_in(text: str, file: str) -> Iterator[Line]:
    begun = ""
    for number, whole in enumerate(re.split(r"\r?\n|\r", text), 1):
        line = re.split(r"(?:^|\s)(?:#|--hash)", (begun + whole)[:_LONGEST_LINE])[0].strip()
        begun = line[:-1] + " " if line.endswith("\\") else ""
        if line and not begun:
            yield Line(line, file, number)


def with_included(lines: Iterable[Line], read: Callable[[str], bytes]) -> list[Line]:
    found = list(lines)
    seen = {os.path.normpath(line.file) for line in found}
    for line in found:
        if included := _INCLUDE.fullmatch(line.text):
            file = os.path.normpath(os.path.join(os.path.dirname(line.file), included["value"]))
            if file not in seen:
                seen.add(file)
                found += lines_in(text_of(read(file)), file)
    return found


def options_for(names: Iterable[Container[str]], files: Iterable[Path], variables: Mapping[str, str]) -> list[str]:
    """The index options of the files that ask for one of the first `names`. If none does, the next are looked for."""
    wholes = [with_included(lines_in(text_of(_read(str(file))), str(file)), _read) for file in files]
    for wanted in names if wholes else ():
        if asking := [lines for lines in wholes if any(_name_in(line) in wanted for line in lines)]:
            return next(filter(None, (index_options(lines, variables) for lines in asking)), [])
    return []


def index_options(lines: Iterable[Line], variables: Mapping[str, str]) -> list[str]:
    options: list[tuple[str, ...]] = []
    for text, file, number in lines:
        for found in _INDEX_OPTION.finditer(text) if text.startswith("-") else ():
            name = "--index-url" if found["name"] == "-i" else found["name"]
            if not name:
                options.append((found[0],))
            elif os.path.exists(beside := os.path.join(os.path.dirname(file), found["value"])):
                options.append((name, os.path.normpath(beside)))
            else:
                options.append((name, word_for(found["value"], Path(file), number, variables)))
    return [word for option in dict.fromkeys(options) for word in option]  # uv takes no --index-url twice


def _name_in(line: Line) -> str:
    return normalised(_NAME.findall(line.text)[0])


def _read(file: str) -> bytes:
    with suppress(OSError):
        return Path(file).read_bytes()
    return b""

"""What every kind of package database answers with, and how to ask it quickly."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

_KEY_LENGTH = 4
_WEB_ADDRESS = re.compile(r"https?://[!-~]{1,500}")


class Owner(NamedTuple):
    package: str
    version: str | None
    installer: str
    tracker: str | None = None


def web_address(text: str | None) -> str | None:
    return text if text and _WEB_ADDRESS.fullmatch(text) else None


def likeliest_first(packages: Iterable[str], files: Iterable[str]) -> list[str]:
    """Packages named like one of the files come first, so that a search mostly ends after a few file lists."""
    keys = {_key(posixpath.basename(file)) for file in files}
    return sorted(packages, key=lambda name: (_key(name) not in keys, not name.startswith("lib"), name))


def merged_usr_spellings(path: str) -> tuple[str, str]:
    """/lib is often a link to /usr/lib, and a package may list its files under either."""
    return path, path.removeprefix("/usr") if path.startswith("/usr/") else f"/usr{path}"


def _key(name: str) -> str:
    return name.lower().removeprefix("lib").lstrip("_")[:_KEY_LENGTH]

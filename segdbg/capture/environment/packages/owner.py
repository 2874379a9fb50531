"""The package that owns a file, and helpers shared by the searches of package databases."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from segdbg.linux.job_files import JobFiles

_STEM = re.compile(r"(?:lib)?_?([a-z]+)")
_SIMILAR_LETTERS = 4
_WEB_ADDRESS = re.compile(r"https?://[!-~]{1,500}")


class Owner(NamedTuple):
    package: str
    version: str | None
    installer: str
    tracker: str | None = None
    editable: bool = False


def web_address(text: str | None) -> str | None:
    return text if text and _WEB_ADDRESS.fullmatch(text) else None


def likeliest_first(packages: Iterable[str], unclaimed: Collection[str]) -> Iterator[str]:
    """Yields packages, those named like a file first, until the caller has emptied `unclaimed`."""
    left = {name: _stem(name) for name in sorted(packages)}
    for closeness in ("same name", "similar name", "library", "any"):
        stems = {_stem(posixpath.basename(path)) for path in unclaimed}
        starts = tuple(stem[:_SIMILAR_LETTERS] for stem in stems if stem)
        for name, stem in list(left.items()):
            if not unclaimed:
                return
            if (
                closeness == "any"
                or (closeness == "same name" and stem in stems)
                or (closeness == "similar name" and stem.startswith(starts))
                or (closeness == "library" and name.startswith("lib") and "-dev" not in name)
            ):
                del left[name]
                yield name


def merged_usr_spellings(files: JobFiles, paths: list[str]) -> dict[str, str]:
    """The paths by each of their spellings: /lib is often a link to /usr/lib, and a package may list either."""
    others = {path: path.removeprefix("/usr") if path.startswith("/usr/") else f"/usr{path}" for path in paths}
    return {each: path for path in paths for each in (path, others[path]) if files.resolve(each) == path}


def _stem(name: str) -> str:
    """`stdc` for both libstdc++6 and libstdc++.so.6. The standard library's modules come with `python`."""
    found = _STEM.match(name.lower())
    return "python" if ".cpython-" in name else found[1] if found else ""

"""Short names for files, libraries and packages."""

import re

from segdbg.frames import origins
from segdbg.frames.libraries import file_name
from segdbg.model.report import Report
from segdbg.render.lines import ELLIPSIS, clean, columns, cut_middle, cut_start

_ABI_TAG = re.compile(r"\.(?:cpython-|pypy|abi3)[\w-]*\.so$")
_NOTEBOOK_CELL = re.compile(r"/ipykernel_\d+/(\d+)\.py$")  # no such file exists: the number is a hash of the cell


def shown_name(path: str) -> str:
    """The file's name, safe to print. A library that was deleted keeps its `(deleted)`."""
    return clean(file_name(path) or path)


def python_file(file: str, report: Report) -> str:
    """The path from the package's name on, or relative to the job's folder."""
    folder = (report.process.cwd or "").rstrip("/")
    if cell := _NOTEBOOK_CELL.search(file):
        return f"<cell {cell[1]}>"
    if inside := origins.package_path(file):
        return clean(inside)
    return clean(file.removeprefix(folder + "/") if folder else file).removeprefix("./")


def file_and_line(file: str, line: int | None, width: int | None = None) -> str:
    """`file:line`, with outer folders dropped if it does not fit."""
    place = file if line is None else f"{file}:{line}"
    if width is None or columns(place) <= width:
        return place
    _, slash, rest = cut_start(place, width).partition("/")
    return f"{ELLIPSIS}/{rest}" if slash else cut_start(place.rpartition("/")[2], width)


def module_and_offset(module: str, offset: str | None, width: int) -> str:
    name, suffix = shown_name(module), f"+{offset}" if offset else ""
    if columns(name + suffix) > width:
        name = _ABI_TAG.sub(f"{ELLIPSIS}so", name)
    return cut_middle(name, max(width - len(suffix), 8)) + suffix


def module_name(module: str, width: int = 40) -> str:
    return module_and_offset(module, None, width)


def package_and_version(package: str | None, version: str | None) -> str:
    return clean(" ".join(part for part in (package, version) if part)) if package else ""

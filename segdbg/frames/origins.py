"""Whose code a Python file is: the user's, the standard library's or a package's."""

import re
import sys
from enum import Enum, auto
from functools import lru_cache
from pathlib import PurePosixPath

from segdbg.model.facts import Frame

_INSTALLED = re.compile(r".*(?:^|/)(?:(?:site|dist)-packages|[^/]+\.egg)/(?P<rest>.+)")
_STDLIB = re.compile(
    r".*(?:^|/)(?:lib(?:64)?/python(?:\d\.\d+t?|\d+t?\.zip)|(?i:c?python)[\d.-]*/Lib)/(?P<rest>.+)",
)
# On Windows the folder's name does not tell that it is Python's, so the module's name must.
_WINDOWS_LIB = re.compile(r".*(?:^|/)[Ll]ib/(?P<rest>(?P<top>\w+)(?:\.py$|/.+))")
# Code compiled from a string is named in angle brackets. A person typed these; other such code is generated.
_TYPED_IN = ("<string>", "<stdin>", "<console>", "<input>", "<python-input", "<ipython-input", "<cell", "<doctest")


class Origin(Enum):
    USER = auto()
    STDLIB = auto()
    PACKAGE = auto()


@lru_cache(maxsize=4096)
def python_origin(file: str | None) -> Origin:
    """Code with no file is not claimed as the user's."""
    if not file:
        return Origin.PACKAGE
    if file.startswith("<frozen "):
        return Origin.STDLIB
    if file.startswith("<"):
        return Origin.USER if file.startswith(_TYPED_IN) else Origin.PACKAGE
    path = file.replace("\\", "/")
    if _INSTALLED.match(path):
        return Origin.PACKAGE
    return Origin.STDLIB if _in_stdlib(file) else Origin.USER


def package_path(file: str | None) -> str | None:
    """The part after site-packages or the standard library's folder; None for any other file."""
    path = (file or "").replace("\\", "/")
    found = _INSTALLED.match(path) or _in_stdlib(file or "")
    return found["rest"] if found else None


def _in_stdlib(file: str) -> re.Match[str] | None:
    path = file.replace("\\", "/")
    if found := _STDLIB.match(path):
        return found
    found = _WINDOWS_LIB.match(path) if path != file else None
    return found if found and found["top"] in sys.stdlib_module_names else None


def is_importlib(frame: Frame) -> bool:
    """Whether it is in the Python code that carries out `import`."""
    return frame.kind == "python" and bool(re.search(r"importlib[./]_bootstrap", frame.file or ""))


def users_frame(frames: list[Frame]) -> Frame:
    """The innermost frame in the user's own code, else the innermost."""
    own = [frame for frame in frames if python_origin(frame.file) is Origin.USER and not _is_launcher(frame, frames)]
    # dataclasses and the like compile their code from a string, so a real file comes first.
    in_files = [frame for frame in own if frame.file != "<string>"]
    typed = own if frames[-1] in own else []
    return (in_files or typed or frames)[0]


def _is_launcher(frame: Frame, frames: list[Frame]) -> bool:
    """Whether it is an installed package's script (`venv/bin/pytest`) or multiprocessing's `python -c`."""
    if frame is not frames[-1] or len(frames) < 2:
        return False
    if frame.file == "<string>":
        return (package_path(frames[-2].file) or "").startswith("multiprocessing/")
    folder = PurePosixPath(frame.file or "").parent
    return folder.name == "bin" and (frames[-2].file or "").startswith(str(folder.parent / "lib"))

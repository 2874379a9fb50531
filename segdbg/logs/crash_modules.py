"""The libraries that a crash's frames name, and the package that each one's path tells."""

import posixpath
import re

from msgspec.structs import replace

from segdbg.frames.libraries import base_name
from segdbg.model.facts import Frame, Module, Thread

_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/(?P<top>[^/]+)/(?:(?P<second>[^/]+)/)?")
_EGG = re.compile(r"(?P<name>\w+)-(?P<version>\d[^-]*)-py\d.*\.egg")
_PYTHON_VERSION = re.compile(r"(?:/lib(?:64)?/python|libpython|Python\.framework/Versions/)([23]\.\d{1,2})(?!\d)")
_NAMESPACES = ("nvidia", "google")
# Only where one distribution alone installs the folder: cv2 has four.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "grpc": "grpcio",
    "google-_upb": "protobuf",
    "google-protobuf": "protobuf",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "scikit_learn": "scikit-learn",
    "yaml": "PyYAML",
    "zmq": "pyzmq",
}


def with_full_paths(threads: list[Thread], listed: list[Module]) -> list[Thread]:
    """Some formats give a frame only its library's name, and list the paths apart."""
    paths: dict[str, set[str]] = {}
    for module in listed:
        paths.setdefault(base_name(module.path), set()).add(module.path)

    def completed(frame: Frame) -> Frame:
        choices = paths.get(frame.module or "", set())
        return replace(frame, module=min(choices)) if len(choices) == 1 else frame

    return [replace(thread, frames=list(map(completed, thread.frames))) for thread in threads]


def modules_of(frames: list[Frame], listed: list[Module]) -> list[Module]:
    known = {base_name(module.path): module for module in listed}
    paths = dict.fromkeys(frame.module for frame in frames if frame.module)
    modules = []
    for path in paths:
        module = replace(known.get(base_name(path), Module(path=path)), path=path)
        package, version = _package(path)
        modules.append(replace(module, package=module.package or package, version=module.version or version))
    return modules


def python_version(threads: list[Thread]) -> str | None:
    """Major and minor, if all the paths that tell agree."""
    paths = {frame.module or frame.file or "" for thread in threads for frame in thread.frames}
    versions = {found[1] for path in paths if (found := _PYTHON_VERSION.search(path))}
    return versions.pop() if len(versions) == 1 else None


def _package(path: str) -> tuple[str | None, str | None]:
    found = _INSTALLED.search(posixpath.normpath(path.replace("\\", "/")))
    if not found:
        return None, None
    if egg := _EGG.fullmatch(found["top"]):
        return egg["name"], egg["version"]
    name = found["top"].removesuffix(".libs")
    if name in _NAMESPACES and found["second"]:
        name = f"{name}-{found['second']}"
    return _DISTRIBUTIONS.get(name, name), None

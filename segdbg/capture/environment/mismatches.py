"""Extensions on the crashed stack that were made for other versions than those that they run with."""

import re
from collections.abc import Iterator

from segdbg.capture.environment.packages.distributions import Distribution
from segdbg.capture.environment.packages.installation import Installation
from segdbg.capture.target import Target
from segdbg.frames.libraries import base_name, is_python_library, may_be_extension
from segdbg.frames.plumbing import is_plumbing
from segdbg.frames.stacks import native_frames
from segdbg.model.environment import normalised
from segdbg.model.facts import Facts, Mismatch, Module
from segdbg.native.elf import imports
from segdbg.native.elf.elf_file import Elf

_PYTHON = "Python"
_MOST_MODULES = 8
_HAS_BOUND = re.compile(r"[^;]*[<>=]")
_VERSION_IN_FILE_NAME = re.compile(r"\.cpython-3(\d+)|^libpython3\.(\d+)")
_WHEEL_TAG = re.compile(r"^Tag: *cp3(\d+)\S*?-(abi3|cp3\w+)-", re.MULTILINE)
# numpy's headers and pybind11 import its C API by these names. Since numpy 2 they also try `numpy._core`.
_OLD_NUMPY_IMPORTS = (b"numpy.core._multiarray_umath\0", b"numpy.core.multiarray\0")


def mismatches(facts: Facts, target: Target, installation: Installation) -> list[Mismatch]:
    frames = [frame for frame in native_frames(facts.crashed_thread)[:100] if not is_plumbing(frame, facts)]
    modules = filter(None, map(facts.module_at, list(dict.fromkeys(frame.module for frame in frames))[:_MOST_MODULES]))
    files = {image.path: image for image in target.libraries.images}
    loaded = {normalised(each.package): each for each in facts.modules if each.package and each.version}
    python, found, seen = facts.process.python_version, [], set()
    for module in modules:
        if module.path in files and (file := target.libraries.file(files[module.path])):
            found += [*_from_file(module, file, python), *_for_old_numpy(module, file, loaded.get("numpy"))]
        if module.version and module.package not in seen and (owner := installation.distribution_of(module.path)):
            seen.add(module.package)
            found += _from_metadata(module, owner, python, loaded)
    return found


def _from_file(module: Module, file: Elf, python: str | None) -> Iterator[Mismatch]:
    """Its name, or the libpython that it was linked with, tells which Python it is for."""
    names = [base_name(module.path), *filter(is_python_library, imports.needed(file))]
    minors = [int(found[1] or found[2]) for name in names if (found := _VERSION_IN_FILE_NAME.search(name))]
    if python and (other := next((minor for minor in minors if minor != _minor(python)), None)):
        yield Mismatch(module=module.path, needs=_PYTHON, wanted=f"==3.{other}.*", installed=python, source="file")


def _for_old_numpy(module: Module, file: Elf, numpy: Module | None) -> Iterator[Mismatch]:
    if not (numpy and numpy.version) or numpy.version.startswith("1.") or module.package == numpy.package:
        return
    texts = file.contents(file.section(".rodata")) if may_be_extension(module.path) else b""
    if b"_ARRAY_API\0" in texts and b"numpy._core" not in texts and any(name in texts for name in _OLD_NUMPY_IMPORTS):
        yield Mismatch(module=module.path, needs="numpy", wanted="<2", installed=numpy.version, source="file")


def _from_metadata(
    module: Module, owner: Distribution, python: str | None, loaded: dict[str, Module]
) -> Iterator[Mismatch]:
    """Only requirements on other packages with native code count: the rest cannot be at odds over an ABI."""
    if python is None:
        return
    tags = [(int(minor), abi == "abi3") for minor, abi in _WHEEL_TAG.findall(owner.text("WHEEL"))]
    if tags and not any(minor <= _minor(python) if is_stable else minor == _minor(python) for minor, is_stable in tags):
        wanted = f">=3.{min(tags)[0]}" if min(tags)[1] else f"==3.{min(tags)[0]}.*"
        yield Mismatch(module=module.path, needs=_PYTHON, wanted=wanted, installed=python, source="metadata")
    requirements = [text for name, text in owner.requirements() if name in loaded and _HAS_BOUND.match(text)]
    if (_minor(python), False) not in tags:  # whatever it asks for, a wheel built for this Python has its ABI
        requirements += [f"{_PYTHON}{bound}" for bound in owner.values("Requires-Python") if "<" in bound]
    for text in requirements:
        from packaging.requirements import Requirement  # slow to import, and seldom needed

        try:
            requirement = Requirement(text)
            other = loaded.get(normalised(requirement.name))
            name, installed = (other.package, other.version) if other else (_PYTHON, python)
            markers = {"python_version": f"3.{_minor(python)}", "python_full_version": python}
            applies = requirement.marker is None or requirement.marker.evaluate(markers)
            if applies and name and installed and not requirement.specifier.contains(installed, prereleases=True):
                wanted = str(requirement.specifier)
                yield Mismatch(module=module.path, needs=name, wanted=wanted, installed=installed, source="metadata")
        except ValueError:  # a requirement or a version from before the standards
            continue


def _minor(python: str) -> int:
    return int(re.findall(r"\d+", python)[1])

"""A CUDA or ROCm version, and the names that spell one out. Nothing here reads a file."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from segdbg.frames.libraries import TOOL_LIBRARIES

CUDA = "CUDA"
ROCM = "ROCm"

_WRITTEN = re.compile(r"(CUDA|ROCm) (\d{1,4}(?:\.\d{1,6})*)")
_CUDA_TAG = re.compile(r"(?<![a-z])cu(?:da)?(1\d|[89])\.?(\d)?(?!\d)")  # cu118, cu12, cuda12.1
_ROCM_TAG = re.compile(r"(?<![a-z])rocm(\d\.\d{1,2}(?:\.\d(?!\d))?)")
_FOLDER = re.compile(r"/(cuda|rocm)(?:-|/|/core-)(\d{1,2}(?:\.\d{1,2}){1,2})(?=/|$)", re.IGNORECASE)
_RUNTIME = re.compile(r"lib(cudart|amdhip64)(?:-[0-9a-f]+)?\.so(?:\.(\d{1,2}(?:\.\d{1,9})*))?")


class Toolkit(NamedTuple):
    vendor: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.vendor} {'.'.join(map(str, self.version))}"

    @classmethod
    def parse(cls, text: str | None) -> "Toolkit | None":
        found = _WRITTEN.match(text or "")
        return cls(found[1], tuple(map(int, found[2].split(".")))) if found else None

    def differs(self, other: "Toolkit", parts: int) -> bool:
        """Whether the vendor differs, or any of the version's first `parts` that both know."""
        pairs = zip(self.version[:parts], other.version, strict=False)
        return self.vendor != other.vendor or any(mine != theirs for mine, theirs in pairs)


def numbered(vendor: str, version: str | None, parts: int = 3) -> Toolkit | None:
    """CUDA's third number is a component's build, so it is always dropped."""
    found = Toolkit.parse(f"{vendor} {version}")
    return found and Toolkit(vendor, found.version[: min(parts, 2) if vendor == CUDA else parts])


def from_tag(text: str) -> Toolkit | None:
    """From a wheel's local version or a build folder's name."""
    if cuda := _CUDA_TAG.search(text):
        return numbered(CUDA, ".".join(filter(None, cuda.groups())))
    rocm = _ROCM_TAG.search(text)
    return numbered(ROCM, rocm[1]) if rocm else None


def from_wheel(version: str | None) -> Toolkit | None:
    return from_tag((version or "").partition("+")[2])


def from_folder(path: str) -> Toolkit | None:
    found = _FOLDER.search(path)
    return numbered(CUDA if found[1].lower() == "cuda" else ROCM, found[2]) if found else None


def runtime_vendor(path: str) -> str | None:
    found = _RUNTIME.match(posixpath.basename(path))
    return found and (CUDA if found[1] == "cudart" else ROCM)


def from_runtime_name(path: str) -> Toolkit | None:
    found = _RUNTIME.match(posixpath.basename(path))
    if found is None or found[2] is None:
        return None
    numbers = tuple(map(int, found[2].split(".")))
    if found[1] == "cudart":
        # Every 11.x has the soname libcudart.so.11.0.
        return Toolkit(CUDA, (11,) if numbers == (11, 0) else numbers[:2])
    if len(numbers) == 3 and divmod(numbers[2] // 100, 100) == numbers[:2]:  # 6.2.60204 is 6.2.4
        return Toolkit(ROCM, (*numbers[:2], numbers[2] % 100))
    return Toolkit(ROCM, numbers[:2])


def most_exact(clues: Iterable[Toolkit | None]) -> Toolkit | None:
    """The first clue, made more exact by any later one that agrees with it."""
    best = None
    for clue in filter(None, clues):
        if best is None or (len(clue.version) > len(best.version) and not clue.differs(best, len(best.version))):
            best = clue
    return best


def tool_variable(path: str, variables: Mapping[str, str]) -> str | None:
    """The variable that loads the library at `path` into the job, perhaps through a link with a shorter version."""
    stem = posixpath.basename(path).partition(".so")[0]
    for name in TOOL_LIBRARIES:
        listed = re.split(r"[:; ]", variables.get(name, ""))
        if any(entry and posixpath.basename(entry).partition(".so")[0] == stem for entry in listed):
            return name
    return None


def extension_build_folder(path: str, variables: Mapping[str, str]) -> str | None:
    """The folder in which torch compiled this library on the job's machine, and which it makes again if deleted."""
    folder, name = posixpath.split(path)
    if "/torch_extensions/" in folder:
        return folder
    chosen = variables.get("TORCH_EXTENSIONS_DIR", "").rstrip("/")
    in_own_folder = re.sub(r"(_v\d+)?\.so$", "", name) == posixpath.basename(folder)
    return folder if chosen and folder.startswith(chosen + "/") and in_own_folder else None

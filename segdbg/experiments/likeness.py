"""Whether two crashes are the same one."""

import re

from segdbg.frames.libraries import C_RUNTIME, belongs_to, is_python_library, library_name
from segdbg.frames.stacks import native_frames
from segdbg.model.causes import POSSIBLE, Cause, Trait
from segdbg.model.report import PythonLocation, Report

_FAULTS = {cause.id for cause in Cause if Trait.FAULT in cause.traits}
_NEAR_NULL = 1 << 16
_FRAMES_COMPARED = 4


def is_alike(first: Report, other: Report) -> bool:
    """Loose enough for another build of the library, or for a race that crashes in another function each time."""
    ours, theirs = first.python_location, other.python_location
    if ours and theirs and _place(ours) == _place(theirs):
        return True
    if _faulting_library(first) == _faulting_library(other):
        return bool(_faulting_library(first)) or not (ours and theirs)
    return False


def reason(report: Report) -> dict[str, object]:
    """All that tells one crash from another in the same installation. Addresses that vary between runs are left out."""
    signal, address, error = report.signal, report.fault_address, report.memory_error
    frames = [frame for frame in native_frames(report.crashed_thread) if not is_python_library(frame.module)]
    culprit = report.culprit
    return {
        "signal": signal and signal.name,
        "access": signal and signal.access,
        "fault": [each.id for each in report.findings if each.id in _FAULTS and each.level is not POSSIBLE],
        "address": address if address is not None and address < _NEAR_NULL else None,
        "library": culprit and culprit.module,
        "function": culprit and (culprit.function or culprit.offset),
        "stack": [(frame.module, frame.offset) for frame in frames[:_FRAMES_COMPARED]],
        "message": re.sub(r"0x[0-9a-f]+|\d+|\S*\.py\b", "", report.message or ""),
        "misuse": error and error.kind,
    }


def is_in_own_library(report: Report) -> bool:
    """Whether the faulting instruction is neither libc's nor Python's, which many different crashes share."""
    library = _faulting_library(report)
    return bool(library) and not is_python_library(native_frames(report.crashed_thread)[0].module)


def suggests_misuse(report: Report) -> bool:
    return has_finding(report, Cause.HEAP_CORRUPTION, Cause.WILD_ADDRESS, Cause.DURING_GC, Cause.BAD_JUMP)


def has_finding(report: Report, *causes: Cause) -> bool:
    return any(finding.id == cause.id for finding in report.findings for cause in causes)


def _place(location: PythonLocation) -> tuple[str | None, str | None]:
    """Another release of a package is in another folder."""
    file = location.file or ""
    return "/".join(file.split("/")[-2 if file.endswith("/__init__.py") else -1 :]), location.function


def _faulting_library(report: Report) -> str | None:
    """None for libc, where every abort ends."""
    module = next((frame.module for frame in native_frames(report.crashed_thread)), None)
    return None if not module or belongs_to(module, C_RUNTIME) else library_name(module)

"""Whether two crashes are the same one."""

import os
import re

from segdbg.frames.libraries import C_RUNTIME, belongs_to, is_python_library, library_name
from segdbg.frames.origins import package_path
from segdbg.frames.stacks import native_frames
from segdbg.model.causes import POSSIBLE, Cause, Trait
from segdbg.model.report import PythonLocation, Report

_FAULTS = {cause.id for cause in Cause if Trait.FAULT in cause.traits}
_NEAR_NULL = 1 << 16
_FRAMES_COMPARED = 4


def is_alike(first: Report, other: Report) -> bool:
    """Loose enough for another build of the library. Looser where chance decides the place, as in a race."""
    if (first.kind == "hang") != (other.kind == "hang"):
        return False
    if has_lost_reference(first) and has_lost_reference(other):  # where that shows is chance
        return True
    ours, theirs = first.python_location, other.python_location
    is_same_function = bool(ours and theirs and _function(ours) == _function(theirs))
    # A patch moves the lines, and another release of a package has others.
    is_same_line = line_of(first) == line_of(other) or (bool(_source(first)) and _source(first) == _source(other))
    if is_same_function and (is_same_line or _is_installed(first)):
        return True
    if first.kind == "hang":
        return is_same_function or not (ours and theirs)
    library = _faulting_library(first)
    # What threads have damaged may be noticed only at the exit.
    may_be_a_race = involves_threads(first) or (is_at_exit(first) and involves_threads(other))
    if not (ours and theirs) or suggests_misuse(first) or may_be_a_race:
        return is_same_function or (library == _faulting_library(other) and (bool(library) or not (ours and theirs)))
    functions = {_faulting_function(first), _faulting_function(other)} - {None}
    is_same_fault = library == _faulting_library(other) and _signal(first) == _signal(other) and len(functions) <= 1
    return is_same_fault and (is_in_own_library(first) or bool(library and functions))


def involves_threads(report: Report) -> bool:
    thread = report.crashed_thread
    is_in_main_thread = thread is None or thread.tid == report.process.pid
    return not is_in_main_thread or has_finding(report, Cause.CONCURRENT_ENTRY)


def is_at_exit(report: Report) -> bool:
    return has_finding(report, Cause.DURING_SHUTDOWN) or bool(report.interpreter and report.interpreter.finalizing)


def line_of(report: Report) -> int | None:
    return report.python_location.line if report.python_location else None


def reason(report: Report) -> dict[str, object]:
    """All that tells one crash from another in the same installation. Addresses that vary between runs are left out."""
    signal, address, error = report.signal, report.fault_address, report.caught_misuse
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
    causes = Cause.HEAP_CORRUPTION, Cause.WILD_ADDRESS, Cause.DURING_GC, Cause.BAD_JUMP, Cause.REFERENCE_COUNT
    return has_finding(report, *causes)


def may_have_used_dead_object(report: Report) -> bool:
    """A stale pointer to an object can end in almost any fault, but only in code that works with objects."""
    thread = report.crashed_thread
    is_in_interpreter = bool(report.culprit and is_python_library(report.culprit.module))
    has_bad_pointer = has_finding(report, Cause.NULL_DEREFERENCE, Cause.FATAL_PYTHON_ERROR, Cause.WRITE_TO_READ_ONLY)
    return bool(thread and thread.gil == "held") and (is_in_interpreter or has_bad_pointer)


def has_lost_reference(report: Report) -> bool:
    return any(each.id == Cause.REFERENCE_COUNT.id and each.level is not POSSIBLE for each in report.findings)


def has_finding(report: Report, *causes: Cause) -> bool:
    return any(finding.id == cause.id for finding in report.findings for cause in causes)


def _function(location: PythonLocation) -> tuple[str | None, str | None]:
    """Another release of a package is in another folder."""
    return package_path(location.file) or os.path.abspath(location.file or ""), location.function


def _source(report: Report) -> str:
    return (report.python_location.source or "").strip() if report.python_location else ""


def _is_installed(report: Report) -> bool:
    return bool(report.python_location and package_path(report.python_location.file))


def _signal(report: Report) -> str | None:
    return report.signal.name if report.signal else None


def _faulting_function(report: Report) -> str | None:
    return next((frame.function for frame in native_frames(report.crashed_thread)), None)


def _faulting_library(report: Report) -> str | None:
    """None for libc, where every abort ends."""
    module = next((frame.module for frame in native_frames(report.crashed_thread)), None)
    return None if not module or belongs_to(module, C_RUNTIME) else library_name(module)

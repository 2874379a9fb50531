"""Tries other Pythons, where the interpreter or its standard library may be at fault."""

import re

from packaging.version import Version

from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.installs import Result, try_installed
from segdbg.experiments.likeness import has_finding
from segdbg.experiments.tools import Unavailable
from segdbg.experiments.versions import interpreters
from segdbg.experiments.versions.interpreters import Python
from segdbg.experiments.versions.other_python import NotFetched, OtherPython
from segdbg.frames.libraries import C_RUNTIME, FOREIGN_CALLERS, OWN_PRELOADS, belongs_to, is_python_library
from segdbg.frames.stacks import crashed_call
from segdbg.model.causes import Cause

_ASKED_FOR = re.compile(r"os_(abort|kill)\w*|signal_(raise_signal|pthread_kill)\w*|faulthandler_(sig|read_null)\w*")


def may_be_pythons_fault(case: Case) -> bool:
    """Not if the crashing call has a package's native code in it, or a pointer that the job gave to ctypes."""
    crash = case.crash
    if not case.installed.version or has_finding(crash, Cause.SENT_BY_PROCESS, Cause.OUT_OF_MEMORY):
        return False
    if (error := case.reports[0].memory_error) and error.dropped:
        return not (error.was_caught or error.held_by)  # from 3.12 a constant such as None cannot run out
    if "t" in case.installed.abi_flags:
        return True
    if crash.kind == "hang":
        return False
    frames = crashed_call(crash)
    if any(belongs_to(each.module, FOREIGN_CALLERS) or _ASKED_FOR.fullmatch(each.function or "") for each in frames):
        return False
    # The standard library calls others, such as SQLite, so the outermost one tells whose call it is.
    modules = (frame.module for frame in reversed(frames) if not belongs_to(frame.module, C_RUNTIME, OWN_PRELOADS))
    called = next((module for module in modules if module and not is_python_library(module)), None)
    return called is None or "/lib-dynload/" in called


def try_pythons(case: Case) -> bool:
    """Returns whether one of them cures."""
    case.judge.stop_if_enough()
    case.lab.display.begin("looking for other Pythons")
    present = Python(Version(case.installed.version), "t" in case.installed.abi_flags, "machine")
    other = OtherPython(case.installer, present)
    found = [python for python in interpreters.pythons(case.installer) if other.suits(python)]
    if not any(rounds := list(interpreters.rounds(present, found))):
        case.notes.append(
            "No other Python was tried: none that is near is on this machine, or to be had by uv or conda."
        )
    out_of_reach: set[str] = set()
    for candidates in rounds:
        tried = set(out_of_reach)
        for python in (each for each in candidates if each.source not in tried):
            case.judge.stop_if_enough()
            tried.add(python.source)
            try:
                change = other.change_to(python)
            except NotFetched as why:
                out_of_reach.add(python.source)
                case.notes.append(f"No Python of uv's was tried: {why}.")
            except Unavailable as why:
                case.notes.append(f"Python {python} was not tried: {why}.")
            else:
                if try_installed(case, change)[0] is Result.CURES:
                    return True
                break
    return False

"""A later release that raises an exception where the installed one crashes has named what is wrong with the input."""

import os
import re

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.case import Case
from segdbg.experiments.decisions import Ending
from segdbg.experiments.likeness import has_finding
from segdbg.experiments.trial import Run
from segdbg.model.causes import LIKELY, Cause
from segdbg.model.report import INVALID_INPUT, Finding, PythonLocation

_EXCEPTION = re.compile(r"(?:E\s+)?(?:[\w.]+\.)?(?P<kind>[A-Z]\w*): (?P<message>.+)")
_NOT_ABOUT_INPUT = re.compile(
    r"(Import|ModuleNotFound|Attribute|Name|UnboundLocal|NotImplemented|Syntax|System|Memory|Recursion)Error"
    r"|(OS|Permission|FileNotFound|Timeout|Connection\w*)Error|\w*Warning"
)
_ABOUT_THE_RELEASE = re.compile(
    r"unexpected keyword|invalid keyword|positional argument|takes (no|exactly|at (most|least))|not callable"
    r"|deprecated|removed|renamed|no longer|incompatib|requires? \S+ ?(>|version)|not installed",
    re.IGNORECASE,
)


def refusal_by(case: Case, change: Change, first: Run) -> Finding | None:
    """Not if the exception may be about the release: a call that it no longer takes, or something that it lacks."""
    place = case.crash.python_location
    if not (first.status and place and place.file) or first.has_crashed or has_finding(case.crash, Cause.DURING_IMPORT):
        return None
    if case.lab.unchanged[Ending.FAILED]:
        return None  # the unchanged job raises exceptions too, as a race may
    said = [found for line in first.output if (found := _EXCEPTION.fullmatch(line.rstrip()))]
    if raised := case.judge.reach.raised(change):
        found = next((each for each in reversed(said) if each["kind"] == raised[0]), None)
        kind, message = raised[0], found["message"] if found else ""
    elif said and _is_in_last_traceback(place, first):  # no probe reaches a job under tox or -I
        kind, message = said[-1].groups()
    else:
        return None
    if kind == "SystemExit" or _NOT_ABOUT_INPUT.fullmatch(kind) or _ABOUT_THE_RELEASE.search(message):
        return None
    line, release = f"{os.path.basename(place.file)}:{place.line}", f"{change.name} {change.value}"
    return Finding(
        id=INVALID_INPUT,
        confidence=str(LIKELY),
        summary=f"{release} refuses this input: {kind}" + (f": {message[:200]}" if message else ""),
        evidence=[f"it raises that at {line}, where the installed release crashes"],
        advice=f"Correct what is passed at {line}. With {release} you get that exception in the place of the crash.",
    )


def _is_in_last_traceback(place: PythonLocation, run: Run) -> bool:
    """Python's or pytest's."""
    name = re.escape(os.path.basename(place.file or ""))
    last = "\n".join(run.output).rpartition("Traceback (most recent call last)")[2]
    return bool(re.search(rf'\b{name}(", line {place.line},|:{place.line}: )', last))

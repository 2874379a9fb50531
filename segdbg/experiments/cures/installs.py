"""Judges a change that installs something, once the job has been seen to load it."""

from enum import Enum, auto

from segdbg.experiments.changes import Change
from segdbg.experiments.cures.case import Case
from segdbg.experiments.cures.judging import series_of
from segdbg.experiments.decisions import Ending
from segdbg.experiments.trial import Run
from segdbg.experiments.versions.installer import NOT_LOADED, discard, was_loaded


class Result(Enum):
    CURES = auto()
    NO_CURE = auto()
    NOT_TRIED = auto()


def try_installed(case: Case, change: Change) -> tuple[Result, Run]:
    """With its first run."""
    case.lab.display.begin(change.words)
    first = series_of(change, case.lab)
    ending = first()
    if ending in (Ending.WELL, Ending.CRASHED) and not was_loaded(first.last):
        case.notes.append(f"{change.words} was not tried: {NOT_LOADED}.")
        discard(change)
        return Result.NOT_TRIED, first.last
    if ending is Ending.CRASHED:
        case.judge.note(change, "no-help").tally.update(first)
        discard(change)
        return Result.NO_CURE, first.last
    return Result.CURES if case.judge.try_in_turn([change]) else Result.NO_CURE, first.last

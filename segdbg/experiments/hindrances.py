"""Words for what may have kept a job from running as it does for the user, and for what to do about it."""

import os
from collections.abc import Iterable

from segdbg.experiments.decisions import Ending
from segdbg.experiments.lab import Lab
from segdbg.experiments.running import unread_pipes
from segdbg.isolation import space
from segdbg.isolation.means import Kind
from segdbg.isolation.refusals import SOME_SERVER, Need, Refusal
from segdbg.render.lines import counted, first_few

_MOST_NAMED = 3
_IN_PLACE = "If the job is safe to repeat on your real files, add --in-place."
_IF_HUNG = (
    "It may have been at work or asleep. If it had hung, give --timeout the seconds that a good run takes at most."
)
_REMEDIES = {
    Need.SERVER: "If it may use real servers in every run, add --network.",
    Need.SPACE: f"A run may write {space.MOST_BYTES >> 30} GiB, or a quarter of the memory or of TMPDIR's disk that is "
    f"free. Free some, or point TMPDIR elsewhere. {_IN_PLACE}",
    Need.FILE: _IN_PLACE,
    Need.OTHER: _IN_PLACE,
}


def in_words(refusals: Iterable[Refusal]) -> str:
    words = list(dict.fromkeys(each.words for each in refusals))
    words = [each for each in words if each != SOME_SERVER.words] or words
    return first_few(words, _MOST_NAMED)


def refused(lab: Lab) -> str | None:
    """What the job was refused, and the option that allows it."""
    if not lab.refusals:
        return None
    if lab.runner.means.kind is Kind.NONE:
        return "The job ran out of disk space. Free some, and try again."
    needs = {each.need for each in lab.refusals}
    remedies = dict.fromkeys(remedy for need, remedy in _REMEDIES.items() if need in needs)
    if Need.SPACE in needs:
        remedies.pop(_IN_PLACE, None)
    return f"The job was refused {in_words(lab.refusals)}. {' '.join(remedies)}"


def doubts(lab: Lab) -> list[str]:
    """About the crash, and about failures, where a refusal may have gone unseen."""
    means, check = lab.runner.means, "Check that `segdbg run` shows the same crash."
    if lab.crashes_only_in_a_copy:
        return [f"The job crashed in a copy of its folder, and not in a layer. {check}"]
    if lab.crash and means.kind is Kind.COPY and not means.has_gate:
        return [f"This kernel does not tell segdbg when a write outside the working folder is refused. {check}"]
    return []


def why_no_crash(lab: Lab) -> str:
    runs, unchanged = lab.unchanged.total(), lab.unchanged
    if not runs:
        place = lab.last_seen.python_location if lab.last_seen else None
        where = (
            f" It was seen at {os.path.basename(place.file or '')}:{place.line}, in {place.function}." if place else ""
        )
        return f"The job's first run did not end.{where} {_IF_HUNG}"
    is_isolated = lab.runner.means.kind is not Kind.NONE
    if lab.refusals:
        sentences = [
            f"The job could not run as it does for you, so its {counted(runs, 'run')} cannot tell if it crashes."
        ]
    else:
        sentences = [f"The job did not crash in {counted(runs, 'run')}."]
    if not unchanged[Ending.WELL]:
        sentences.append(f"It failed: {unchanged.last.failure.rstrip('.')}.")
    if slow := unchanged[Ending.TIMED_OUT]:
        sentences.append(f"It was cut short in {counted(slow, 'run')} far longer than the others. {_IF_HUNG}")
    if unread_pipes():
        sentences.append("It was given no input, as a pipe cannot be read again: use `< FILE`.")
    if is_isolated and not lab.refusals:
        sentences.append(f"Each run began with your files as they are now, and isolation can hide a crash. {_IN_PLACE}")
    return " ".join(sentences)

"""Memory, threads or files ran out before the crash."""

import re

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames import dying_words, libraries
from segdbg.frames.dying_words import Kind
from segdbg.frames.stacks import native_frames
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.environment import Usage
from segdbg.model.facts import Facts

_NEAR = 0.9  # the share of a limit that counts as close to it
_LAST_LINES = 10  # of the output, searched for a complaint that the process outlived
# By the name in `environment.usage`: what is counted, whether in bytes, and how to get more.
_LIMITS = {
    "as": ("address space", True, "Raise the limit: `ulimit -v unlimited`"),
    "data": ("data segment", True, "Raise the limit: `ulimit -d unlimited`"),
    "memory": ("the cgroup's memory", True, "Give the job more memory, or use smaller batches."),
    "pids": ("the cgroup's threads", False, "Set OMP_NUM_THREADS lower, or raise the container's --pids-limit."),
    "nproc": ("threads", False, "Set OMP_NUM_THREADS lower, or raise the limit with ulimit -u."),
    "nofile": ("open files", False, "Close files sooner, or raise the limit with ulimit -n."),
    "maps": ("memory mappings", False, "Map fewer files at once, or have vm.max_map_count raised."),
}
_AUTHORS = {"BLAS": libraries.BLAS, "libgomp": libraries.OPENMP, "OMP:": libraries.OPENMP}  # by a word of a complaint
_ASKED_FOR = re.compile(r"allocation of (\d{1,20}) bytes")
# A request for 4 TiB or more is a wrong size, and no limit is to blame for refusing it.
_ABSURD = 1 << 42
_CHECK_THE_SIZE = "Check the size that was asked for: a negative or garbage one ends this way too."
_NO_THREAD = "(?i)thread (?:creation|constructor) failed|pthread_create|temporarily unavailable|Error #34"
# A pattern in the dying words, what it means, and the limits that could be to blame, the likeliest first.
# The first row that matches is used, and the last matches anything.
_SHORTAGES = (
    ("Too many open files", "no more files could be opened", ("nofile",)),
    (_NO_THREAD, "a thread could not be started", ("pids", "as", "nproc", "data", "maps")),
    ("", "memory could not be allocated", ("as", "data", "memory", "maps")),
)
# Where no limit is known to be set, this replaces the advice to raise the likeliest one.
_IF_UNLIMITED = {"as": f"{_CHECK_THE_SIZE} Then check ulimit -v."}


@finds(Cause.RESOURCE_LIMIT)
def resource_limit(facts: Facts) -> Diagnosis | None:
    if facts.kind not in ("crash", "log"):
        return None
    usage = {name: facts.environment.usage.get(name, Usage()) for name in _LIMITS}
    near = [name for name, each in usage.items() if each.used and each.limit and each.used >= _NEAR * each.limit]
    words = faults.last_words(facts) or _recent_complaint(facts)
    if dying_words.tells_of_exhaustion(words):
        _, what, suspects = next(row for row in _SHORTAGES if re.search(row[0], words))
        near = [name for name in near if name in suspects]
        # An earlier line may be another process's, or about a failure that was dealt with.
        confidence = LIKELY if faults.last_words(facts) or near or _crashed_in_its_author(words, facts) else POSSIBLE
        if (asked := _ASKED_FOR.search(words)) and int(asked[1]) >= _ABSURD:
            summary = f"{wording.size(int(asked[1]))} of memory was asked for at once, and could not be allocated"
            return Diagnosis(confidence, summary, advice=_CHECK_THE_SIZE)
        limited = near or [name for name in suspects[:2] if name in ("as", "data", "pids") and usage[name].limit]
        advice = _LIMITS[limited[0]][2] if limited else _IF_UNLIMITED.get(suspects[0], _LIMITS[suspects[0]][2])
        confidence = faults.trust_in_words(facts) if near and faults.last_words(facts) else confidence
        return Diagnosis(confidence, what, [_describe(facts, name) for name in limited], advice)
    # At the cgroup's memory limit the kernel kills, and no allocation fails, so being near it explains no fault.
    near = [name for name in near if name != "memory"]
    if not near:
        return None
    summary = "the process was close to a limit, and code that does not check for failure then crashes"
    return Diagnosis(POSSIBLE, summary, [_describe(facts, name) for name in near], _LIMITS[near[0]][2])


def _recent_complaint(facts: Facts) -> str:
    """OpenBLAS, for one, prints that it got no thread and crashes a moment later."""
    lines = [*facts.output_tail[-_LAST_LINES:], facts.message or ""]
    return next((line for line in reversed(lines) if dying_words.kind_of(line) is Kind.RESOURCE_LIMIT), "")


def _crashed_in_its_author(complaint: str, facts: Facts) -> bool:
    frames = native_frames(facts.crashed_thread)
    authors = (family for word, family in _AUTHORS.items() if word in complaint)
    return any(libraries.belongs_to(frame.module, family) for family in authors for frame in frames)


def _describe(facts: Facts, name: str) -> str:
    label, in_bytes, _ = _LIMITS[name]
    usage = facts.environment.usage[name]
    show = wording.size if in_bytes else str
    used = f"{show(usage.used)} in use, and " if usage.used is not None else ""
    return f"{label}: {used}the limit is {show(usage.limit or 0)}"

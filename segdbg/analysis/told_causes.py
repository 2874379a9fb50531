"""Causes that the dying words or the output just before them spell out, where a rule cannot see them in the facts."""

import re
from typing import NamedTuple

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause, Confidence, Trait
from segdbg.model.facts import Facts

_LINES_BEFORE = 20


class _Told(NamedTuple):
    cause: Cause
    confidence: Confidence
    summary: str
    advice: str
    words: str = ""
    """A pattern that the dying words must have."""
    output: str = ""
    """A pattern that they or the last lines of output must have."""


_WINDOWS = r"(?:Windows status 0x\w+, (?:an? )?|Windows fatal exception: )"
_CUDNN = "the cuDNN that this build needs is missing, or the one that was found is of another version"
_USE_ONE_CUDNN = (
    "Install the cuDNN that the package was built for, and take any other out of LD_LIBRARY_PATH, which comes before "
    "the one that pip installs."
)
_WORKER = r"DataLoader worker \(pid (?P<pid>\d+)\) is killed by signal: "
_TOLD = (
    _Told(
        Cause.TOOLKIT_MISMATCH,
        LIKELY,
        "cuDNN was found, but another CUDA library that it needs was not",
        "Add the folder of the library that cannot be opened to LD_LIBRARY_PATH. Under WSL, libcuda.so is in "
        "/usr/lib/wsl/lib.",
        r"load library libcudnn\S* Error: lib(?:cuda|nv|cublas)\S*: cannot open",
    ),
    _Told(Cause.TOOLKIT_MISMATCH, LIKELY, _CUDNN, _USE_ONE_CUDNN, r"(?:load library|any of) \{?libcudnn|symbol cudnn"),
    _Told(
        Cause.TOOLKIT_MISMATCH,
        LIKELY,
        _CUDNN,
        _USE_ONE_CUDNN,
        r"(?i)dnn|GetConvolveAlgorithms",
        r"Loaded runtime CuDNN library: \S+ but source was compiled with: \S+",
    ),
    _Told(
        Cause.DUPLICATE_RUNTIME,
        LIKELY,
        "Qt found the xcb plugin of the Qt inside OpenCV (cv2), and could not load it",
        "If OpenCV need not open windows: `pip uninstall opencv-python && pip install opencv-python-headless`",
        "no Qt platform plugin",
        r'plugin "xcb" in "[^"]*/cv2/qt/plugins',
    ),
    _Told(
        Cause.TRUNCATED_MAPPING,
        LIKELY,
        "a DataLoader worker could not use shared memory, most often because /dev/shm is full",
        "Use fewer workers, or give /dev/shm more room. For a container: `docker run --shm-size=8g`",
        output=rf"{_WORKER}Bus error|Unexpected bus error encountered in worker",
    ),
    _Told(
        Cause.OUT_OF_MEMORY,
        POSSIBLE,
        "a DataLoader worker was killed, as the kernel does when memory runs out. Each worker copies the dataset",
        "Lower num_workers or prefetch_factor. The kernel's log would say: `dmesg | grep -i 'killed process'`",
        output=rf"{_WORKER}Killed",
    ),
    _Told(
        Cause.AFTER_FORK,
        POSSIBLE,
        "a DataLoader worker crashed, so suspect a bad sample, or a library in the dataset that is unsafe after a fork",
        'Set num_workers=0 to see where. If it then works, use multiprocessing_context="spawn".',
        output=rf"{_WORKER}(?:Segm|Abort)|Unexpected segmentation fault encountered in worker",
    ),
    _Told(
        Cause.STACK_OVERFLOW,
        CERTAIN,
        "the thread's stack was used up, as by deep recursion",
        "Remove the recursion, or run this code in a thread started after `threading.stack_size(64 << 20)`",
        rf"{_WINDOWS}stack overflow",
    ),
    _Told(
        Cause.HEAP_CORRUPTION,
        CERTAIN,
        "Windows found the heap damaged. Other code may have done that earlier",
        "{find_the_bad_write}",
        rf"{_WINDOWS}heap corruption",
    ),
    _Told(
        Cause.ILLEGAL_INSTRUCTION,
        LIKELY,
        "the CPU refused an instruction. It may be code for a newer CPU, or a trap",
        "Install a build for this CPU, or compile it on this machine.",
        rf"{_WINDOWS}illegal instruction",
    ),
    _Told(
        Cause.INTEGER_DIVISION,
        CERTAIN,
        "an integer was divided by zero",
        "Look for an empty input, or a size, step or divisor of 0.",
        rf"{_WINDOWS}int(?:eger division| divide)",
    ),
    _Told(
        Cause.SENT_BY_PROCESS,
        LIKELY,
        "gunicorn ended a worker that had not answered in time",
        "Find what the worker was waiting for, or raise gunicorn's --timeout.",
        output=r"WORKER TIMEOUT \(pid: ?(?P<pid>\d+)\)",
    ),
)
_SIGNALS = {
    Cause.SENT_BY_PROCESS: ("SIGKILL", "SIGABRT"),
    Cause.TRUNCATED_MAPPING: ("SIGBUS",),
    Cause.OUT_OF_MEMORY: ("SIGKILL",),
    Cause.AFTER_FORK: ("SIGSEGV", "SIGABRT"),
}
"""A line about a worker that died of something else is about another process."""


def told_causes(facts: Facts, tried: dict[Cause, Diagnosis | None]) -> dict[Cause, Diagnosis]:
    """Each replaces what a rule found if it is surer, or if that was only possible. A cause's first row wins."""
    words, told = faults.last_words(facts), {}
    output = "\n".join([*facts.output_tail[-_LINES_BEFORE:], words])
    sure = [cause for cause, found in tried.items() if found and found.confidence is CERTAIN]
    is_understood = any(cause.traits == Trait.FAULT for cause in sure)
    is_own_signal = facts.signal and facts.signal.sender_pid and facts.signal.sender_pid == facts.process.pid
    for row in reversed(_TOLD):
        known = tried[row.cause]
        if known and known.confidence >= max(row.confidence, LIKELY):
            continue
        # A guess about a worker adds nothing once the worker's own crash is understood.
        if row.confidence is POSSIBLE and is_understood:
            continue
        if row.cause in _SIGNALS and faults.signal_name(facts) not in _SIGNALS[row.cause]:
            continue
        # A worker that has been told to end may go on to call abort() itself.
        if row.cause is Cause.SENT_BY_PROCESS and is_own_signal:
            continue
        if re.search(row.words, words) and (said := _said_of_it(row.output, output, facts)):
            advice = row.advice.format(find_the_bad_write=wording.find_the_bad_write(facts))
            evidence = [f"the output says: {said[0]}"] if said[0] else []
            told[row.cause] = Diagnosis(row.confidence, row.summary, evidence, advice, leads=row.confidence >= LIKELY)
    return told


def _said_of_it(pattern: str, output: str, facts: Facts) -> re.Match[str] | None:
    """Processes share their output. Only in a log may the report be on another process than the one that is named."""
    own = None if facts.kind == "log" else facts.process.pid
    found = re.finditer(pattern, output)
    return next((each for each in found if own is None or int(each.groupdict().get("pid") or own) == own), None)

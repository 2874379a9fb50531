"""Suspect libraries: two copies of a runtime, a preloaded tool, or a GPU runtime, which reports errors late."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from segdbg.analysis import faults, wording
from segdbg.analysis.bad_fit import crossing_copies, may_have_misread
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames import libraries
from segdbg.frames.libraries import TOOL_LIBRARIES, base_name, belongs_to, library_name
from segdbg.frames.origins import package_path
from segdbg.frames.stacks import crashed_call, native_frames, own_frames, past_dying
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause, Confidence
from segdbg.model.facts import Facts, Frame


class _Runtime(NamedTuple):
    """A library of which a process should load only one copy."""

    name: str
    family: re.Pattern[str]
    complaint: str | None = None
    """What it says when it meets another copy, and how sure that makes it."""
    if_it_complains: Confidence = CERTAIN
    or_else: str = ""
    """What else makes it say that."""
    is_on_most_stacks: bool = False
    if_it_crashes: Confidence = LIKELY
    """For a fault in one copy. It says little where many wheels bundle a copy, and keep it to themselves."""


_ONE_PER_PROCESS = (
    _Runtime("OpenMP", libraries.OPENMP, "OMP: Error #15"),
    _Runtime("libstdc++", re.compile(r"libstdc\+\+"), is_on_most_stacks=True, if_it_crashes=POSSIBLE),
    _Runtime("OpenSSL", re.compile("libcrypto"), if_it_crashes=POSSIBLE),
    _Runtime(
        "protobuf",
        re.compile("libprotobuf"),
        "File already exists in database",
        LIKELY,
        ", or one .proto is in two libraries",
    ),
    _Runtime("Qt", re.compile(r"libQt\d?Core"), "Cannot mix incompatible Qt library"),
)
_TOOLS = re.compile(r"lib(?:omnitrace|rocprof-sys|ToolsInjection|TAU|scorep|hpcrun|darshan)\S*")
# Preloading these is not suspect: people do it to cure a problem, and most crashes run through them anyway.
_HARMLESS = (
    libraries.ALLOCATORS,
    libraries.C_RUNTIME,
    libraries.CXX_RUNTIME,
    libraries.CRASH_REPORTERS,
    libraries.OPENMP,
    libraries.BLAS,
)
_GPU_WORDS = re.compile(
    r"\b(?:CUDA|HIP) error|cudaError|CUDA_ERROR_|hipError|CU(?:BLAS|DNN)_STATUS|Memory access fault by GPU"
)
_GPU_FAULT = re.compile(r"illegal memory access|device-side assert|ILLEGAL_ADDRESS|Memory access fault by GPU")
# A GPU runtime's libraries, its mark in an error, and the variable and value that make it finish each launch at once.
_GPU_RUNTIMES = (
    (libraries.ROCM, "HIP|hipError|GPU node", "AMD_SERIALIZE_KERNEL", "3"),
    (libraries.CUDA, "", "CUDA_LAUNCH_BLOCKING", "1"),
)


@finds(Cause.DUPLICATE_RUNTIME)
def duplicate_runtime(facts: Facts) -> Diagnosis | None:
    if facts.crashed_thread is None and not faults.last_words(facts):
        return None
    found = (_duplicate(facts, runtime) for runtime in (*_ONE_PER_PROCESS, *_calling_each_other(facts)))
    return max(filter(None, found), key=lambda finding: finding.confidence, default=None)


@finds(Cause.PRELOADED_LIBRARY)
def preloaded_library(facts: Facts) -> Diagnosis | None:
    if faults.was_sent(facts) and faults.signal_name(facts) != "SIGABRT":
        return None
    sources = {
        library_name(path): variable
        for variable in reversed(TOOL_LIBRARIES)
        for path in re.split(r"[:\s]+", facts.environment.variables.get(variable, ""))
        if path and not belongs_to(path, *_HARMLESS) and not libraries.is_python_library(path)
    }

    def is_tool(frame: Frame) -> bool:
        return library_name(frame.module) in sources or belongs_to(frame.module, _TOOLS)

    own = own_frames(crashed_call(facts), facts)
    tool = next(filter(is_tool, own), None)
    if tool is None or tool.module is None:
        return None
    variable = sources.get(library_name(tool.module))
    # A tool that wraps the start of every thread is at the bottom of every stack, whoever crashes.
    only_started_it = all(map(is_tool, own[own.index(tool) :])) and tool is not own[0]
    # A package's own library is preloaded to mend the order of loading, and would be on the stack anyway.
    module = facts.module_at(tool.module)
    is_dependency = module and module.installer == "pip" and not belongs_to(tool.module, _TOOLS)
    name = base_name(tool.module)
    place = "it crashed in" if tool is own[0] else "the stack runs through"
    return Diagnosis(
        confidence=POSSIBLE if only_started_it or is_dependency else LIKELY,
        summary=f"{place} {name}, " + (f"which {variable} put into the process" if variable else "a profiling tool"),
        evidence=[f"{variable}={facts.environment.variables[variable]}"] if variable else [],
        advice=f"Run once without it{f' (unset {variable})' if variable else ''}. If the crash goes away, check that "
        "it was built for the library versions in use, and report it to the tool's authors.",
    )


@finds(Cause.GPU_RUNTIME)
def gpu_runtime(facts: Facts) -> Diagnosis | None:
    words = faults.last_words(facts)
    own = own_frames(crashed_call(facts), facts)
    frame = next((frame for frame in own if belongs_to(frame.module, *(row[0] for row in _GPU_RUNTIMES))), None)
    if frame is None and not _GPU_WORDS.search(words):
        return None
    variable, value = next(
        (variable, value)
        for family, mark, variable, value in _GPU_RUNTIMES
        if (belongs_to(frame.module, family) if frame else re.search(mark, words))
    )
    is_blocking = facts.environment.variables.get(variable) == value
    if _GPU_FAULT.search(words):
        summary = "code on the GPU used a bad address or index. It may have been launched by an earlier call than this"
        advice = "Check the indices, labels and shapes that this call is given."
        find = f"To stop at the call that did it: `{variable}={value} {wording.job_command(facts)}`"
        return Diagnosis(LIKELY, summary, ["its last words say so"], advice if is_blocking else find, leads=True)
    if is_blocking:
        return None
    summary = "GPU work runs in the background, so the error may come from an earlier call than this one"
    evidence = [f"the stack is in {base_name(frame.module or '')}" if frame else "its last words are a GPU error"]
    advice = f"Make each launch finish before the next line runs: `{variable}={value} {wording.job_command(facts)}`"
    return Diagnosis(POSSIBLE, summary, evidence, advice)


def _calling_each_other(facts: Facts) -> Iterator[_Runtime]:
    """If pip has brought one of the copies into conda's environment, that is the cause, and `mixed-install` says so."""
    for copies in crossing_copies(facts) if may_have_misread(facts) else ():
        if not any(module.conda_package for module in facts.modules if module.path in copies):
            name = library_name(copies[0])
            yield _Runtime(name, re.compile(re.escape(name)))


def _duplicate(facts: Facts, runtime: _Runtime) -> Diagnosis | None:
    copies = sorted({module.path for module in facts.modules if belongs_to(module.path, runtime.family)})
    on_stack = {frame.module for frame in past_dying(native_frames(facts.crashed_thread))} & set(copies)
    complains = runtime.complaint is not None and runtime.complaint in faults.last_words(facts)
    if complains:
        confidence = min(runtime.if_it_complains, faults.trust_in_words(facts, backed=bool(on_stack)))
        how = "it says so as it dies"
    elif len(copies) < 2 or not on_stack:
        return None
    elif len(on_stack) > 1:
        confidence, how = LIKELY, "the stack runs through both"
    elif may_have_misread(facts) and (culprit := culprit_frame(facts)) and culprit.module in copies:
        confidence, how = runtime.if_it_crashes, "it crashed in one of them"
    elif runtime.is_on_most_stacks:
        return None
    else:
        confidence, how = POSSIBLE, "one is on the stack, though healthy programs often have two"
    summary = f"more than one copy of {runtime.name} is loaded{runtime.or_else if complains else ''}, and {how}"
    advice = (
        "Install the packages that bring them from one source (all pip, or all conda), so that they share one. "
        "Changing the order of imports can help in the meantime."
    )
    return Diagnosis(confidence, summary, [package_path(path) or path for path in copies], advice, leads=complains)

"""Libraries that should not have been in the process together, and the GPU's late errors."""

import re

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.deaths import last_words
from segdbg.frames import libraries
from segdbg.frames.libraries import TOOL_LIBRARIES, base_name, belongs_to, library_name
from segdbg.frames.origins import package_path
from segdbg.frames.stacks import crashed_call, native_frames, own_frames, past_dying
from segdbg.model.facts import Facts, Frame
from segdbg.model.report import Finding

# Each runtime's main library, and what it says when it meets its twin.
_ONE_PER_PROCESS = {
    "OpenMP": (libraries.OPENMP, "OMP: Error #15"),
    "libstdc++": (re.compile(r"libstdc\+\+"), None),
    "OpenSSL": (re.compile("libcrypto"), None),
    "protobuf": (re.compile("libprotobuf"), "File already exists in database"),
    "Qt": (re.compile(r"libQt\d?Core"), "Cannot mix incompatible Qt library"),
}
_TOOLS = re.compile(r"lib(?:omnitrace|rocprof-sys|ToolsInjection|TAU|scorep|hpcrun|darshan)\S*")
# People preload these as a cure, and every crash runs through them.
_HARMLESS = (
    libraries.ALLOCATORS,
    libraries.C_RUNTIME,
    libraries.CXX_RUNTIME,
    libraries.CRASH_REPORTERS,
    libraries.OPENMP,
    libraries.BLAS,
)
_GPU_WORDS = re.compile(r"\b(?:CUDA|HIP) error|cudaError|hipError|CU(?:BLAS|DNN)_STATUS|Memory access fault by GPU")


def duplicate_runtime(facts: Facts) -> Finding | None:
    if facts.crashed_thread is None and not last_words(facts):
        return None
    found = (_duplicate(facts, name, family, complaint) for name, (family, complaint) in _ONE_PER_PROCESS.items())
    return min(filter(None, found), key=lambda finding: finding.confidence, default=None)


def preloaded_library(facts: Facts) -> Finding | None:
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
    name = base_name(tool.module)
    place = "it crashed in" if tool is own[0] else "the stack runs through"
    return Finding(
        id="preloaded-library",
        confidence="possible" if only_started_it else "likely",
        summary=f"{place} {name}, " + (f"which {variable} put into the process" if variable else "a profiling tool"),
        evidence=[f"{variable}={facts.environment.variables[variable]}"] if variable else [],
        advice=f"Run once without it{f' (unset {variable})' if variable else ''}. If the crash goes away, check that "
        "it was built for the library versions in use, and report it to the tool's authors.",
    )


def gpu_runtime(facts: Facts) -> Finding | None:
    words = last_words(facts)
    own = own_frames(crashed_call(facts), facts)
    frame = next((frame for frame in own if belongs_to(frame.module, libraries.CUDA, libraries.ROCM)), None)
    if frame is None and not _GPU_WORDS.search(words):
        return None
    is_rocm = belongs_to(frame.module, libraries.ROCM) if frame else bool(re.search("HIP|hipError|GPU node", words))
    variable, value = ("AMD_SERIALIZE_KERNEL", "3") if is_rocm else ("CUDA_LAUNCH_BLOCKING", "1")
    if facts.environment.variables.get(variable) == value:
        return None
    return Finding(
        id="gpu-runtime",
        confidence="possible",
        summary="GPU work runs in the background, so the error may come from an earlier call than this one",
        evidence=[f"the stack is in {base_name(frame.module or '')}" if frame else "its last words are a GPU error"],
        advice=f"Make each launch finish before the next line runs: `{variable}={value} {wording.job_command(facts)}`",
    )


def _duplicate(facts: Facts, name: str, family: re.Pattern[str], complaint: str | None) -> Finding | None:
    copies = sorted({module.path for module in facts.modules if belongs_to(module.path, family)})
    on_stack = {frame.module for frame in past_dying(native_frames(facts.crashed_thread))} & set(copies)
    if complaint and complaint in last_words(facts):
        confidence, how = "likely" if name == "protobuf" else "certain", "it says so as it dies"
    elif len(copies) < 2 or not on_stack:
        return None
    elif len(on_stack) > 1:
        confidence, how = "likely", "the stack runs through both"
    elif faults.is_memory_fault(facts) and (culprit := culprit_frame(facts)) and culprit.module in copies:
        confidence, how = "likely", "it crashed in one of them"
    elif name == "libstdc++":
        return None
    else:
        confidence, how = "possible", "one is on the stack, though healthy programs often have two"
    return Finding(
        id="duplicate-runtime",
        confidence=confidence,
        summary=f"more than one copy of {name} is loaded, and {how}",
        evidence=[package_path(path) or path for path in copies],
        advice="Install the packages that bring them from one source (all pip, or all conda), so that they share one. "
        "Changing the order of imports can help in the meantime.",
    )

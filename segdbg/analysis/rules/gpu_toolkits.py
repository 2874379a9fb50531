"""A library built for one CUDA or ROCm, running with another."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from segdbg.analysis import wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.frames.libraries import file_name
from segdbg.frames.toolkit_versions import CUDA, Toolkit, extension_build_folder, tool_variable
from segdbg.model.causes import LIKELY, POSSIBLE, Cause
from segdbg.model.facts import Facts, Module

# The oldest NVIDIA driver that runs each major version of CUDA.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_DRIVER_LIBRARY = re.compile(r"libcuda\.so(?:\.(\d{3,4})\.)?")
_FRAMEWORK_GPU_LIBRARY = re.compile(r"lib(torch|c10)_(cuda|hip)")
# The vendors build their own libraries to work across a major version.
_VENDOR_LIBRARY = re.compile(
    r"lib(cu(da|dart|blas|blasLt|dnn\w*|fft|file|pti|rand|solver|sparse|sparseLt|tensor)"
    r"|nv(rtc|JitLink|shmem\w*|ToolsExt|infer\w*|idia)|nccl|amdhip64|amd_comgr|hsa|hsakmt|rccl|MIOpen"
    r"|(hip|roc)(blas|blaslt|fft|rand|rtc|solver|sparse|tracer64|tx64))[.-]"
)


class _Reference(NamedTuple):
    """A toolkit that the job runs with, and how that is known."""

    toolkit: Toolkit
    subject: str
    evidence: str


@finds(Cause.TOOLKIT_MISMATCH)
def toolkit_mismatch(facts: Facts) -> Diagnosis | None:
    thread = facts.crashed_thread
    if thread is None or (facts.signal and facts.signal.sender_pid not in (None, facts.process.pid)):
        return None
    modules = {module.path: module for module in facts.modules}
    paths = dict.fromkeys(frame.module for frame in thread.frames if frame.module)
    stack = [modules.get(path) or Module(path=path) for path in paths]
    in_gpu_code = any(_is_gpu_code(module, facts) for module in stack)
    suspects = stack + [module for module in facts.modules if in_gpu_code and module.path not in paths]
    findings = [
        *(finding for module in suspects for finding in _mismatches(module, facts, stack)),
        *_old_driver(facts, stack),
        *(finding for module in stack for finding in _other_compiler(module, facts)),
    ]
    return max(findings, key=lambda finding: finding.confidence, default=None)


def _mismatches(module: Module, facts: Facts, stack: list[Module]) -> Iterator[Diagnosis]:
    built = Toolkit.parse(module.built_for)
    if built is None or _is_vendors(module):
        return
    on_stack = module in stack
    # Wheels for different toolkits each bring their own runtime, and often get along.
    if _is_frameworks(module, facts) and not any(map(_is_vendors, stack)):
        return
    references, variables = _references(built, facts), facts.environment.variables
    is_local_build = extension_build_folder(module.path, variables) or tool_variable(module.path, variables)
    for parts in (1, 2):  # compare the major version, then the minor too
        reference = next((each for each in references if built.differs(each.toolkit, parts)), None)
        if reference is None:
            continue
        if parts == 2 and not (is_local_build or (on_stack and not _is_frameworks(module, facts))):
            return
        where = "is on the crashed thread's stack" if on_stack else "is loaded, but not on the crashed thread's stack"
        evidence = [f"{_title(module)} was built for {built}, and {where}", *(each.evidence for each in references)]
        if parts == 2:
            evidence.append("only the minor version differs, which is often harmless")
        confidence = LIKELY if on_stack and parts == 1 else POSSIBLE
        summary = f"{_name(module)} was built for {built}, but {reference.subject} {reference.toolkit}"
        evidence += [each.evidence for each in _compilers(module, facts, built.vendor)]
        yield Diagnosis(confidence, summary, evidence, _advice(module, facts, reference.toolkit))
        return


def _references(built: Toolkit, facts: Facts) -> list[_Reference]:
    """The framework's build, and the loaded runtime that suits the library best."""
    runtimes = [
        _Reference(toolkit, "the loaded runtime is", f"the loaded runtime {path} is {toolkit}")
        for path, text in facts.environment.gpu.runtimes.items()
        if (toolkit := Toolkit.parse(text)) and toolkit.vendor == built.vendor
    ]
    runtimes.sort(key=lambda each: (built.differs(each.toolkit, 1), built.differs(each.toolkit, 2)))
    return _framework(facts) + runtimes[:1]


def _framework(facts: Facts) -> list[_Reference]:
    gpu = facts.environment.gpu
    toolkit = Toolkit.parse(gpu.framework_built_for)
    subject = f"{gpu.framework or 'the framework'} was built for"
    return [_Reference(toolkit, subject, f"{subject} {toolkit}")] if toolkit else []


def _compilers(module: Module, facts: Facts, vendor: str) -> list[_Reference]:
    """The toolkit that would build this extension again."""
    if extension_build_folder(module.path, facts.environment.variables) is None:
        return []
    return [
        _Reference(toolkit, home, f"the toolkit that builds extensions, {home}, is {toolkit}")
        for home, text in facts.environment.gpu.installed.items()
        if (toolkit := Toolkit.parse(text)) and toolkit.vendor == vendor
    ]


def _other_compiler(module: Module, facts: Facts) -> Iterator[Diagnosis]:
    """For an extension that shows only its major version, the installed toolkit is the one clue to the minor."""
    built = Toolkit.parse(module.built_for)
    if built is None or len(built.version) > 1:
        return
    for framework in _framework(facts):
        for compiler in _compilers(module, facts, built.vendor):
            if not built.differs(compiler.toolkit, 1) and compiler.toolkit.differs(framework.toolkit, 2):
                summary = f"{_name(module)} may have been built with {compiler.toolkit}, but {framework.evidence}"
                evidence = [f"{module.path} was built for {built}", compiler.evidence, framework.evidence]
                yield Diagnosis(POSSIBLE, summary, evidence, _advice(module, facts, framework.toolkit))


def _old_driver(facts: Facts, stack: list[Module]) -> Iterator[Diagnosis]:
    gpu = facts.environment.gpu
    series = re.match(r"\d{3,4}\b", gpu.driver or "")
    # NVIDIA's forward-compatibility package is a newer libcuda over an old kernel driver.
    loaded = [int(found[1]) for each in facts.modules if (found := _DRIVER_LIBRARY.match(_name(each))) and found[1]]
    if series is None:
        return
    # A library with GPU code in it often runs on the CPU alone.
    used_gpu = bool(gpu.runtimes) or any(_DRIVER_LIBRARY.match(_name(each)) for each in facts.modules)
    newest = max([int(series[0]), *loaded])
    for module in (module for module in stack if _is_gpu_code(module, facts)):
        built = Toolkit.parse(gpu.runtimes.get(module.path) or module.built_for)
        needed = _OLDEST_DRIVER.get(built.version[0], 0) if built and built.vendor == CUDA else 0
        if built and newest < needed:
            confidence = LIKELY if used_gpu else POSSIBLE
            summary = f"{_name(module)} was built for {built}, which is too new for NVIDIA driver {gpu.driver}"
            evidence = [
                f"{_title(module)} was built for {built}, and is on the crashed thread's stack",
                f"CUDA {built.version[0]} needs driver {needed} or later, and this machine has {gpu.driver}",
            ]
            advice = f"Update the driver to {needed} or later, or use builds for a CUDA that `nvidia-smi` allows."
            yield Diagnosis(confidence, summary, evidence, advice)


def _advice(module: Module, facts: Facts, wanted: Toolkit) -> str:
    variables = facts.environment.variables
    if folder := extension_build_folder(module.path, variables):
        delete = "Delete the stale build, so that it is compiled again"
        # The views would end the command at a backtick and alter what is not printable, and so name another folder.
        delete += f": `rm -rf {shlex.quote(folder)}`" if wording.can_be_in_a_command(folder) else "."
        compilers = _compilers(module, facts, wanted.vendor)
        if compilers and not compilers[0].toolkit.differs(wanted, 2):
            return delete
        return f"Point {'CUDA_HOME' if wanted.vendor == CUDA else 'ROCM_HOME'} at {wanted}. {delete}"
    if variable := tool_variable(module.path, variables):
        return f"Use a build of {_name(module)} for {wanted}, or run without it in {variable}."
    if module.package and not _is_frameworks(module, facts):
        return f"Install a build of {module.package} for {wanted}, or build it again with that toolkit."
    if module.package:
        return f"Install a build of {module.package} for {wanted}, or take that runtime out of LD_LIBRARY_PATH."
    return f"Build {_name(module)} again with {wanted}."


def _is_gpu_code(module: Module, facts: Facts) -> bool:
    """All of a GPU build of the framework counts as built for the toolkit, its CPU kernels too."""
    if _is_frameworks(module, facts):
        return _FRAMEWORK_GPU_LIBRARY.match(_name(module)) is not None
    return module.built_for is not None or _is_vendors(module)


def _is_frameworks(module: Module, facts: Facts) -> bool:
    framework = facts.environment.gpu.framework
    return framework is not None and (module.package in (framework, "libtorch") or f"/{framework}/lib/" in module.path)


def _is_vendors(module: Module) -> bool:
    return _VENDOR_LIBRARY.match(_name(module)) is not None


def _name(module: Module) -> str:
    return file_name(module.path)


def _title(module: Module) -> str:
    package = " ".join(filter(None, (module.package, module.version)))
    return f"{module.path} ({package})" if package else module.path

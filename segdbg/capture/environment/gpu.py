"""The job's CUDA or ROCm stack: the driver, the loaded runtime, the framework's build and the installed toolkit."""

import posixpath
import re
from collections.abc import Mapping

from msgspec.structs import replace

from segdbg.frames import toolkit_versions as versions
from segdbg.frames.toolkit_versions import CUDA, ROCM, Toolkit
from segdbg.linux.job_files import JobFiles
from segdbg.model.environment import Environment, GpuStack
from segdbg.model.facts import Module
from segdbg.model.printable import storable

_DRIVER_LIBRARY = re.compile(r"/libcuda\.so\.(\d{3,4}\.[\d.]+)$")
_ROCM_BASE_LIBRARY = re.compile(r"/lib(hsa-runtime64|roctracer64)\.so[\d.]*$")
_RUNTIME_PACKAGE = re.compile(r"cuda[-_](runtime|cudart)|^cudatoolkit$|^libcudart")
_TORCH_LIBRARY = re.compile(r"(.*/torch)/(?:_C\.[^/]*so|lib/lib(?:c10|torch)[^/]*)$")
_TORCH_SETTING = re.compile(r"""^(cuda|hip|rocm)\b[^=\n]*=\s*['"]([^'"\n]+)""", re.MULTILINE)
_CUDA_VERSION_FILE = re.compile(r'(?:"cuda"\s*:\s*\{[^}]*"version"\s*:\s*"|CUDA Version )([\d.]+)')
_CUDA_HEADER = re.compile(r"#define\s+CUDART_VERSION\s+(\d{4,5})\b")

# The variables, compiler and default folder by which extension builders find a toolkit, in their order.
_TOOLKIT_HOMES = {
    CUDA: (("CUDA_HOME", "CUDA_PATH"), "nvcc", "/usr/local/cuda"),
    ROCM: (("ROCM_HOME", "ROCM_PATH"), "hipcc", "/opt/rocm"),
}


def describe_gpu_stack(
    environment: Environment, root: str, modules: list[Module], environ: Mapping[str, str]
) -> Environment:
    """Pass `modules` with their packages filled in: a wheel's runtime has its version nowhere else."""
    files = JobFiles(root)
    runtimes = {module.path: _runtime(files, module) for module in modules}
    torch_build = _torch_build(files, modules)
    loaded_drivers = (found[1] for module in modules if (found := _DRIVER_LIBRARY.search(module.path)))
    gpu = GpuStack(
        driver=environment.gpu.driver or next(loaded_drivers, None),
        runtimes={path: str(toolkit) for path, toolkit in runtimes.items() if toolkit},
        framework="torch" if torch_build else None,
        framework_built_for=str(torch_build) if torch_build else None,
        installed=_installed(files, CUDA, environ) | _installed(files, ROCM, environ),
    )
    return replace(environment, gpu=gpu)


def _runtime(files: JobFiles, module: Module) -> Toolkit | None:
    vendor = ROCM if _ROCM_BASE_LIBRARY.search(module.path) else versions.runtime_vendor(module.path)
    if vendor is None:
        return None
    path = files.resolve(module.path)
    clues = [versions.from_runtime_name(path), versions.from_wheel(module.version)]
    if _RUNTIME_PACKAGE.search(module.package or ""):
        clues.append(versions.numbered(vendor, module.version))
    clues += [versions.from_folder(path), _toolkit_in(files, vendor, posixpath.dirname(posixpath.dirname(path)))]
    return versions.most_exact(clue for clue in clues if clue and clue.vendor == vendor)


def _torch_build(files: JobFiles, modules: list[Module]) -> Toolkit | None:
    for module in modules:
        if found := _TORCH_LIBRARY.match(module.path):
            settings = dict(_TORCH_SETTING.findall(files.text(f"{found[1]}/version.py", 8192)))
            return (
                versions.numbered(CUDA, settings.get("cuda"))
                or versions.numbered(ROCM, settings.get("rocm"))
                or versions.numbered(ROCM, settings.get("hip"), parts=2)  # HIP's third number is its build
                or versions.from_wheel(module.version)
            )
    return None


def _installed(files: JobFiles, vendor: str, environ: Mapping[str, str]) -> dict[str, str]:
    variables, compiler, default = _TOOLKIT_HOMES[vendor]
    homes = [environ[name] for name in variables if environ.get(name)][:1]
    if not homes:
        on_path = files.which(compiler, environ.get("PATH", ""))
        homes = [posixpath.dirname(posixpath.dirname(files.resolve(on_path))), default] if on_path else [default]
    for home in homes:
        if toolkit := _toolkit_in(files, vendor, home):
            return {storable(home): str(toolkit)}
    return {}


def _toolkit_in(files: JobFiles, vendor: str, home: str) -> Toolkit | None:
    if vendor == ROCM:
        stated = versions.numbered(ROCM, files.text(f"{home}/.info/version", 100))
    elif found := _CUDA_VERSION_FILE.search(files.text(f"{home}/version.json") or files.text(f"{home}/version.txt")):
        stated = versions.numbered(CUDA, found[1])
    else:
        stated = _cuda_headers_in(files, home)
    named = versions.from_folder(files.resolve(home)) if files.names(home) else None
    return stated or (named if named and named.vendor == vendor else None)


def _cuda_headers_in(files: JobFiles, home: str) -> Toolkit | None:
    for folder in (home, *(f"{home}/targets/{name}" for name in sorted(files.names(f"{home}/targets")))):
        if found := _CUDA_HEADER.search(files.text(f"{folder}/include/cuda_runtime_api.h", 32768)):
            major, rest = divmod(int(found[1]), 1000)
            return Toolkit(CUDA, (major, rest // 10))
    return None

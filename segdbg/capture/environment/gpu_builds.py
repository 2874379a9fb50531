"""Which CUDA or ROCm a library was built for, from the file alone."""

import posixpath
import re
import struct
from collections.abc import Mapping

from segdbg.frames import toolkit_versions as versions
from segdbg.frames.toolkit_versions import CUDA, ROCM, Toolkit
from segdbg.linux.job_files import JobFiles
from segdbg.native.elf.elf_file import DT_NEEDED, DT_RPATH, DT_RUNPATH, Elf

_FATBIN_BYTES = 1 << 18  # the section can hold gigabytes
_COMMENT_BYTES = 4096
# A cubin is an ELF file for the machine EM_CUDA (0xBE). In ABI 7, its e_version is the toolkit's: 118 for CUDA 11.8.
_CUBIN = re.compile(rb"\x7fELF\x02\x01\x01.(?P<abi>.)\0{7}..\xbe\0(?P<version>.{4})", re.DOTALL)
_ABI_7_TOOLKITS = range(80, 130)
_COMPILER_NOTE = re.compile(rb"Cuda compilation tools, release (\d+\.\d+), V")
_ROCM_COMPILER = re.compile(rb"\broc-(\d+\.\d+(?:\.\d+)?)")
_GPU_LIBRARY = re.compile(r"lib(cu(da|blas|dnn|fft|pti|rand|solver|sparse)|nvrtc|nccl|amdhip|hip|hsa|roc(?!ks)|rccl)")
_CUDA_NUMBERED = re.compile(r"lib(?:cublas|cublasLt|nvrtc|cupti)\.so\.(1\d)\b")  # their soname has CUDA's major


def built_for(files: JobFiles, path: str, package_version: str | None, environ: Mapping[str, str]) -> Toolkit | None:
    """The compiler's own marks count most, then what the library links, then names that only hint."""
    elf = Elf(lambda offset, size: files.read(path, size, offset))
    needed = elf.dynamic_strings(DT_NEEDED)
    has_device_code = any(map(elf.section, (".nv_fatbin", ".hip_fatbin")))
    build_folder = versions.extension_build_folder(path, environ)
    uses_gpu = has_device_code or any(_GPU_LIBRARY.match(name) for name in needed)
    # A cluster's modules put the toolkit's folder in the run path of everything built there,
    # and ROCm's clang also compiles plain CPU code.
    for_gpu = uses_gpu or build_folder is not None or versions.tool_variable(path, environ) is not None
    clues = [_from_device_code(elf.contents(elf.section(".nv_fatbin"), _FATBIN_BYTES))]
    if for_gpu and (compiler := _ROCM_COMPILER.search(elf.contents(elf.section(".comment"), _COMMENT_BYTES))):
        clues.append(versions.numbered(ROCM, compiler[1].decode()))
    clues += map(versions.from_runtime_name, needed)
    clues += (versions.numbered(CUDA, found[1]) for found in map(_CUDA_NUMBERED.match, needed) if found)
    clues.append(versions.from_wheel(package_version))
    if for_gpu:
        run_paths = ":".join(elf.dynamic_strings(DT_RPATH, DT_RUNPATH))
        clues += map(versions.from_folder, run_paths.split(":"))
    found = versions.most_exact(clues)
    if found is None and build_folder and uses_gpu:
        return versions.from_tag(posixpath.basename(posixpath.dirname(build_folder)))  # py311_cu118
    return found


def _from_device_code(fatbin: bytes) -> Toolkit | None:
    """None where the cubins are compressed."""
    if note := _COMPILER_NOTE.search(fatbin):
        return versions.numbered(CUDA, note[1].decode())
    for cubin in _CUBIN.finditer(fatbin):
        (version,) = struct.unpack("<I", cubin["version"])
        if cubin["abi"] == b"\x07" and version in _ABI_7_TOOLKITS:
            return Toolkit(CUDA, divmod(version, 10))
    return None

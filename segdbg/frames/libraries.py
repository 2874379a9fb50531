"""Well-known native libraries, told by their file names."""

import re
from functools import lru_cache

_SUFFIX = re.compile(r"\.(?:so|dylib|dll|pyd|abi3|cpython-[\w-]+)(?:\..*)?$")
# auditwheel adds a hash to a library that it bundles, and the version may stand before `.so`.
_HASHES_AND_VERSION = re.compile(r"(?:-r\d+|-[0-9a-f]{8})*(?:[-.]\d+(?:\.\w+)*)?$")


def any_of(names: str) -> re.Pattern[str]:
    """One pattern from many, which white space separates."""
    return re.compile("|".join(names.split()))


_C_LIBRARY = any_of(r"libc libpthread ld-musl\S* libc\.musl\S* libsystem_\w+ libSystem(?:\.B)?")
# Matched against the whole file name, because an extension may be called `python.cpython-312-x86_64-linux-gnu.so`.
_PYTHON = re.compile(
    r"(?:lib)?python[\d.]*[dmt]*(?:-dbg)?(?:\.so[\d.]*|\.dylib|\.dll|\.exe)?|Python3?|org\.python\.python|com\.apple\.python3?"
)
VDSO = any_of(r"\S*vdso\S*")
C_RUNTIME = any_of(
    rf"{_C_LIBRARY.pattern} {VDSO.pattern} libm libmvec libdl librt ld ld-linux\S* libdyld dyld libdispatch "
    r"(?:com\.apple\.)?(?:Core)?Foundation (?i:ntdll|ucrtbase|kernelbase|kernel32|msvcrt|vcruntime\w+|msvcp\w+)"
)
CXX_RUNTIME = any_of(r"libstdc\+\+ libc\+\+ libc\+\+abi libgcc_s libunwind\S* libobjc\S*")
GUARD = any_of(r"libsegdbg_guard")
PROVOKER = any_of("libsegdbg_provoker")
OWN_PRELOADS = any_of(rf"{GUARD.pattern} {PROVOKER.pattern} libsegdbg_handler")
# Libraries whose manuals allow only one thread inside at a time, whatever each thread works on.
ONE_THREAD_ONLY = any_of(r"libhdf5\w* libnetcdf libmfhdf libarpack libglpk libpdfium")
SANITIZERS = any_of(r"lib(?:[amtl]|hwa|ub)san libclang_rt\S*")
ALLOCATORS = any_of(r"libjemalloc\w* libtcmalloc\w* libmimalloc\w* libtbbmalloc\w* libsystem_malloc")
CRASH_REPORTERS = any_of(
    r"lib[atl]san libubsan libclang_rt\S* vgpreload_\S+ libSegFault libglog libabsl_(?:log|raw_log|failure)\w*"
)
# The bridges by which ctypes and cffi let Python call any C function.
FOREIGN_CALLERS = any_of(r"libffi _ctypes _cffi_backend")

OPENMP = any_of(r"libgomp libomp libiomp5")
THREAD_POOLS = any_of(rf"{OPENMP.pattern} libiomp5md libtbb\d*")
BLAS = any_of(r"lib(?:scipy_)?openblas\w* libmkl_\w+ libblis\w* libc?blas")
CUDA = any_of(
    r"libcuda libcudart libcudnn\w* libcublas\w* libcufft\w* libcusolver\w* libcusparse\w* libcurand "
    r"libnccl libnvrtc libnvinfer\w* libnvidia-\S+"
)
ROCM = any_of(r"libamdhip64 libhsa-runtime64 libhsakmt librocblas libhipblas\w* libMIOpen librccl")
# Environment variables that load a library into the job.
TOOL_LIBRARIES = (
    "LD_PRELOAD",
    "LD_AUDIT",
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "HSA_TOOLS_LIB",
    "OMP_TOOL_LIBRARIES",
    "ROCP_TOOL_LIB",
    "ROCP_TOOL_LIBRARIES",
    "KOKKOS_TOOLS_LIBS",
    "KOKKOS_PROFILE_LIBRARY",
)


def file_name(path: str) -> str:
    """The last part of a Unix or Windows path, whichever system segdbg runs on."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def base_name(path: str | None) -> str:
    """The file's name without the mark that Linux adds to a deleted file."""
    return file_name(path or "").removesuffix(" (deleted)")


@lru_cache(maxsize=4096)
def library_name(path: str | None) -> str:
    """The name without its folder, version, wheel hash or ABI tag: `libgomp` for `…/libgomp-a34b3233.so.1`."""
    return _HASHES_AND_VERSION.sub("", _SUFFIX.sub("", base_name(path)), count=1)


def belongs_to(path: str | None, *families: re.Pattern[str]) -> bool:
    name = library_name(path)
    return any(family.fullmatch(name) for family in families)


def is_c_library(path: str | None) -> bool:
    """Whether it is libc or libpthread, under any of the names that glibc, musl and macOS give them."""
    return belongs_to(path, _C_LIBRARY)


def is_musl(path: str | None) -> bool:
    """Outside Alpine its file is a plain `libc.so`, while glibc's always has a version."""
    return base_name(path) == "libc.so" or (is_c_library(path) and "musl" in base_name(path))


def is_python_library(path: str | None) -> bool:
    """Whether it is libpython or a `python` executable."""
    return bool(_PYTHON.fullmatch(base_name(path)))


def may_be_extension(path: str | None) -> bool:
    """Whether it could be an extension module. Those are named after the module, and other libraries `lib…`."""
    return bool(path) and not base_name(path).startswith("lib")

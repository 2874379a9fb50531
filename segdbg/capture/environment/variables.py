"""The environment variables that a report may hold."""

import re
from collections.abc import Mapping

from segdbg.frames.libraries import TOOL_LIBRARIES
from segdbg.model.printable import storable

MAX_VALUE_LENGTH = 4096

_NAMES = {
    *TOOL_LIBRARIES,
    *("LD_LIBRARY_PATH", "LD_BIND_NOW", "GLIBC_TUNABLES", "LANG", "LC_ALL"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"),
    *("ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS", "RUST_BACKTRACE", "RUST_MIN_STACK"),
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "AMD_SERIALIZE_KERNEL", "AMD_SERIALIZE_COPY"),
    *("TORCH_EXTENSIONS_DIR", "TORCH_CUDA_ARCH_LIST", "TORCH_USE_CUDA_DSA", "TORCH_SHOW_CPP_STACKTRACES"),
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ROCM_ARCH"),
    *("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "NPY_DISABLE_CPU_FEATURES", "NUMBA_THREADING_LAYER"),
    *("TF_ENABLE_ONEDNN_OPTS", "XLA_FLAGS", "JAX_PLATFORMS", "TOKENIZERS_PARALLELISM"),
    *("QT_QPA_PLATFORM", "QT_PLUGIN_PATH", "QT_API", "MPLBACKEND", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"),
    *("NCCL_DEBUG", "NCCL_P2P_DISABLE", "NCCL_IB_DISABLE", "NCCL_SHM_DISABLE", "NCCL_VERSION"),
    "ARROW_DEFAULT_MEMORY_POOL",
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
}
_PREFIXES = (
    *("CUDA_", "CUBLAS_", "CUDNN_", "HIP_", "HSA_", "ROCM_", "ROCR_", "ROCP_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "MALLOC_"),
)
# Python's older switches have no underscore. Other programs use PYTHON_ too, so the newer ones are listed.
_PYTHON_SWITCH = re.compile(
    r"PYTHON[A-Z0-9]+|PYTHON_(?:GIL|JIT\w*|TLBC|CPU_COUNT|FROZEN_MODULES|PERF_JIT_SUPPORT|LAZY_IMPORTS|PRESITE|COLORS"
    r"|BASIC_REPL|DISABLE_REMOTE_DEBUG|THREAD_INHERIT_CONTEXT|CONTEXT_AWARE_WARNINGS)"
)
_SUFFIXES = ("_NUM_THREADS", "_MAX_THREADS", "_MAXIMUM_THREADS")
_SECRET_LOOKING = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASS|PWD|KEY|CREDENTIAL|AUTH|COOKIE|SESSION|PRIVATE|LICEN[CS]E|SIGNATURE|_(PAT|DSN|URL)$",
    re.IGNORECASE,
)


def allowed_variables(environ: Mapping[str, str]) -> dict[str, str]:
    listed = filter(_is_listed, environ)
    return {storable(name): _value(environ[name]) for name in sorted(listed) if not _SECRET_LOOKING.search(name)}


def _is_listed(name: str) -> bool:
    return (
        name in _NAMES or name.startswith(_PREFIXES) or name.endswith(_SUFFIXES) or bool(_PYTHON_SWITCH.fullmatch(name))
    )


def _value(text: str) -> str:
    if len(text) <= MAX_VALUE_LENGTH:
        return storable(text)
    # Cut between a list's items: redaction would not recognise half of a name or a secret.
    return storable(text[: text.rfind(":", 0, MAX_VALUE_LENGTH) + 1]) + "…"

"""Variables that are worth setting, by the package or library that reads them."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from segdbg.frames.libraries import OPENMP, any_of


class Switch(NamedTuple):
    reader: re.Pattern[str]
    """Matches the name of a loaded library or package."""
    variable: str
    values: tuple[str, ...]
    needs: str | None = None
    """A package that must be installed, written as for pip: `cffi`, `numpy>=2.4`."""
    cpu: str | None = None
    """A flag that the processor must have, as /proc/cpuinfo names it."""

    def is_read_by(self, names: Iterable[str]) -> bool:
        return any(map(self.reader.fullmatch, names))

    def suits(self, versions: Mapping[str, str | None], cpu_flags: Collection[str]) -> bool:
        return (not self.cpu or self.cpu in cpu_flags) and (not self.needs or _is_met(self.needs, versions))


def _is_met(requirement: str, versions: Mapping[str, str | None]) -> bool:
    need = Requirement(requirement)
    with suppress(InvalidVersion):
        # A pre-release counts as the release that it leads to.
        return Version(versions.get(need.name) or "").base_version in need.specifier
    return need.name in versions and not need.specifier


_OPENBLAS, _MKL = any_of(r"lib(?:scipy_)?openblas\w*"), any_of(r"libmkl_\w+")
_QT = any_of(r"libQt\dGui")
_RAYON = any_of("polars.* tokenizers lance.* pylance qiskit.* rustworkx")
_ARROW = any_of("pyarrow libarrow")
_AVX512 = "AVX512F AVX512CD AVX512_SKX"


def _numpy(releases: str, avx2: str, avx512: str) -> tuple[Switch, Switch]:
    """numpy warns at a feature that it was not built for, and before 1.25 at one that the processor lacks."""
    both = Switch(any_of("numpy"), "NPY_DISABLE_CPU_FEATURES", (avx512, f"{avx2} {avx512}"), f"numpy{releases}")
    return both._replace(cpu="avx512bw"), both._replace(values=(avx2,), cpu="avx2")


# Of the rows for one variable, the first that suits the job is taken.
SWITCHES = (
    Switch(OPENMP, "OMP_NUM_THREADS", ("1",)),
    Switch(OPENMP, "OMP_STACKSIZE", ("256M",)),
    Switch(any_of("libomp libiomp5"), "KMP_DUPLICATE_LIB_OK", ("TRUE",)),
    Switch(any_of("libomp libiomp5"), "KMP_INIT_AT_FORK", ("FALSE",)),
    Switch(_OPENBLAS, "OPENBLAS_NUM_THREADS", ("1",)),
    Switch(_OPENBLAS, "OPENBLAS_CORETYPE", ("Nehalem",), cpu="sse4_2"),
    Switch(_MKL, "MKL_NUM_THREADS", ("1",)),
    Switch(_MKL, "MKL_THREADING_LAYER", ("GNU", "SEQUENTIAL")),
    *_numpy(">=2.4", "X86_V3", "X86_V4 AVX512_ICL AVX512_SPR"),
    *_numpy(">=2.3", "AVX2 FMA3", f"{_AVX512} AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR"),
    *_numpy(">=1.25", "AVX2 FMA3", f"{_AVX512} AVX512_CLX AVX512_CNL AVX512_ICL"),
    *_numpy(">=1.20", "AVX2 FMA3", _AVX512),
    Switch(any_of("numexpr"), "NUMEXPR_NUM_THREADS", ("1",)),
    Switch(any_of("numba"), "NUMBA_NUM_THREADS", ("1",)),
    Switch(any_of("numba"), "NUMBA_THREADING_LAYER", ("workqueue", "omp")),
    Switch(any_of("numba"), "NUMBA_CPU_NAME", ("generic",)),
    Switch(any_of("numba"), "NUMBA_DISABLE_JIT", ("1",)),
    Switch(_RAYON, "RAYON_NUM_THREADS", ("1",)),
    Switch(any_of(f"{_RAYON.pattern} deltalake"), "RUST_MIN_STACK", (str(256 << 20),)),
    Switch(any_of("polars.*"), "POLARS_MAX_THREADS", ("1",)),
    Switch(any_of("tokenizers"), "TOKENIZERS_PARALLELISM", ("false",), "tokenizers<1"),
    Switch(_ARROW, "ARROW_DEFAULT_MEMORY_POOL", ("system", "mimalloc"), "pyarrow<18"),
    Switch(_ARROW, "ARROW_DEFAULT_MEMORY_POOL", ("system", "jemalloc")),
    Switch(_ARROW, "ARROW_USER_SIMD_LEVEL", ("NONE",)),
    Switch(_ARROW, "ARROW_IO_THREADS", ("1",)),
    Switch(any_of("protobuf"), "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", ("python",)),
    Switch(any_of("grpcio"), "GRPC_ENABLE_FORK_SUPPORT", ("0", "1")),
    Switch(any_of("grpcio"), "GRPC_POLL_STRATEGY", ("poll",)),
    Switch(any_of("torch"), "ATEN_CPU_CAPABILITY", ("default",)),
    Switch(any_of("torch tensorflow.* libdnnl"), "ONEDNN_MAX_CPU_ISA", ("SSE41",), cpu="sse4_1"),
    Switch(any_of("torch"), "PYTORCH_JIT", ("0",)),
    Switch(any_of("torch"), "TORCHDYNAMO_DISABLE", ("1",)),
    Switch(any_of("tensorflow.*"), "TF_ENABLE_ONEDNN_OPTS", ("0",)),
    Switch(any_of("libcuda"), "CUDA_MODULE_LOADING", ("EAGER",)),
    Switch(any_of("libnccl"), "NCCL_P2P_DISABLE", ("1",)),
    Switch(any_of("gevent"), "GEVENT_LOOP", ("libuv", "libev-cffi"), "cffi"),
    Switch(any_of("gevent"), "PURE_PYTHON", ("1",)),
    Switch(any_of("aiohttp"), "AIOHTTP_NO_EXTENSIONS", ("1",)),
    Switch(any_of("multidict"), "MULTIDICT_NO_EXTENSIONS", ("1",)),
    Switch(any_of("yarl"), "YARL_NO_EXTENSIONS", ("1",)),
    Switch(any_of("msgpack"), "MSGPACK_PUREPYTHON", ("1",)),
    Switch(any_of("wrapt"), "WRAPT_DISABLE_EXTENSIONS", ("1",)),
    Switch(any_of("coverage"), "COVERAGE_CORE", ("pytrace",), "coverage>=7.4"),
    Switch(any_of("matplotlib"), "MPLBACKEND", ("Agg",)),
    Switch(any_of("opencv.*"), "OPENCV_FOR_THREADS_NUM", ("1",)),
    Switch(any_of("opencv.*"), "OPENCV_OPENCL_RUNTIME", ("disabled",)),
    Switch(any_of("libblosc2? blosc2? numcodecs"), "BLOSC_NTHREADS", ("1",)),
    Switch(any_of("libgdal"), "GDAL_NUM_THREADS", ("1",)),
    Switch(_QT, "QT_QPA_PLATFORM", ("offscreen",)),
    Switch(any_of("libGL libEGL"), "LIBGL_ALWAYS_SOFTWARE", ("1",)),
)

# Unsetting one of these could send the job to another server, account, folder or GPU.
_WHOLE_NAMES = (
    r"PATH|HOME|USER(NAME)?|LOGNAME|SHELL|PWD|OLDPWD|TERM|TMPDIR|TE?MP|DISPLAY|VIRTUAL_ENV|PYTHONDONTWRITEBYTECODE"
    r"|(AWS|AZURE|GOOGLE|GCS|KRB5|SSH|SSL|XDG|SLURM|PMIX?|CONDA|PIP|SEGDBG)_.*|PG[A-Z]+|MYSQL.*"
)
# These count only as words of a name, since they lie within many others: PORT in SUPPORT, URI in SECURITY.
_WORDS = (
    r"(DB|API|DATA|CACHE|WORK|OUT|LOG|TMP|TEMP|ROOT|BASE|ACCESS|SSH|SERVER|LOCAL)?"
    r"(URL|URI|HOST|ADDR|PORT|DIR|HOME|RANK|PROFILE|KEY|PASS|AUTH|CERT|TOKEN|DRY)"
    r"(S|NAME|FILE|PATH|ID|ESS|ESSES|ECTORY|WORD|WD|PHRASE|RUN|IFICATE|ORITY|ORIZATION)?"
)
_PARTS = r"VISIBLE_DEVICES|WORLD_SIZE|PROXY|ENDPOINT|OFFLINE|CONFIG|SECRET|PASSW|CREDENTIAL|CA_BUNDLE"
NEVER_UNSET = re.compile(rf"{_WHOLE_NAMES}|(.*_)?{_WORDS}\d*(_.*)?|.*({_PARTS}).*", re.IGNORECASE)

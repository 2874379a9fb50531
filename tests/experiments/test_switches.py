"""The packages' own variables are tried only with values that suit the release, the installation and the processor."""

import pytest
from packaging.requirements import Requirement

from segdbg.experiments.cures.switches import SWITCHES
from segdbg.experiments.cures.variables import worth_changing
from segdbg.model.environment import Environment, normalised
from segdbg.model.facts import Module
from tests.analysis.builders import conclude, crash, segv

ARM = ["fp", "asimd"]
AVX2 = ["sse4_1", "sse4_2", "avx2"]
AVX512 = [*AVX2, "avx512f", "avx512bw"]
FEATURES = "NPY_DISABLE_CPU_FEATURES"
SKYLAKE = "AVX512F AVX512CD AVX512_SKX"
ICE_LAKE = f"{SKYLAKE} AVX512_CLX AVX512_CNL AVX512_ICL"


def values_tried(variable, package, version, *, library="_core", cpu=AVX2, installed=None):
    module = Module(path=f"/env/site-packages/{package}/{library}.so", package=package, version=version)
    environment = Environment(cpu_flags=cpu, packages=installed or {package: version})
    report = conclude(crash(segv(0), modules=[module], environment=environment))
    changes = [change for groups in worth_changing(report, [], {}) for group in groups for change in group]
    return [change.value for change in changes if change.name == variable]


@pytest.mark.parametrize(
    ("version", "avx2", "avx512"),
    [
        ("1.21.0", "AVX2 FMA3", SKYLAKE),
        ("1.26.4", "AVX2 FMA3", ICE_LAKE),
        ("2.2.6", "AVX2 FMA3", ICE_LAKE),
        ("2.3.5", "AVX2 FMA3", f"{ICE_LAKE} AVX512_SPR"),
        ("2.4.0rc1", "X86_V3", "X86_V4 AVX512_ICL AVX512_SPR"),
        ("2.10.1+local", "X86_V3", "X86_V4 AVX512_ICL AVX512_SPR"),
    ],
)
def test_numpy_is_given_the_names_that_its_release_and_the_processor_know(version, avx2, avx512):
    assert values_tried(FEATURES, "numpy", version, cpu=AVX512) == [avx512, f"{avx2} {avx512}"]
    assert values_tried(FEATURES, "numpy", version, cpu=AVX2) == [avx2]
    assert values_tried(FEATURES, "numpy", version, cpu=ARM) == []


@pytest.mark.parametrize("version", ["1.18.5", "unknown", None])
def test_numpy_is_given_no_names_if_its_release_is_too_old_or_unknown(version):
    assert values_tried(FEATURES, "numpy", version) == []


def test_the_loaded_release_counts_and_not_another_that_is_installed():
    assert values_tried(FEATURES, "numpy", "2.4.6", installed={"numpy": "1.26.4"}) == ["X86_V3"]


@pytest.mark.parametrize("cffi", ["1.17.0", None])
def test_the_other_loops_of_gevent_are_tried_only_with_cffi(cffi):
    assert values_tried("GEVENT_LOOP", "gevent", "26.4.0", installed={"CFFI": cffi}) == ["libuv", "libev-cffi"]
    assert values_tried("GEVENT_LOOP", "gevent", "26.4.0") == []


def test_an_x86_kernel_of_openblas_is_tried_only_on_x86():
    for cpu, values in (AVX2, ["Nehalem"]), (ARM, []):
        assert values_tried("OPENBLAS_CORETYPE", "scipy", "1.15.0", library="libscipy_openblas", cpu=cpu) == values


@pytest.mark.parametrize(
    ("variable", "package", "version", "values"),
    [
        ("ARROW_DEFAULT_MEMORY_POOL", "pyarrow", "16.1.0", ["system", "mimalloc"]),
        ("ARROW_DEFAULT_MEMORY_POOL", "pyarrow", "25.0.0", ["system", "jemalloc"]),
        ("COVERAGE_CORE", "coverage", "7.3.4", []),
        ("COVERAGE_CORE", "coverage", "7.4.0", ["pytrace"]),
        ("TOKENIZERS_PARALLELISM", "tokenizers", "0.22.1", ["false"]),
        ("TOKENIZERS_PARALLELISM", "tokenizers", "1.0.1", []),
        ("RAYON_NUM_THREADS", "pydantic_core", "2.50.5", []),
        ("RUST_MIN_STACK", "polars", "1.14.0", ["268435456"]),
    ],
)
def test_only_what_makes_a_difference_to_that_release_is_tried(variable, package, version, values):
    assert values_tried(variable, package, version) == values


def test_each_needed_package_is_named_as_it_is_looked_up():
    names = {Requirement(switch.needs).name for switch in SWITCHES if switch.needs}
    assert names == set(map(normalised, names))

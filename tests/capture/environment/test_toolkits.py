"""What a library was built for, and the GPU stack around it."""

import shutil
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.capture.environment.gpu import describe_gpu_stack
from segdbg.model.environment import Environment
from segdbg.model.facts import Module
from tests.capture.environment.trees import SITE, Tree, build, build_runtime


def section(name, data):
    return f'asm(".pushsection {name}\\n.byte {",".join(map(str, data))}\\n.popsection");'


def cubin(abi, version):
    return b"\x7fELF\x02\x01\x01\x33" + struct.pack("<B7xHHI", abi, 2, 190, version)


@pytest.mark.parametrize(
    ("source", "soname", "run_path", "expected"),
    [
        ("", "libcudart.so.11.0", "", "CUDA 11"),
        ("", "libcudart-d0da41ae.so.10.2", "", "CUDA 10.2"),
        ("", "libcudart.so.12", "/usr/local/cuda-12.4/lib64", "CUDA 12.4"),
        ("", "libcudart.so.11.0", "/usr/local/cuda-12.4/lib64", "CUDA 11"),
        ("", "libhipblas.so.3", "/opt/rocm/lib:/opt/rocm/core-7.14/lib", "ROCm 7.14"),
        ("", "libcublas.so.12", "", "CUDA 12"),
        ("", "libamdhip64.so.6", "$ORIGIN:/opt/rocm-6.4.4/lib", "ROCm 6.4.4"),
        ('asm(".ident \\"AMD clang (llvm-project roc-6.4.4 25224)\\"");', "libamdhip64.so.6", "", "ROCm 6.4.4"),
        (section(".nv_fatbin", cubin(7, 118)), None, "", "CUDA 11.8"),
        (section(".nv_fatbin", cubin(8, 1)), None, "", None),
        ("", "libcurl.so.4", "/usr/local/cuda-12.4/lib64", None),
    ],
)
def test_built_for(tree, source, soname, run_path, expected):
    flags = [build_runtime(tree.at("/needed.so"), soname)] if soname else []
    build(tree.at("/ext.so"), source, *flags, *([f"-Wl,-rpath,{run_path}"] if run_path else []))
    assert tree.module("/ext.so").built_for == expected


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_real_nvcc_build(tree):
    tree.write("/k.cu", "__global__ void k(int *p) { *p = 1; }\nvoid go() { k<<<1, 1>>>(0); }")
    subprocess.run(["nvcc", "-shared", "-Xcompiler", "-fPIC", tree.at("/k.cu"), "-o", tree.at("/k.so")], check=True)
    release = subprocess.check_output(["nvcc", "--version"], text=True).split("release ")[1].partition(",")[0]
    assert tree.module("/k.so").built_for == f"CUDA {release}"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.1+cu118", "CUDA 11.8"),
        ("2.5+cu122torch2.1", "CUDA 12.2"),
        ("2.7+cu12torch2.4", "CUDA 12"),
        ("0.6+pt21cu121", "CUDA 12.1"),
        ("2.1+rocm5.7", "ROCm 5.7"),
        ("2.1+cpu", None),
    ],
)
def test_a_wheels_local_version(tree, version, expected):
    tree.wheel("ext", version, ["ext.so"])
    assert tree.module(f"{SITE}/ext.so").built_for == expected


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    return build(folder / "ext.so", "", build_runtime(folder / "needed.so", "libcudart.so.12")).read_bytes()


@given(position=st.integers(-2000, 63), junk=st.binary(min_size=1, max_size=8))
def test_a_damaged_library_never_raises(tmp_path_factory, library, position, junk):
    tree = Tree(tmp_path_factory.mktemp("root"))
    damaged = bytearray(library)
    damaged[position : position + len(junk)] = junk
    assert tree.module(tree.write("/ext.so", bytes(damaged))).built_for in ("CUDA 12", None)


def gpu_stack(tree, modules=(), **environ):
    return describe_gpu_stack(Environment(), str(tree.root), list(modules), environ).gpu


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (Module(path="/l/libcudart.so.12.4.127"), "CUDA 12.4"),
        (Module(path="/l/libcudart.so.12", package="nvidia-cuda-runtime-cu12", version="12.1.105"), "CUDA 12.1"),
        (Module(path="/l/libcudart-d0da41ae.so.11.0", package="other", version="11.4"), "CUDA 11"),
        (Module(path="/l/libamdhip64.so.6.2.60204"), "ROCm 6.2.4"),
        (Module(path="/opt/rocm-5.7.0/lib/libroctracer64.so.4.1.0"), "ROCm 5.7.0"),
        (Module(path="/rocm/lib/libamdhip64.so.6"), "ROCm 6.1.2"),
        (Module(path="/opt/rocm-5.7.0/lib/libother.so"), None),
    ],
)
def test_the_loaded_runtime(tree, module, expected):
    tree.write("/rocm/.info/version", "6.1.2-119\n")
    assert gpu_stack(tree, [module]).runtimes.get(module.path) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cuda = '11.1'\nhip = None\n", "CUDA 11.1"),
        ("cuda: Optional[str] = None\nhip: Optional[str] = '6.2.41133-dd7f'\n", "ROCm 6.2"),
        ("cuda: Optional[str] = None\ngit_version = '12.1'\n", None),
    ],
)
def test_torchs_build_counts_only_when_it_is_loaded(tree, text, expected):
    tree.write(f"{SITE}/torch/version.py", text)
    assert gpu_stack(tree, [Module(path=f"{SITE}/torch/lib/libc10.so")]).framework_built_for == expected
    assert gpu_stack(tree).framework is None


def test_the_installed_toolkit_is_the_one_that_a_build_would_use(tree):
    tree.write("/a/version.json", '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}')
    tree.write("/b/targets/x86_64-linux/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n")
    tree.link("/bin/nvcc", tree.write("/b/bin/nvcc"))
    tree.write("/usr/local/cuda/version.txt", "CUDA Version 10.2.89\n")
    assert gpu_stack(tree, CUDA_HOME="/a", PATH="/bin").installed == {"/a": "CUDA 12.4"}
    assert gpu_stack(tree, PATH="/bin").installed == {"/b": "CUDA 11.8"}
    assert gpu_stack(tree).installed == {"/usr/local/cuda": "CUDA 10.2"}
    assert gpu_stack(tree, CUDA_HOME="/gone/cuda-12.1").installed == {}

"""`toolkit-mismatch` on recorded facts, since no GPU is at hand."""

import pytest

from segdbg.analysis.rules.gpu_toolkits import toolkit_mismatch
from segdbg.model.causes import LIKELY, POSSIBLE
from segdbg.model.environment import Environment, GpuStack
from segdbg.model.facts import Facts, Frame, Module, Thread

BUILD = "/home/a b/.cache/torch_extensions/py311_cu121/quant"
TORCH_CPU = Module(path="/site/torch/lib/libtorch_cpu.so", package="torch", built_for="CUDA 12.1")
TORCH_CUDA = Module(path="/site/torch/lib/libtorch_cuda.so", package="torch", built_for="CUDA 12.1")
CUDART = Module(path="/l/libcudart.so.12")
PLAIN = Module(path="/l/libplain.so")
TORCH = {"framework": "torch", "framework_built_for": "CUDA 12.1", "runtimes": {CUDART.path: "CUDA 12.1"}}


def judge(stack, loaded=(), variables=None, **gpu):
    thread = Thread(crashed=True, frames=[Frame(kind="native", module=module.path) for module in stack])
    environment = Environment(gpu=GpuStack(**gpu), variables=variables or {})
    return toolkit_mismatch(Facts(kind="crash", threads=[thread], modules=[*stack, *loaded], environment=environment))


def extension(built_for):
    return Module(path=f"{BUILD}/quant.so", built_for=built_for)


def wheel(built_for):
    return Module(path="/site/fast/_c.so", package="fast", version="1.0", built_for=built_for)


def test_a_stale_build_is_named_with_the_folder_to_delete():
    finding = judge([extension("CUDA 11.8")], **TORCH, installed={"/cuda": "CUDA 12.1"})
    assert finding.confidence == LIKELY
    assert finding.summary == "quant.so was built for CUDA 11.8, but torch was built for CUDA 12.1"
    assert finding.advice.endswith(f"`rm -rf '{BUILD}'`")
    assert "CUDA_HOME" not in finding.advice


def test_deleting_is_not_enough_while_nvcc_is_the_wrong_one():
    assert "CUDA_HOME" in judge([extension("CUDA 11.8")], **TORCH, installed={"/cuda": "CUDA 11.8"}).advice


def test_the_installed_nvcc_stands_in_for_an_unknown_minor_version():
    assert judge([extension("CUDA 12")], **TORCH, installed={"/cuda": "CUDA 12.6"}).confidence == POSSIBLE
    assert judge([extension("CUDA 12")], **TORCH, installed={"/cuda": "CUDA 12.1"}) is None


@pytest.mark.parametrize("home", ["/home/a`b", "/home/a\nb"])
def test_no_command_deletes_a_folder_whose_name_cannot_be_shown_whole(home):
    built = Module(path=f"{home}/op/op_v1.so", built_for="CUDA 11")
    advice = judge([built], variables={"TORCH_EXTENSIONS_DIR": home}, **TORCH).advice
    assert advice.endswith("so that it is compiled again.")


def test_only_a_build_folder_is_ever_offered_for_deletion():
    variables = {"TORCH_EXTENSIONS_DIR": "/home/a"}
    built, mine = (Module(path=f"/home/a/{name}", built_for="CUDA 11") for name in ("op/op_v1.so", "work/op.so"))
    assert judge([built], variables=variables, **TORCH).advice.endswith("`rm -rf /home/a/op`")
    assert "rm " not in judge([mine], variables=variables, **TORCH).advice


@pytest.mark.parametrize(("built_for", "confidence"), [("ROCm 5.6.0", POSSIBLE), ("ROCm 4.5", LIKELY)])
def test_a_preloaded_tool_for_another_rocm(built_for, confidence):
    tool = Module(path="/opt/tool/libtrace.so.1.10", built_for=built_for)
    runtimes = {"/opt/rocm/lib/libamdhip64.so.5": "ROCm 5.7.0"}
    finding = judge([tool], variables={"HSA_TOOLS_LIB": "/opt/tool/libtrace.so"}, runtimes=runtimes)
    assert finding.confidence == confidence
    assert "ROCm 5.7.0" in finding.summary
    assert "HSA_TOOLS_LIB" in finding.advice


@pytest.mark.parametrize(
    ("stack", "loaded", "confidence"),
    [
        ([wheel("CUDA 11")], [], LIKELY),
        ([wheel("ROCm 6.2")], [], LIKELY),
        ([wheel("CUDA 12.4")], [], POSSIBLE),
        ([CUDART], [wheel("CUDA 11")], POSSIBLE),
        ([CUDART], [wheel("CUDA 12.4")], None),
        ([PLAIN], [wheel("CUDA 11")], None),
        ([TORCH_CPU], [wheel("CUDA 11")], None),
        ([wheel("CUDA 12")], [], None),
        ([wheel("CUDA 12.1")], [], None),
        ([wheel(None)], [], None),
        ([Module(path="/l/libcudnn_ops.so.9", built_for="CUDA 12.6"), TORCH_CUDA], [], None),
    ],
)
def test_confidence_and_look_alikes(stack, loaded, confidence):
    finding = judge(stack, loaded, **TORCH, installed={"/cuda": "CUDA 13.0"})
    assert (finding and finding.confidence) == confidence


def test_a_library_with_its_own_runtime_beside_another_is_fine():
    assert judge([wheel("CUDA 11")], runtimes={"/a/libcudart.so.12": "CUDA 12", "/b/libcudart.so": "CUDA 11"}) is None


def test_a_driver_that_is_too_old():
    finding = judge([CUDART, TORCH_CUDA], **TORCH, driver="470.82.01")
    assert finding.confidence == LIKELY
    assert "525" in finding.advice
    assert judge([wheel("CUDA 12.4")], driver="470.82.01").confidence == POSSIBLE
    assert judge([CUDART], **TORCH, driver="525.60.13") is None
    assert judge([TORCH_CPU], [CUDART], **TORCH, driver="470.82.01") is None
    assert judge([CUDART], [Module(path="/compat/libcuda.so.530.30.02")], **TORCH, driver="470.82.01") is None

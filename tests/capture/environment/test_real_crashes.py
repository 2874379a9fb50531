"""`segdbg run` on crashes in libraries that stand in for GPU code, and in a stripped one."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.capture.environment.trees import build, build_runtime
from tests.harness import crashed_thread, findings, frames

CRASH = 'extern "C" int crash() {\n  return *(volatile int *)8;\n}\n'
LOAD_AND_CRASH = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]][-1].crash()"


def mismatch(report):
    return next(finding for finding in report["findings"] if finding["id"] == "toolkit-mismatch")


@pytest.mark.parametrize("compiler", ["g++", "nvcc"])
@pytest.mark.heavy
def test_a_stale_torch_extension(segdbg, tmp_path, compiler):
    torch = build(tmp_path / "site-packages" / "torch" / "lib" / "libc10.so")
    (torch.parents[1] / "version.py").write_text("cuda: Optional[str] = '10.2'\n")
    extension = tmp_path / "torch_extensions" / "py311_cu102" / "quant" / "quant.so"
    build(extension, CRASH, build_runtime(tmp_path / "libcudart.so.12", "libcudart.so.12"), f"-Wl,-rpath,{tmp_path}")
    if compiler == "nvcc":
        if not shutil.which("nvcc"):
            pytest.skip("needs nvcc")
        (tmp_path / "quant.cu").write_text("__global__ void kernel() {}\n" + CRASH)
        subprocess.run(["nvcc", "-shared", "-Xcompiler", "-fPIC", tmp_path / "quant.cu", "-o", extension], check=True)
    finding = mismatch(segdbg.crash(sys.executable, "-c", LOAD_AND_CRASH, torch, extension))
    assert finding["confidence"] == "likely"
    assert finding["summary"].endswith("but torch was built for CUDA 10.2")
    assert finding["advice"].endswith(f"`rm -rf {extension.parent}`")


@pytest.mark.parametrize(("built_for", "confidence"), [("5.6.0", "possible"), ("5.7.0", None)])
def test_a_preloaded_tool_built_for_another_rocm(segdbg, tmp_path, built_for, confidence):
    runtime = build_runtime(tmp_path / "rocm" / "lib" / "libamdhip64.so.5.7.50700", "libamdhip64.so.5")
    tool = build(tmp_path / "libtrace.so", CRASH, f"-Wl,-rpath,/opt/rocm-{built_for}/lib")
    report = segdbg.crash("env", f"LD_PRELOAD={tool}", sys.executable, "-c", LOAD_AND_CRASH, runtime, tool)
    assert findings(report).get("toolkit-mismatch") == confidence


def test_symbols_name_a_stripped_library_at_capture_and_later(segdbg, tmp_path):
    source = (
        '#line 1 "/src/a.cpp"\nstatic int peek(int *p) {\n  return *p;\n}\nextern "C" int crash() { return peek(0); }'
    )
    debug = build(tmp_path / "debug" / "liba.so", source, "-g", "-Wl,--build-id")
    subprocess.run(["strip", debug, "-o", tmp_path / "liba.so"], check=True)
    job = (sys.executable, "-c", LOAD_AND_CRASH, tmp_path / "liba.so")
    assert frames(crashed_thread(segdbg.crash(*job)), "native")[0]["function"] is None
    later = json.loads(segdbg("show", "--symbols", debug.parent, "--format", "json").stdout)
    shutil.rmtree(segdbg.out)
    for report in (later, segdbg.crash(*job, options=["--symbols", debug.parent])):
        top = frames(crashed_thread(report), "native")[0]
        assert (top["function"], top["file"], top["line"]) == ("peek(int*)", "/src/a.cpp", 2)
        assert report["culprit"]["function"] == "peek(int*)"

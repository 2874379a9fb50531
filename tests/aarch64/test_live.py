"""Real crashes on aarch64, by every way in. `make test-aarch64` runs them under emulation."""

import platform
import resource
import subprocess
from pathlib import Path

import pytest

from tests.aarch64.crashes import CRASHES, build_library, check, command_for

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="it needs an aarch64 machine")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("native"))


@pytest.fixture(params=CRASHES)
def crash(request):
    features = Path("/proc/cpuinfo").read_text().split()
    if request.param == "newer cpu" and "mops" in features:
        pytest.skip("this CPU has the instruction")
    return CRASHES[request.param]


def test_a_crash(segdbg, library, launcher, crash):
    check(segdbg.crash(*command_for(crash, segdbg, library), options=["--launcher", launcher]), crash)


def test_a_core_from_beneath_faulthandler(segdbg, library, crash):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core" or "MOPS" in crash.words:
        pytest.skip("the kernel's cores go elsewhere, or the CPU's features are needed")
    python, script = command_for(crash, segdbg, library)
    subprocess.run(
        [python, "-X", "faulthandler", script],
        cwd=segdbg.folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY)),
    )
    segdbg("core", *segdbg.folder.glob("core*"))
    check(segdbg.report(), crash)

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import SEGDBG

# Launchers listen on every interface and look names up, so they get a network with nothing on it but loopback.
# The PID namespace ends whatever they leave behind.
_NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_LOOPBACK_ONLY = 'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && "$@"; exit $?'


@pytest.fixture
def jobs(monkeypatch):
    """Puts the jobs' environment first on PATH, and returns its `bin`."""
    if not (venv := os.environ.get("SEGDBG_TEST_JOBS_VENV")):
        pytest.skip("SEGDBG_TEST_JOBS_VENV is not set; `make test-all` sets it")
    programs = Path(venv) / "bin"
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return programs


@pytest.fixture
def offline(segdbg, jobs):
    """Runs a command to its end with no network but loopback. Its stderr goes with its stdout."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = [*_NAMESPACES, *as_root, "sh", "-c", _LOOPBACK_ONLY, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs `ip` and the right to make namespaces")

    def run(*command, env=None):
        process = segdbg.start(*prefix, *command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
        output, _ = process.communicate(timeout=170)
        return subprocess.CompletedProcess(command, process.returncode, output)

    return run


@pytest.fixture(params=["around", "inside"])
def launch(request, offline):
    """Runs a launcher's job, with one segdbg around the launcher or one in each rank."""

    def run(launcher, *job, env=None):
        watch = [SEGDBG, "run", "--"]
        return offline(*([*watch, *launcher] if request.param == "around" else [*launcher, *watch]), *job, env=env)

    return run

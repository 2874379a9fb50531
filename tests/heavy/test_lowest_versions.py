"""segdbg works with the lowest version of each dependency that it admits."""

import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from tests.harness import ROOT

# Between them, these use every dependency.
TESTS = [
    "capture/test_core.py::test_a_compressed_core_is_told_by_its_content",
    "cli/test_show.py",
    "native/test_debug_files.py",
    "native/test_names.py",
    "render/test_snapshots.py",
    "share/test_secret_samples.py",
]
TEST_TOOLS = ["hypothesis", "jsonschema", "pytest", "pytest-timeout"]


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_the_lowest_versions(tmp_path):
    needed = [each for each in metadata.requires("segdbg") if "extra ==" not in each]
    assert [each for each in needed if ">=" not in each.partition(";")[0]] == []
    lowest = [each.replace(">=", "==", 1) for each in needed]
    oldest = shutil.which("python3.10")
    works = oldest and subprocess.run([oldest, "-c", "import ensurepip"], capture_output=True).returncode == 0
    subprocess.run([oldest if works else sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", ROOT, *lowest, *TEST_TOOLS], check=True)
    subprocess.run([python, "-m", "pytest", "-q", *(f"tests/{each}" for each in TESTS)], cwd=ROOT, check=True)

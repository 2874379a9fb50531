"""segdbg works with the lowest version of each dependency that it admits."""

import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from tests.harness import ROOT

# Between them, these use every dependency.
TESTS = ["capture/test_core.py", "cli/test_show.py", "launch/test_options.py", "native", "render", "storage"]
TEST_TOOLS = ["hypothesis", "jsonschema", "markdown-it-py", "pytest", "pytest-timeout"]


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

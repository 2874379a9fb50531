"""segdbg as users get it: in an environment of its own, with the job in another."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT, crashed_thread, functions

SOURCES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "segdbg", "gdb_scripts")


@pytest.fixture
def copy(tmp_path):
    """A build leaves files where it runs, so it runs on a copy."""
    folder = tmp_path / "copy"
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True)


def new_python(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python"


def check_installed(segdbg, requirement, copy):
    tool, job = new_python(segdbg.folder / "tool"), new_python(segdbg.folder / "job")
    pip("--python", tool, "install", "--no-compile", requirement)
    shutil.rmtree(copy)
    script = segdbg.script("import ctypes\ndef load():\n    ctypes.string_at(0)\nload()\n", "crash.py")
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [tool.with_name("segdbg"), "run", "--guard", "--", job, script]
    done = subprocess.run(command, cwd=segdbg.folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 139, done.stderr
    report = segdbg.report()
    assert report["guard"] == "native" and report["python_frames_from"] == "memory"
    assert report["python_location"]["function"] == "load"
    assert "ffi_call" in functions(crashed_thread(report), "native")


def test_from_a_wheel(segdbg, copy):
    pip("wheel", "--no-deps", "--wheel-dir", segdbg.folder / "wheels", copy)
    (wheel,) = (segdbg.folder / "wheels").iterdir()
    check_installed(segdbg, wheel, copy)


@pytest.mark.heavy
def test_with_no_compiler_only_the_guard_is_missing(segdbg, copy, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    built = segdbg.folder / "built"
    pip("install", "--no-deps", "--no-compile", "--target", built, copy)
    found_first = {"PYTHONPATH": str(built)}
    refused = segdbg("run", "--guard", "--", "true", env=found_first)
    assert refused.returncode == 125 and "Install gcc" in refused.stderr
    doctor = segdbg("doctor", env=found_first)
    assert doctor.returncode == 0 and "Install gcc" in doctor.stdout


@pytest.mark.heavy
def test_from_a_git_url(segdbg, copy):
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Copy"]):
        subprocess.run([*git, *arguments], check=True)
    check_installed(segdbg, f"git+{copy.as_uri()}", copy)

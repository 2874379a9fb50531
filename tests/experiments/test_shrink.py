"""`segdbg shrink` on real crashes."""

import re
import signal
import subprocess
import sys

import pytest

from tests.harness import PROGRAMS, SAMPLES

heavy = pytest.mark.heavy
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def build(folder, source):
    subprocess.run(["g++", "-shared", "-fPIC", "-O1", source, "-o", folder / "lib.so"], check=True)


def test_no_line_runs_that_did_not_in_the_script_or_beside_it(segdbg):
    build(segdbg.folder, SAMPLES / "cpp" / "engine.cpp")
    segdbg.script("def tidy(dry):\n    if not dry:\n        open('harmed', 'w')\n    return 1000", "helper.py")
    source = """
        import ctypes, helper
        dry = False
        dry = True
        def main():
            width = helper.tidy(dry)
            if not dry: open("harmed", "w")
            ctypes.CDLL("./lib.so").run_kernel(width)
        main()
    """
    before = segdbg.script(source).read_text()
    done = segdbg("shrink", "-o", "small.py", "--in-place", "--", sys.executable, "job.py")
    assert done.returncode == 0, done.stderr
    assert "def main" not in (segdbg.folder / "small.py").read_text()
    assert subprocess.run([sys.executable, "small.py"], cwd=segdbg.folder).returncode == -signal.SIGSEGV
    assert not (segdbg.folder / "harmed").exists()
    assert (segdbg.folder / "job.py").read_text() == before


def test_the_script_itself_is_never_overwritten(segdbg):
    segdbg.script("pass")
    assert segdbg("shrink", "-o", "./job.py", "--", sys.executable, "job.py").returncode == 2
    assert segdbg("shrink", "-o", "none/small.py", "--", sys.executable, "job.py").returncode == 2


@heavy
def test_a_long_script(segdbg):
    build(segdbg.folder, SAMPLES / "cpp" / "engine.cpp")
    done = segdbg("shrink", "--", sys.executable, PROGRAMS / "long_pipeline.py", "./lib.so", timeout=170)
    assert len(done.stdout.splitlines()) <= 16
    assert int(re.search(r"in (\d+) runs", done.stderr)[1]) <= 450
    assert subprocess.run([sys.executable, "-c", done.stdout], cwd=segdbg.folder).returncode == -signal.SIGSEGV


@heavy
def test_an_initialisation_stays_though_the_same_function_crashes_without_it(segdbg):
    source = """
        static long *table;
        extern "C" void start() { table = new long[4](); }
        extern "C" long get(int row) { return *(long *)(table[row] + 8); }
    """
    build(segdbg.folder, segdbg.script(source, "table.cpp"))
    script = segdbg.script("import ctypes\nlib = ctypes.CDLL('./lib.so')\nprint('hello')\nlib.start()\nlib.get(1)")
    small = segdbg("shrink", "--", sys.executable, script).stdout
    assert "lib.start()" in small and "hello" not in small


@heavy
def test_a_use_after_free_keeps_its_free(segdbg):
    script = segdbg.script("""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free.argtypes = [ctypes.c_void_p]
        def read(address):
            return ctypes.string_at(address, 8)
        size = int(os.environ.get("SIZE", 1 << 26))
        block = libc.malloc(size)
        read(block)
        libc.free(block)
        read(block)
    """)
    small = segdbg("shrink", "--", sys.executable, script).stdout
    assert all(part in small for part in ("restype", "libc.free(", "string_at"))
    assert "def" not in small and "segdbg" not in small


@heavy
@pytest.mark.parametrize(
    "options", [["-p", "no:legacypath"], ["-p", "xdist", "-n", "2", "--dist", "loadfile"]], ids=["alone", "xdist"]
)
def test_the_fewest_tests(segdbg, options):
    fillers = "".join(f"def test_{number}(): pass\n" for number in range(10))
    segdbg.script(fillers, "test_other.py")
    spoiler, victim = "def test_spoils(): state.append(1)\n", "def test_uses(): state and ctypes.string_at(0)\n"
    segdbg.script(f"import ctypes\nstate = []\n{spoiler}{fillers}{victim}", "test_all.py")
    done = segdbg("shrink", "--", sys.executable, "-m", "pytest", *options, env=NO_PLUGINS)
    assert re.findall(r"\S+::\S+", done.stdout) == ["test_all.py::test_spoils", "test_all.py::test_uses"]


@heavy
def test_a_file_that_does_harm_as_it_is_collected(segdbg):
    segdbg.script("import sys\ndef test_uses(): hasattr(sys, 'spoilt') and __import__('os').abort()", "test_a.py")
    segdbg.script("def test_fine(): pass", "test_b.py")
    segdbg.script("import sys\nsys.spoilt = 1\ndef test_fine(): pass", "test_c.py")
    done = segdbg("shrink", "--", sys.executable, "-m", "pytest", env=NO_PLUGINS)
    assert done.stdout.split()[3:] == ["test_c.py", "test_a.py::test_uses", "--deselect=test_c.py::"]


@heavy
def test_a_command_without_a_script(segdbg):
    done = segdbg("shrink", "--", sys.executable, "-c", "import os; os.abort()")
    assert done.returncode == 2 and "in a script" in done.stderr

"""Native source lines and variables, from debug info in the library or beside it."""

import os
import shutil
import subprocess
import sys
import zipfile
from glob import glob

import pexpect
import pytest

from tests.harness import PROGRAMS, SEGDBG, crashed_thread, fake_gdb, frames, status_of, wait_until

CALL = "import ctypes; ctypes.PyDLL('./libvalues.so').enter(ctypes.py_object({'rows': [1, 2.5]}))"
LINE = "double value = cells.data()[index] * scale + bias;  // CRASH"
needs_printers = pytest.mark.skipif(not glob("/usr/share/gcc*/python/libstdcxx"), reason="needs libstdc++'s printers")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    shutil.copy(PROGRAMS / "values.cpp", folder)
    flags = ["-g", "-O2", "-w", "-shared", "-fPIC", "-Wl,--build-id"]
    subprocess.run(["g++", *flags, "values.cpp", "-o", "libvalues.so"], cwd=folder, check=True)
    return folder


@pytest.fixture
def library(segdbg, built):
    return shutil.copy2(built / "libvalues.so", segdbg.folder)


def frame_of(thread, name):
    return next(frame for frame in frames(thread, "native") if (frame["function"] or "").startswith(name))


def check_weigh(report):
    frame = frame_of(crashed_thread(report), "weigh")
    arguments = frame["arguments"]
    assert frame["source"] == LINE
    assert [arguments[name] for name in ("index", "scale", "bias")] == [str(1 << 42), "0.25", "0.1"]
    assert arguments["tag"] == "{'rows': [1, 2.5]}"
    assert "later" not in frame["locals"]
    return arguments


@needs_printers
def test_containers_are_bounded_and_secrets_stay_out_of_the_bundle(segdbg, library):
    arguments = check_weigh(segdbg.crash(sys.executable, "-c", CALL, options=["--locals", "--bundle"]))
    assert arguments["cells"] == "std::vector of length 1000 [" + "1.5, " * 10 + "...]"
    assert arguments["sizes"] == "std::map with 1 element {'depth': 3}"
    assert arguments["login"].endswith("-> {user = 'bob', password = 'correct-horse-battery'}")
    assert arguments["api_key"] == "'zq81Lm0Pw77xYc'"
    assert arguments["damaged"].endswith("[<unreadable>]")
    text = segdbg("show").stdout
    assert LINE in text and f"index = {1 << 42}" in text
    with zipfile.ZipFile(next(segdbg.out.glob("*/*.zip"))) as bundle:
        posted = b"".join(map(bundle.read, bundle.namelist())).decode()
    assert "correct-horse-battery" not in posted and "zq81Lm0Pw77xYc" not in posted and str(1 << 42) in posted


def test_floats_are_those_of_the_fault_and_not_of_its_handler(segdbg, library, launcher):
    options = ["--locals", "--launcher", launcher]
    check_weigh(segdbg.crash(sys.executable, "-X", "faulthandler", "-c", CALL, options=options))


@pytest.mark.heavy
def test_a_gdb_that_dies_on_the_variables_costs_no_stack(segdbg, library):
    gdb = fake_gdb(segdbg.folder, 'case "$*" in *demangle-style*) ;; *) exit 1;; esac')
    report = segdbg.crash(sys.executable, "-c", CALL, options=["--locals", "--gdb", gdb])
    assert frame_of(crashed_thread(report), "weigh")["source"] == LINE
    assert [gap["what"] for gap in report["gaps"]] == ["native variables"]


def test_a_stripped_library_with_symbols(segdbg, library):
    (segdbg.folder / "debug").mkdir()
    subprocess.run(["objcopy", "--only-keep-debug", library, segdbg.folder / "debug" / "values.debug"], check=True)
    subprocess.run(["strip", library], check=True)
    report = segdbg.crash(sys.executable, "-c", CALL, options=["--locals", "--symbols", "debug"])
    check_weigh(report)
    assert f"index = {1 << 42}" in segdbg("show", "--symbols", "debug").stdout


def test_no_variables_unless_asked_and_no_line_from_a_changed_file(segdbg, library):
    os.utime(library, (1, 1))
    report = segdbg.crash(sys.executable, "-c", CALL)
    frame = frame_of(crashed_thread(report), "weigh")
    assert frame["line"] and (frame["source"], frame["arguments"], frame["locals"]) == (None, None, None)
    assert ["changed after its library was built" in gap["why"] for gap in report["gaps"]] == [True]


@needs_printers
def test_a_snapshot_reads_only_the_stack_that_it_copied(segdbg, library):
    job = segdbg.start(sys.executable, "-c", "import ctypes; ctypes.CDLL('./libvalues.so').wait_for_input(7)")
    job.stdout.readline()
    wait_until(lambda: status_of(job.pid, "State") == "S")
    segdbg("attach", job.pid, "--locals")
    frame = frame_of(segdbg.report()["threads"][0], "wait_for_input")
    assert frame["arguments"] == {"rounds": "7"} and frame["locals"]["queue"] == "<std::vector>"


@pytest.mark.heavy
@needs_printers
def test_the_debug_prompt_has_the_same_printers(segdbg, library):
    command = ["run", "--debug", "--", sys.executable, "-c", CALL]
    environment = os.environ | {"TERM": "dumb"}
    with pexpect.spawn(SEGDBG, command, cwd=segdbg.folder, env=environment, encoding="utf-8", timeout=90) as child:
        for variable, value in (("scale", "0.25"), ("tag", "{'rows': [1, 2.5]}"), ("sizes", "std::map with 1")):
            child.expect_exact("(gdb) ")
            child.sendline(f"print {variable}")
            child.expect_exact(f"= {value}")
        child.sendline("quit")
        child.expect(pexpect.EOF)

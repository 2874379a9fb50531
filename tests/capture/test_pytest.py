"""pytest holds a test's output back, and has its own fault handler."""

import sys

import pytest

TESTS = """
    import os, pytest

    def test_fine():
        os.write(2, b"F0101 00:00:00.000000 1 other.cc:9] Check failed: not this one\\n")

    @pytest.mark.parametrize("shape", ["no rows"])
    def test_load(shape):
        os.write(2, b"F0101 00:00:00.000000 1 table.cc:3] Check failed: rows > 0\\n")
        os.abort()
"""


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 134), (["-n", "2", "--dist", "loadfile", "--max-worker-restart=0"], 1)],
    ids=["alone", "xdist"],
)
def test_the_report_names_the_test_and_has_its_captured_words(segdbg, options, status):
    tests = segdbg.script(TESTS, "test_table.py")
    done = segdbg("run", "--", sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *options, tests.name)
    report = segdbg.report()
    assert done.returncode == status
    assert report["process"]["test"] == "test_table.py::test_load[no rows]"
    assert report["process"]["earlier_tests"] == ["test_table.py::test_fine"]
    assert "After       test_table.py::test_fine" in done.stderr
    assert report["message"].endswith("Check failed: rows > 0")
    assert (report["python_location"]["function"], report["python_location"]["line"]) == ("test_load", 9)
    assert "test_table.py::test_load[no rows]" in done.stderr

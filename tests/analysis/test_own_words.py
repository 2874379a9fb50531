"""An abort's last line is its message if the library that aborted wrote it, in whatever format."""

import sys

import pytest

from tests.capture.environment.trees import build
from tests.harness import findings

SOURCE = r"""
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
static void refuse() { fputs("goodbye: this library has threads of its own\n", stderr); abort(); }
static void complain() { fputs("the ring is broken beyond repair\n", stderr); }
extern const char tables[100000] = {1};
extern "C" {
const char *elsewhere() { return "while loading the next batch"; }
void lets_another_say_why(int) { complain(); abort(); }
void says_why(int slot) { fprintf(stderr, "no room for slot %d in the ring\n", slot); abort(); }
void says_nothing(int) { abort(); }
void forbid_fork(int) { pthread_atfork(refuse, 0, 0); }
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("words") / "libring.so", SOURCE)


def call(segdbg, library, function):
    code = f"import ctypes, os; os.write(2, b'loading the next batch\\n'); ctypes.CDLL({str(library)!r}).{function}(12)"
    return segdbg.crash(sys.executable, "-c", f"{code}; os.fork()", env={"PYTHONHASHSEED": "3"})


def test_its_own_line(segdbg, library):
    report = call(segdbg, library, "says_why")
    assert report["message"] == "no room for slot 12 in the ring" and findings(report) == {"failed-check": "likely"}
    assert report["environment"]["variables"]["PYTHONHASHSEED"] == "3"


def test_the_line_of_a_function_that_has_returned(segdbg, library):
    assert call(segdbg, library, "lets_another_say_why")["message"] == "the ring is broken beyond repair"


def test_the_jobs_log_line_is_not_its_message(segdbg, library):
    report = call(segdbg, library, "says_nothing")
    assert report["message"] is None and findings(report) == {}


def test_a_refusal_to_fork(segdbg, library):
    report = call(segdbg, library, "forbid_fork")
    assert report["message"].startswith("goodbye") and "spawn" in report["findings"][0]["advice"]

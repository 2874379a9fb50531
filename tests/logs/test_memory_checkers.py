"""valgrind's and AddressSanitizer's reports give a `memory_error`."""

import shutil
import subprocess

import pytest

from segdbg.errors import SegdbgError
from segdbg.render.text import render_text
from tests.logs.pastes import LOGS, explain

PROGRAM = """#include <stdlib.h>
char *make(void) { return malloc(16); }
void drop(char *p) { free(p); }
int peek(char *p, int i) { return p[i]; }
int main(int count, char **words) {
    char *p = make();
    switch (*words[1]) {
    case 'u': drop(p); peek(p, 8); break;
    case 'd': drop(p); drop(p); break;
    case 'i': drop(p + 4); break;
    case 'o': peek(p, 18); break;
    case 'b': peek(p, -2); break;
    }
}
"""
# the kind, the offset, whether it was freed, and valgrind's finding
MISUSES = {
    "u": ("use-after-free", 8, True, "use-after-free"),
    "d": ("double-free", 0, True, "double-free"),
    "i": ("invalid-free", 4, False, "invalid-free"),
    "o": ("overflow", 18, False, "buffer-overflow"),
    "b": ("underflow", -2, False, "buffer-overflow"),
}


@pytest.mark.parametrize("checker", ["valgrind", "sanitizer"])
def test_each_misuse_under_the_real_checker(tmp_path, checker):
    under = ["valgrind", "-q"] if checker == "valgrind" else []
    flags = [] if under else ["-fsanitize=address"]
    build = subprocess.run(["cc", "-g", *flags, "-xc", "-", "-o", tmp_path / "job"], input=PROGRAM, text=True)
    if build.returncode or (under and not shutil.which("valgrind")):
        pytest.skip(f"no {checker}")
    for letter, (kind, offset, was_freed, finding) in MISUSES.items():
        report = explain(subprocess.run([*under, tmp_path / "job", letter], capture_output=True, text=True).stderr)
        error = report.memory_error
        assert (error.kind, error.size, error.offset, bool(error.freed)) == (kind, 16, offset, was_freed)
        assert "make" in [frame.function for frame in error.allocated.frames]
        assert report.culprit.function == ("drop" if letter in "di" else "peek")
        assert [each.id for each in report.findings] == [finding if under else "heap-corruption"]
        assert explain(render_text(report)).culprit.function == report.culprit.function


def test_a_pasted_report_says_that_it_lost_its_memory_error():
    def says_so(name):
        return "memory error" in explain(render_text(explain(LOGS[name]))).gaps[0].why

    assert says_so("valgrind") and says_so("asan_stale") and not says_so("gdb")


def test_a_misuse_that_the_process_outlived_is_not_the_stack_of_its_signal():
    report = explain(LOGS["valgrind"])
    assert [frame.line for frame in report.crashed_thread.frames] == [3, 6]
    assert [(each.id, each.confidence) for each in report.findings] == [("use-after-free", "likely")]
    assert "Crashed in  peek" in render_text(report)


@pytest.mark.parametrize(
    "text",
    [
        "Conditional jump or move depends on uninitialised value(s)\n   at 0x4001: f (a.c:1)\n   by 0x4002: g (a.c:2)",
        "16 bytes in 1 blocks are definitely lost in loss record 1 of 1\n   at 0x4001: malloc (in /l/libc.so.6)",
        "Invalid read of size 4\n   at 0x4001: PyObject_Free (in /bin/python3)\n   by 0x4002: g (a.c:2)\n"
        " Address 0x5a3020 is 64 bytes inside a block of size 1,120 free'd\n   at 0x4003: free (in /l/libc.so.6)",
    ],
)
def test_valgrinds_other_complaints_are_no_crash(text):
    with pytest.raises(SegdbgError):
        explain("".join(f"==41== {line}\n" for line in text.splitlines()))

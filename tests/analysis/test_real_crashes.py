"""Real crashes that only look like a cause, and the signatures of real crashes."""

import subprocess
import sys

import pytest

from tests.harness import findings

LIBRARY = r"""
#include <cassert>
#include <cstdlib>
#include <cstring>
#include <alloca.h>
#include <signal.h>
#include <sys/mman.h>
char *volatile nothing;
volatile long sink;
static inline __attribute__((always_inline)) void measure() { sink = std::strlen(nothing); }
extern "C" {
void read_name() { measure(); }
void read_title() { measure(); }
void check(int count) {
    assert(count > 0);
    assert(count < 10);
}
void huge_frame() { *static_cast<volatile char *>(alloca(sink + (1L << 30))) = 0; }
void guard_page() { *static_cast<volatile char *>(mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 0; }
void signal_itself() { raise(SIGSEGV); }
void give_up() { std::abort(); }
void trap() { __builtin_trap(); }
void smash() { *(static_cast<volatile long *>(__builtin_frame_address(0)) + 1) = 0x4141414141414141; }
}
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """One source, built in two folders: with debug info and without."""
    built = []
    for flag in ("-g", "-g0"):
        folder = tmp_path_factory.mktemp("library")
        (folder / "bugs.cpp").write_text(LIBRARY)
        command = ["g++", "-O1", flag, "-shared", "-fPIC", folder / "bugs.cpp", "-o", folder / "libbugs.so"]
        subprocess.run(command, check=True)
        built.append(folder / "libbugs.so")
    return built


def crash_each(segdbg, *calls):
    """Make each (library, call) in a child of its own, and return the reports in that order."""
    lines = ["import ctypes, os"]
    for library, call in calls:
        lines += ["if os.fork() == 0:", f"    ctypes.CDLL({str(library)!r}).{call}; os._exit(0)", "os.wait()"]
    done = segdbg("run", "--", sys.executable, segdbg.script("\n".join(lines)))
    assert len(segdbg.reports()) == len(calls), done.stderr
    return segdbg.reports()


def test_a_signature_tells_bugs_apart_and_not_builds(segdbg, libraries):
    debug, plain = libraries
    calls = [(debug, "read_name()"), (plain, "read_name()"), (plain, "read_title()")]
    calls += [(debug, "check(11)"), (plain, "check(99)"), (plain, "check(0)")]
    name, name_again, title, large, large_again, small = (report["signature"] for report in crash_each(segdbg, *calls))
    assert (name, large) == (name_again, large_again)
    assert len({name, title, large, small}) == 4


def test_faults_that_look_like_others(segdbg, libraries):
    expected = {
        "huge_frame": {"stack-overflow": "certain"},
        "guard_page": {"wild-address": "likely"},
        "signal_itself": {},
        "give_up": {},
        "trap": {"failed-check": "likely"},
        "smash": {"bad-jump": "certain"},
    }
    reports = crash_each(segdbg, *((libraries[1], f"{name}()") for name in expected))
    assert {report["culprit"]["function"]: findings(report) for report in reports} == expected


def test_a_script_that_only_waits_for_its_thread_is_not_shutting_down(segdbg):
    script = segdbg.script("""
        import ctypes, sys, threading

        def work():
            main = threading.main_thread().ident
            while sys._current_frames()[main].f_code.co_name != "_shutdown":
                pass
            ctypes.string_at(0)

        threading.Thread(target=work).start()
    """)
    assert findings(segdbg.crash(sys.executable, script)) == {"null-dereference": "certain"}


def test_nested_imports_are_not_recursion(segdbg):
    for depth in range(400):
        segdbg.script(f"import layer{depth + 1}", f"layer{depth}.py")
    script = segdbg.script("""
        import sys, threading
        sys.setrecursionlimit(100_000)
        threading.stack_size(64 << 10)
        threading.Thread(target=__import__, args=["layer0"]).start()
    """)
    if sys.version_info >= (3, 14):
        pytest.skip("the interpreter checks its own stack")
    finding = segdbg.crash(sys.executable, script)["findings"][0]
    assert finding["id"] == "stack-overflow" and "imports were nested" in finding["summary"]
    assert "recurs" not in str(finding)


def test_a_sanitizer_whose_words_go_to_a_file(segdbg):
    source = segdbg.script("int main(int count, char **words) { int few[1] = {0}; return few[count]; }", "bad.c")
    subprocess.run(["gcc", "-fsanitize=address", source, "-o", segdbg.folder / "bad"], check=True)
    report = segdbg.crash("./bad", env={"ASAN_OPTIONS": "abort_on_error=1:symbolize=0:log_path=lost"})
    assert "stack-buffer-overflow" in report["message"]
    assert findings(report) == {"failed-check": "certain"}

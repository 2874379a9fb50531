"""Jobs that call a library built with AddressSanitizer."""

import os
import shutil
import subprocess
import textwrap

import pytest

from segdbg.launch.watch.leak_checkers import checks_leaks
from tests.hangs.scenes import needs_attach
from tests.harness import SEGDBG, crashed_thread, findings, frames, functions

RUNTIME = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
pytestmark = pytest.mark.skipif(not os.path.isabs(RUNTIME), reason="libasan is not installed")

SOURCE = """
#include <stdlib.h>
char *make(void) { return malloc(24); }
void drop(char *block) { free(block); }
int peek(char *block, int index) { return block[index]; }
int stale(void) { char *block = make(); drop(block); return peek(block, 3); }
int beyond(void) { return peek(make(), 24); }
"""


def build(folder, *flags):
    library = folder / "libchecked.so"
    command = ["gcc", "-g", "-fsanitize=address", "-shared", "-fPIC", "-Wl,--build-id", "-xc", "-", "-o", library]
    subprocess.run([*command, *flags], input=SOURCE, text=True, check=True)
    return library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("sanitized"))


@pytest.fixture
def sanitized(job, library):
    """A job's command. The sanitizer's own naming of frames is slow, so it is off unless `options` turn it on."""

    def command(source, options="", library=library):
        variables = [f"LD_PRELOAD={RUNTIME}", f"ASAN_OPTIONS=symbolize=0:{options}"]
        return ["env", *variables, *job(textwrap.dedent(source), library)]

    return command


def callers(stack):
    return functions(stack, "native")[1:3]


def test_an_exit_with_no_signal_is_a_crash_with_the_python_line(segdbg, sanitized, library):
    done = segdbg("run", "--repeat", "3", "--", *sanitized("lib.stale()", "symbolize=1:color=always"))
    report = segdbg.report()
    error = report["memory_error"]
    assert (done.returncode, report["kind"], report["signal"]) == (1, "crash", None)
    assert findings(report) == {"heap-corruption": "certain"}
    assert "it crashed in run 1 of 3" in done.stderr
    assert [frame["line"] for frame in frames(crashed_thread(report), "python")] == [3]
    assert (error["kind"], error["size"], error["offset"]) == ("use-after-free", 24, 3)
    assert (callers(error["freed"]), callers(error["allocated"])) == (["drop", "stale"], ["make", "stale"])
    assert error["freed"]["frames"][1]["module"] == str(library)
    assert "job.py:3" in segdbg("list").stdout
    assert segdbg("bundle").returncode == 0


def test_an_abort_has_the_history_though_the_report_went_to_a_file(segdbg, sanitized, tracer):
    command = sanitized("lib.beyond()", "abort_on_error=1:log_path=elsewhere")
    report = segdbg.crash(*command, options=["--launcher", tracer])
    error = report["memory_error"]
    assert (report["signal"]["name"], findings(report)) == ("SIGABRT", {"heap-corruption": "certain"})
    assert (error["kind"], error["offset"], error["freed"]) == ("overflow", 24, None)
    assert callers(error["allocated"]) == ["make", "beyond"]


def test_symbols_name_the_history_of_a_stripped_library(segdbg, sanitized, library):
    stripped = shutil.copy(library, segdbg.folder / "libstripped.so")
    subprocess.run(["strip", stripped], check=True)
    report = segdbg.crash(*sanitized("lib.stale()", library=str(stripped)), options=["--symbols", library.parent])
    assert [frame["line"] for frame in report["memory_error"]["freed"]["frames"][1:3]] == [4, 6]


def test_a_thread_of_a_child_counts_as_an_abort(segdbg, sanitized):
    source = """
        if os.fork() == 0:
            threading.Thread(target=lambda: lib.stale()).start()
            signal.pause()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    done = segdbg("run", "--fail-on-crash", "--", *sanitized(source, "detect_leaks=0:exitcode=9"))
    report = segdbg.report()
    assert (done.returncode, done.stdout, report["process"]["is_child"]) == (134, "9\n", True)
    assert functions(crashed_thread(report), "python")[0] == "<lambda>"


def test_a_fault_that_the_sanitizer_catches_is_reported_once_as_itself(segdbg, sanitized):
    report = segdbg.crash(*sanitized("lib.peek(None, 8)"))
    assert (report["signal"]["name"], report["signal"]["handler"]) == ("SIGSEGV", "exited")


@pytest.mark.parametrize("options", ["detect_leaks=0", "detect_leaks=1"])
def test_other_exits_are_no_crash_even_after_an_error_that_was_survived(segdbg, sanitized, options):
    recovering = build(segdbg.folder, "-fsanitize-recover=address")
    done = segdbg("run", "--", *sanitized("lib.stale(); sys.exit(1)", f"halt_on_error=0:{options}", recovering))
    assert "heap-use-after-free" in done.stderr
    assert (done.returncode, segdbg.reports()) == (1, [])


def test_segdbg_may_have_the_sanitizer_preloaded_too(segdbg, job, library):
    source = "if os.fork() == 0: lib.stale()\nos.wait(); os._exit(5)"
    done = segdbg("run", "--", *job(source, library), env={"LD_PRELOAD": RUNTIME, "ASAN_OPTIONS": "symbolize=0"})
    assert done.returncode == 5 and "LeakSanitizer" not in done.stderr
    assert callers(segdbg.report()["memory_error"]["freed"]) == ["drop", "stale"]


CHECKED_FOR_LEAKS = """
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
void *idle(void *unused) { for (;;) pause(); }
void *leak(void *unused) { for (int i = 0; i < 10; i++) *(volatile char *)malloc(24) = 1; return NULL; }
int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    puts("ready"), fflush(stdout), getchar();
    if (!strcmp(arguments[1], "leak")) pthread_create(&thread, NULL, leak, NULL), pthread_join(thread, NULL);
    if (!strcmp(arguments[1], "crash")) __lsan_do_recoverable_leak_check(), __lsan_do_recoverable_leak_check(), abort();
}
"""


def build_program(folder, *flags):
    command = ["gcc", "-g", "-w", "-pthread", *flags, "-xc", "-", "-o", folder / "checked"]
    subprocess.run(command, input=CHECKED_FOR_LEAKS, text=True, check=True)
    return folder / "checked"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_program(tmp_path_factory.mktemp("sanitized"), "-fsanitize=address")


@pytest.mark.each_launcher
def test_a_leak_check_passes_under_every_launcher(segdbg, program, launcher):
    done = segdbg("run", "--launcher", launcher, "--", program, "well")
    assert (done.returncode, done.stderr) == (0, "")


def test_under_gdb_a_crash_after_a_leak_check_still_has_a_report(segdbg, program):
    assert segdbg.crash(program, "crash", options=["--launcher", "gdb"])["signal"]["name"] == "SIGABRT"


def test_a_childs_leak_check_ends_as_it_does_without_segdbg(segdbg, program):
    done = segdbg("run", "--", "sh", "-c", f"{program} well; echo $?; {program} leak; echo $?")
    assert done.stdout.split() == ["ready", "0", "ready", "1"] and segdbg.reports() == []
    assert "detected memory leaks" in done.stderr and "fatal error" not in done.stderr


@pytest.mark.parametrize("flags", ["-fsanitize=address -static-libasan", "-fsanitize=leak"])
def test_a_leak_check_works_however_it_was_linked(segdbg, flags):
    done = segdbg("run", "--", build_program(segdbg.folder, *flags.split()), "well")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_leak_check_works_when_it_is_preloaded(segdbg):
    done = segdbg("run", "--", "env", f"LD_PRELOAD={RUNTIME}", "true")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_crash_after_leak_checks_is_still_caught(segdbg, program):
    report = segdbg.crash("sh", "-c", f"{program} crash; true")
    assert "main" in functions(crashed_thread(report), "native") and len(report["threads"]) == 2


@needs_attach
def test_a_leak_check_works_under_attach(segdbg, program):
    running = segdbg.start(program, "well")
    running.stdout.readline()
    assert "waiting for" in segdbg.start(SEGDBG, "attach", "--wait", running.pid).stderr.readline()
    assert running.communicate() == ("", "") and running.returncode == 0


@pytest.mark.parametrize("value", ["0", "false", "no", "1"])
def test_a_program_that_checks_no_leaks_is_not_stopped_at_its_calls(segdbg, program, value):
    running = segdbg.start("env", f"ASAN_OPTIONS=detect_leaks={value}", program, "well")
    running.stdout.readline()
    assert checks_leaks(running.pid) == (value == "1")

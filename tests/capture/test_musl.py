"""C programs on a stripped musl. `make test-musl` runs all the other tests on a Python that is built against it."""

import os
import platform
import shutil
import subprocess

import pytest

from tests.hangs.scenes import look_at, needs_attach, settle, verdict
from tests.harness import PROGRAMS, crashed_thread, findings, frames, functions

pytestmark = pytest.mark.skipif(
    not shutil.which("musl-gcc") or platform.machine() != "x86_64", reason="needs musl on x86-64"
)
COMPILE = ["musl-gcc", "-w", "-g", "-fno-builtin"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("musl") / "program"
    subprocess.run([*COMPILE, PROGRAMS / "on_musl.c", "-o", path], check=True)
    return path


def named(thread):
    return " ".join(filter(None, functions(thread, "native")))


@pytest.mark.parametrize(
    ("how", "stack"),
    [
        ("handler", "raise abort failing_handler <signal handler called> raise crash main"),
        pytest.param("assert", "raise abort __assert_fail failing_compare qsort_r crash main", marks=pytest.mark.heavy),
        pytest.param("printf", "memchr strnlen vfprintf printf crash main", marks=pytest.mark.heavy),
        pytest.param("memcpy", "memcpy crash main", marks=pytest.mark.heavy),
    ],
)
def test_stacks_are_whole_though_musl_has_no_unwind_information(segdbg, program, launcher, how, stack):
    report = segdbg.crash(program, how, options=["--launcher", launcher])
    assert named(crashed_thread(report)) == stack
    assert "waiter" in named(report["threads"][1])
    assert not [gap for thread in report["threads"] for gap in frames(thread, "gap")]
    assert report["environment"]["libc"] == "musl"


def test_a_damaged_stack_full_of_musls_addresses_is_not_followed_to_its_end(segdbg, program):
    thread = crashed_thread(segdbg.crash(program, "scramble", env={"SEGDBG_LOG": "log"}))
    assert thread["frames"][0]["function"] == "scramble" and thread["frames"][-1]["kind"] == "gap"
    assert 64 <= (segdbg.folder / "log").read_text().count("unwind.stacks") < 100


@pytest.mark.parametrize("how", ["overrun", pytest.param("twice", marks=pytest.mark.heavy)])
def test_a_failed_check_in_the_allocator_is_heap_corruption(segdbg, program, how):
    report = segdbg.crash(program, how)
    assert named(crashed_thread(report)) == "free crash main"
    assert findings(report) == {"heap-corruption": "certain"}
    assert "needs glibc" in report["findings"][0]["advice"]


@pytest.mark.parametrize(
    ("after_loading", "name"), [("true", "fail"), pytest.param("cp new.so late.so", None, marks=pytest.mark.heavy)]
)
def test_a_library_that_is_written_late_has_names_unless_it_was_loaded_by_then(segdbg, program, after_loading, name):
    source = segdbg.script("void fail(void) { *(volatile int*)0 = 1; }", "fail.c")
    subprocess.run([*COMPILE, "-shared", source, "-o", segdbg.folder / "new.so"], check=True)
    report = segdbg.crash(program, "library", "cp new.so late.so", env={"AFTER_LOADING": after_loading})
    innermost = crashed_thread(report)["frames"][0]
    assert (innermost["function"], innermost["module"]) == (name, str(segdbg.folder / "late.so"))


@pytest.mark.parametrize("first_line", [None, "#!{program} -x", "#!/usr/bin/env -S program"])
def test_the_guard_is_refused(segdbg, program, first_line):
    command = program
    if first_line:
        command = segdbg.script(first_line.format(program=program))
        command.chmod(0o755)
    done = segdbg("run", "--guard", "--", command, env={"PATH": f"{program.parent}:{os.environ['PATH']}"})
    assert done.returncode == 125 and f"the guard needs glibc, and {command} runs on musl" in done.stderr


@needs_attach
def test_recursive_mutexes_name_their_owners(segdbg, program):
    report = look_at(settle(int(segdbg.start(program, "deadlock").stdout.readline())))
    assert verdict(report) == {"deadlock": "certain"}
    assert [thread.wait.on for thread in report.threads].count("mutex") == 2

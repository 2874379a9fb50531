"""A crash ends the job with its own signal, though another thread is just about to exit with 0."""

import os
import platform
import signal
import subprocess
import sys

import pytest

from tests.harness import PROGRAMS, SEGDBG, crashed_thread, functions, status_of, wait_until

WAYS = pytest.mark.parametrize(("how", "name"), [("read", "SIGSEGV"), ("abort", "SIGABRT")])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "exit_race"
    subprocess.run(["gcc", "-g", "-w", "-pthread", PROGRAMS / "exit_race.c", "-o", path], check=True)
    return path


def assert_reported(segdbg, name):
    report = segdbg.report()
    assert report["signal"]["name"] == name and "crash" in functions(crashed_thread(report), "native")
    return report


def overtaken(segdbg, *command, processes=1):
    """segdbg is stopped until the crashed thread has been killed by the exit."""
    running = segdbg.start(SEGDBG, "run", "--", *command)
    pids = [int(running.stdout.readline()) for _ in range(processes)]
    os.kill(running.pid, signal.SIGSTOP)
    wait_until(lambda: status_of(running.pid, "State") == "T")
    print(end="\n" * processes, file=running.stdin, flush=True)
    wait_until(lambda: all(status_of(pid, "State") == "t" for pid in pids), "the main thread's exit")
    os.kill(running.pid, signal.SIGCONT)
    return running


@WAYS
def test_the_exit_comes_before_the_tracer_has_seen_the_crash(segdbg, program, how, name):
    assert overtaken(segdbg, program, how, "-1").wait() == 128 + signal.Signals[name]
    report = assert_reported(segdbg, name)
    assert report["signal"]["address"] == ("0x30" if how == "read" else None)


@WAYS
def test_two_children_are_overtaken_at_once(segdbg, program, how, name):
    """The kernel keeps only the first SIGCHLD for segdbg."""
    if how == "read" and platform.machine() != "x86_64":
        pytest.skip("only x86-64's registers show a fault")
    script = f'exec 3<&0; {program} {how} -1 <&3 & {program} {how} -1; first=$?; wait $!; echo "$first $?"'
    running = overtaken(segdbg, "sh", "-c", script, processes=2)
    assert running.stdout.read().split() == [str(128 + signal.Signals[name])] * 2
    assert running.wait() == 0 and [report["signal"]["name"] for report in segdbg.reports()] == [name] * 2


def test_threads_that_are_bringing_pages_in_at_the_exit_are_no_crash(segdbg, program):
    done = segdbg("run", "--", "sh", "-c", f"for i in $(seq 30); do {program} touch 500 || echo $?; done")
    assert (done.stdout, segdbg.reports()) == ("", [])


@pytest.mark.parametrize(
    ("wait", "printed"),
    [("os.wait()[1]", "11\n"), ("*os.waitid(os.P_PID, pid, os.WEXITED)[3:]", f"11 {os.CLD_KILLED}\n")],
)
def test_a_parent_sees_the_signal_though_the_exit_came_first(segdbg, program, wait, printed):
    source = f"import os, sys; pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ); print({wait})"
    running = overtaken(segdbg, sys.executable, "-c", source, program, "read", "-1")
    assert (running.stdout.read(), running.wait()) == (printed, 0)
    assert_reported(segdbg, "SIGSEGV")


@pytest.mark.each_launcher
def test_the_exit_comes_as_soon_as_the_crashed_thread_has_stopped(segdbg, program, launcher):
    assert segdbg("run", "--launcher", launcher, "--", program, "read", "-1").returncode == 139
    assert assert_reported(segdbg, "SIGSEGV")["signal"]["address"] == "0x30"


def test_a_parent_sees_the_signal_though_the_exit_fell_due_during_the_capture(segdbg, program):
    script = f'{program} read 200000 & {program} read 200000; first=$?; wait $!; echo "$first $?"'
    assert segdbg("run", "--", "sh", "-c", script).stdout == "139 139\n"


@pytest.mark.heavy
@WAYS
def test_many_races(segdbg, program, launcher, how, name):
    """An exit may get in before the fault, as it may without segdbg. But the status and the report always agree."""
    command = ("run", "--launcher", launcher, "--", program, how)
    statuses = [segdbg(*command, microseconds).returncode for microseconds in range(20, 420, 20)]
    names = [report["signal"]["name"] for report in segdbg.reports()]
    assert names and names == [name] * statuses.count(128 + signal.Signals[name]) == [name] * sum(map(bool, statuses))

"""Looking at a job that is under `segdbg run`, and leaving it running: `attach`, and `--stall`."""

import os
import re
import signal
import subprocess
import sys

import pytest

from segdbg.launch import snapshot_request
from segdbg.launch.job import silence
from segdbg.model.options import ReportOptions
from tests.hangs.scenes import PROGRAMS, hung, needs_attach, settle
from tests.harness import SEGDBG, findings, functions, status_of, wait_until

ECHO = """
    import os, sys
    def serve(secret="kept"):
        print(os.getpid(), flush=True)
        for line in sys.stdin:
            print(eval(line), flush=True)
    serve()
"""
NOBODY = 65534


def served(segdbg, *options, **streams):
    running = segdbg.start(SEGDBG, "run", *options, "--", sys.executable, segdbg.script(ECHO), **streams)
    return running, running.stdout and settle(int(running.stdout.readline()))


@pytest.mark.parametrize("launcher", ["watch", "gdb", "preload"])
def test_attach_is_answered_by_the_running_segdbg(segdbg, launcher):
    running, pid = served(segdbg, "--launcher", launcher, "--out", segdbg.folder / "its-own")
    done = segdbg("attach", pid, "--locals")
    report = segdbg.report()
    assert (done.returncode, report["kind"], report["gaps"]) == (0, "snapshot", []) and "in serve" in done.stdout
    assert {"secret": "'kept'"} in [frame["locals"] for frame in report["threads"][0]["frames"]]
    assert running.communicate("6 * 7\n") == ("42\n", "") and running.returncode == 0
    assert not (segdbg.folder / "its-own").exists()


def test_a_crash_is_still_caught_after_a_snapshot(segdbg):
    running, pid = served(segdbg)
    segdbg("attach", pid)
    running.communicate("__import__('ctypes').string_at(0)\n")
    assert running.returncode == 139 and [report["kind"] for report in segdbg.reports()] == ["snapshot", "crash"]


@pytest.mark.heavy
def test_attaching_to_segdbg_itself_shows_its_job_with_the_stuck_child_first(segdbg):
    running = segdbg.start(SEGDBG, "run", "--", sys.executable, PROGRAMS / "locks.py", "forked")
    child = settle(int(running.stdout.readline()))
    said = segdbg("attach", running.pid).stdout
    assert f"in process {child}" in said.splitlines()[0] and len(segdbg.reports()) == 2


def test_a_stopped_segdbg_is_named_and_the_request_is_withdrawn(segdbg):
    running, pid = served(segdbg)
    running.send_signal(signal.SIGSTOP)
    wait_until(lambda: status_of(running.pid, "State") == "T")
    done = segdbg("attach", pid)
    assert done.returncode and f"kill -CONT {running.pid}" in done.stderr
    running.send_signal(signal.SIGCONT)
    assert running.communicate("1\n") == ("1\n", "") and not segdbg.reports()


def test_a_snapshot_that_fails_is_told_as_such_and_the_job_runs_on(segdbg):
    broken = "import segdbg.cli, segdbg.capture.collect as c; del c.Capture.facts; exit(segdbg.cli.main())"
    running = segdbg.start(sys.executable, "-c", broken, "run", "--", sys.executable, segdbg.script(ECHO))
    done = segdbg("attach", int(running.stdout.readline()))
    assert done.returncode and "could not take the snapshot" in done.stderr
    assert running.communicate("1\n") == ("1\n", "")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_another_user_gets_no_answer(segdbg):
    _, pid = served(segdbg)
    if (child := os.fork()) == 0:
        try:
            os.setresuid(NOBODY, NOBODY, NOBODY)
            os._exit(len(snapshot_request.ask_running_segdbg(pid, ReportOptions(), children=False)))
        finally:
            os._exit(99)
    assert os.waitpid(child, 0)[1] == 0
    assert len(snapshot_request.ask_running_segdbg(pid, ReportOptions(), children=False)) == 1


@needs_attach
@pytest.mark.heavy
@pytest.mark.parametrize("launcher", ["gdb", "preload"])
def test_a_stall_is_diagnosed_under_every_launcher(segdbg, launcher):
    pid = hung(segdbg, "locks.py", "opposite", before=[SEGDBG, "run", "--launcher", launcher, "--stall", 2, "--"])
    # A slow start may count as a stall too.
    report = wait_until(lambda: list(filter(findings, segdbg.reports())))[0]
    assert (report["kind"], report["process"]["pid"], findings(report)) == ("hang", pid, {"deadlock": "certain"})


def test_each_stall_is_reported_once_and_the_job_runs_on(segdbg):
    log = segdbg.folder / "log"
    with log.open("w") as file:  # segdbg's own report goes there too, and is no output of the job's
        running, _ = served(segdbg, "--stall", 0.5, stdout=file, stderr=file)

    def told():
        return log.read_text().count("is left running")

    wait_until(lambda: re.search(r"(?ms)^\d+$.*is left running", log.read_text()))
    print("__import__('time').sleep(2)", file=running.stdin, flush=True)
    wait_until(lambda: "None\n" in log.read_text())
    stalls = told()
    wait_until(lambda: told() > stalls)
    running.communicate("")
    # A slow start may count as a stall too.
    lines = [line for line in log.read_text().splitlines() if line.isdigit() or line == "None" or "left run" in line]
    assert [line[:7] for line in lines[-3:]] == ["segdbg:", "None", "segdbg:"] and lines[-4].isdigit()
    last = segdbg.reports()[-1]
    assert running.returncode == 0 and "No output for 0.5 s" in log.read_text()
    assert (last["kind"], last["process"]["silent_for"]) == ("hang", 0.5)
    assert "serve" in functions(last["threads"][0], "python")


@pytest.mark.parametrize(("stream", "to"), [(1, "pipe"), (1, "file"), (1, "nothing"), (2, "nothing")])
@pytest.mark.heavy
def test_a_job_that_keeps_writing_has_not_stalled(segdbg, stream, to):
    talker = f"i=0; while [ $i -lt 25 ]; do echo $i >&{stream}; i=$((i+1)); sleep 0.1; done"
    with (segdbg.folder / "log").open("w") as file:
        where = {"pipe": subprocess.PIPE, "file": file, "nothing": subprocess.DEVNULL}[to]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, ("stdout", "stderr")[stream - 1]: where}
        done = segdbg("run", "--stall", 1.5, "--", "sh", "-c", talker, capture_output=False, **streams)
    assert done.returncode == 0 and not segdbg.reports()
    assert to != "pipe" or done.stdout.split() == list(map(str, range(25)))


@pytest.mark.heavy
def test_a_job_that_crashes_while_its_stall_is_reported_is_not_said_to_run_on(segdbg):
    script = """
        import ctypes, os, time
        def children():
            return open(f"/proc/{os.getppid()}/task/{os.getppid()}/children").read()
        before = children()
        while children() == before:  # until a capture has begun
            time.sleep(0.001)
        ctypes.string_at(0)
    """
    done = segdbg("run", "--stall", 2, "--", sys.executable, segdbg.script(script))
    assert done.returncode == 139 and "left running" not in done.stderr
    assert "crash" in [report["kind"] for report in segdbg.reports()]


def test_stall_refuses_output_that_it_could_not_see(segdbg):
    done = segdbg("run", "--stall", 5, "--no-capture", "--", "true")
    assert done.returncode == 125 and "Leave --no-capture out" in done.stderr


def test_time_spent_stopped_is_no_silence(monkeypatch):
    clock = iter([0, 3600, *range(3601, 3620)])
    monkeypatch.setattr(silence.time, "monotonic", lambda: next(clock))
    watch = silence.Silence(10, lambda: False)
    assert [watch.has_just_stalled() for _ in range(12)] == [False] * 8 + [True] + [False] * 3

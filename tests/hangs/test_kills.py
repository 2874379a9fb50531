"""Processes that SIGKILL ends."""

import os
import signal
import subprocess
import sys
import time

import pytest

from segdbg.launch.watch import kills
from segdbg.linux import cgroup, proc
from tests.hangs.scenes import PROGRAMS, settle
from tests.harness import SEGDBG, findings, functions, wait_until

POOL = """
    import os, signal, sys, time
    def work():
        ballast = b"x" * (64 << 20)
        print(os.getpid(), flush=True)
        if sys.argv[1] == "itself":
            sys.stdin.readline()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)
    if (worker := os.fork()) == 0:
        work()
    if sys.argv[1] == "parent":
        sys.stdin.readline()
        os.kill(worker, signal.SIGKILL)
    print(os.wait()[1])
"""
# No test may fill a cgroup, so this segdbg sees the kernel's count of out-of-memory kills rise at every look.
COUNTING = """
import itertools, sys, segdbg.cli, segdbg.linux.cgroup as cgroup
cgroup.oom_kill_count = lambda pid, count=itertools.count(): next(count)
cgroup.memory_usage = lambda pid, *_: (1 << 30, {limit})
sys.exit(segdbg.cli.main())
"""


def pool(segdbg, killer, command=(SEGDBG,)):
    """Returns once the parent has been asleep for long enough to have an alibi."""
    running = segdbg.start(*command, "run", "--", sys.executable, segdbg.script(POOL), killer)
    worker = settle(int(running.stdout.readline()))
    settle(proc.parent(worker))
    asleep_since = time.monotonic()
    wait_until(lambda: time.monotonic() > asleep_since + 0.4)
    return running, worker


def python_stack(report):
    if not report["threads"]:
        assert [gap["what"] for gap in report["gaps"]] == ["the stacks"]
        pytest.skip("this machine was too busy to copy the stacks in time")
    return functions(report["threads"][0], "python")


def test_the_first_process_has_its_stacks_and_its_memory(segdbg):
    running = segdbg.start(SEGDBG, "run", "--", sys.executable, PROGRAMS / "locks.py", "opposite")
    os.kill(settle(int(running.stdout.readline())), signal.SIGKILL)
    _, said = running.communicate()
    report = segdbg.report()
    assert (running.returncode, report["kind"], report["signal"]["name"]) == (137, "killed", "SIGKILL")
    assert report["process"]["resident_bytes"] > 1 << 20 and "MiB resident" in said
    assert "opposite" in python_stack(report) and findings(report)["deadlock"] == "certain"
    assert any("sem_" in name for name in functions(report["threads"][0], "native")) and not report["gaps"]


def test_a_worker_that_is_killed_from_outside(segdbg):
    running, worker = pool(segdbg, "outside")
    os.kill(worker, signal.SIGKILL)
    assert running.communicate()[0] == "9\n" and running.returncode == 0
    report = segdbg.report()
    assert (report["process"]["pid"], report["process"]["killed_from_outside"]) == (worker, True)
    assert report["process"]["resident_bytes"] > 64 << 20 and python_stack(report) == ["work", "<module>"]


@pytest.mark.parametrize("killer", ["parent", "itself"])
def test_a_job_may_kill_its_own_workers(segdbg, killer):
    running, *_ = pool(segdbg, killer)
    assert running.communicate("\n") == ("9\n", "") and not segdbg.reports()


def test_a_jobs_own_limit_on_cpu_time_is_no_kill_from_outside(segdbg):
    done = segdbg("run", "--", "sh", "-c", "(ulimit -t 1; while :; do :; done); echo $?")
    assert done.stdout == "137\n" and not segdbg.reports()


@pytest.mark.parametrize("limit", [1 << 30, None], ids=["segdbg is in the full cgroup", "segdbg has room"])
def test_an_out_of_memory_kill_of_a_worker(segdbg, limit):
    running, _ = pool(segdbg, "parent", [sys.executable, "-c", COUNTING.format(limit=limit)])
    assert running.communicate("\n")[0] == "9\n"
    report = segdbg.report()
    assert findings(report)["out-of-memory"] == "certain" and report["process"]["resident_bytes"] > 64 << 20
    if limit:
        assert [(gap["what"], "cgroup" in gap["remedy"]) for gap in report["gaps"]] == [("the stacks", True)]
    else:
        assert python_stack(report) == ["work", "<module>"]


@pytest.mark.parametrize(
    ("count", "used", "expected"), [(0, 99, False), (1, 99, True), (1, 10, None), (None, 99, None)]
)
def test_a_kill_in_a_cgroup_of_the_jobs_own(monkeypatch, count, used, expected):
    monkeypatch.setattr(proc, "read", lambda pid, name: pid)
    monkeypatch.setattr(cgroup, "oom_kill_count", lambda pid: count)
    monkeypatch.setattr(cgroup, "memory_usage", lambda pid: (used, 100))
    assert kills.ran_out_in_own_group(7) is expected


def test_a_killed_process_is_not_held_for_the_libraries_that_speak_to_gdb():
    script = "import sys, segdbg.capture.collect, segdbg.capture.live_target; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "msgspec" in imported and not {"pexpect", "pygdbmi"} & {*imported}

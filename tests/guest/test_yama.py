"""An ordinary user on a kernel with Yama. The levels come in rising order, since the last cannot be left."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import SEGDBG, Segdbg, crashed_thread, functions, status_of, wait_until

NOBODY = 65534
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": "/nonexistent"}}
CRASH = [sys.executable, "-c", "import ctypes\ndef crash(): ctypes.string_at(1)\ncrash()"]
WORKER = [*CRASH[:2], f"import os\nif os.fork(): os.wait()\nelse: exec({CRASH[2]!r})"]
WAITER = [sys.executable, "-c", "import os\ndef wait(): print(os.getpid(), flush=True); input()\nwait()"]


@pytest.fixture
def segdbg():
    """In a folder that the user can reach, as pytest's own are not."""
    folder = Path(tempfile.mkdtemp())
    os.chown(folder, NOBODY, NOBODY)
    command = Segdbg(folder)
    yield command
    command.end_started()
    shutil.rmtree(folder)


def assert_has_stacks(report, function="crash"):
    thread = crashed_thread(report) if function == "crash" else report["threads"][0]
    assert function in functions(thread, "python") and "Py_RunMain" in functions(thread, "native")


def waiting_job(segdbg, *before):
    pid = int(segdbg.start(*before, *WAITER, **AS_USER).stdout.readline())
    wait_until(lambda: status_of(pid, "State") == "S")
    return pid


class AtEveryLevel:
    @pytest.fixture(autouse=True)
    def _set_level(self, _alone_in_the_guest):
        Path("/proc/sys/kernel/yama/ptrace_scope").write_text(str(self.level))

    def assert_refused(self, done, status=1):
        assert done.returncode == status and f"kernel.yama.ptrace_scope is {self.level}" in done.stderr, done.stderr

    def test_run(self, segdbg, launcher):
        done = segdbg("run", "--launcher", launcher, "--", *CRASH, **AS_USER)
        if self.level == 1 or launcher == "preload":
            assert done.returncode == 139, done.stderr
            assert_has_stacks(segdbg.report())
        else:
            self.assert_refused(done, 125)
            assert not segdbg.reports()

    def test_best_effort_has_a_workers_crash(self, segdbg):
        done = segdbg("run", "--best-effort", "--", *WORKER, **AS_USER)
        assert (done.returncode, "using --launcher preload" in done.stderr) == (0, self.level > 1)
        assert_has_stacks(segdbg.report())

    def test_enable(self, segdbg):
        process = segdbg.start(*CRASH[:2], f"import segdbg; segdbg.enable()\n{CRASH[2]}", **AS_USER)
        said = process.communicate()[1]
        assert process.returncode == -11, said
        assert_has_stacks(segdbg.report())

    def test_a_timeout(self, segdbg):
        options = ["--best-effort", "--timeout", "10"]
        running = segdbg.start(SEGDBG, "run", *options, "--", *WAITER, **AS_USER)
        assert running.wait() == 124
        if self.level == 1:
            assert_has_stacks(segdbg.report(), "wait")
        else:
            assert [f"ptrace_scope is {self.level}" in gap["why"] for gap in segdbg.report()["gaps"]] == [True]
            assert "1 thread that could not be read" in running.stderr.read()

    def test_attach_is_refused_with_the_reason(self, segdbg):
        pid = waiting_job(segdbg)
        self.assert_refused(done := segdbg("attach", pid, **AS_USER))
        assert ("ptrace_scope=0" in done.stderr) == (self.level < 3)
        assert status_of(pid, "State") == "S"

    def test_attach_as_root(self, segdbg):
        done = segdbg("attach", waiting_job(segdbg))
        if self.level < 3:
            assert_has_stacks(segdbg.report(), "wait")
        else:
            self.assert_refused(done)

    def test_doctor(self, segdbg):
        done = segdbg("doctor", **AS_USER)
        working = set(re.findall(r"^ok +launcher +--launcher (\w+)", done.stdout, re.MULTILINE))
        if self.level == 1:
            assert (done.returncode, working) == (0, {"watch", "gdb", "preload"}), done.stdout
            assert re.search(r"^note +attach +Yama", done.stdout, re.MULTILINE)
        else:
            assert (done.returncode, working) == (1, {"preload"}), done.stdout
            assert f"ptrace_scope is {self.level}" in done.stdout and "only with --launcher preload" in done.stdout


class TestLevel1(AtEveryLevel):
    level = 1

    def test_attach_to_a_job_under_run(self, segdbg):
        done = segdbg("attach", waiting_job(segdbg, SEGDBG, "run", "--"), **AS_USER)
        assert done.returncode == 0, done.stderr
        assert_has_stacks(segdbg.report(), "wait")


class TestLevel2(AtEveryLevel):
    level = 2


class TestLevel3(AtEveryLevel):
    level = 3

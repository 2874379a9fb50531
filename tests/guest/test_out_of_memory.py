"""Jobs that really fill a cgroup v2, and that the kernel kills."""

import sys
from pathlib import Path

import pytest

from tests.harness import SEGDBG, findings, functions, wait_until

CGROUPS = Path("/sys/fs/cgroup")
LIMIT = 200 << 20
HOG = """
    import os, sys
    def hoard(kept=[]):
        while True:
            kept.append(b"x" * (1 << 20))
    if sys.argv[1] == "worker" and os.fork():
        print(os.wait()[1])
    else:
        hoard()
"""


@pytest.fixture
def cgroup(_alone_in_the_guest, segdbg):
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    folder = CGROUPS / "small"
    folder.mkdir()
    (folder / "memory.max").write_text(str(LIMIT))
    yield folder
    (folder / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (folder / "cgroup.events").read_text())
    folder.rmdir()


def inside(cgroup):
    return ["sh", "-c", f'echo 0 > {cgroup}/cgroup.procs && exec "$@"', "sh"]


def killed_report(segdbg, command, victim):
    running = segdbg.start(*command, sys.executable, segdbg.script(HOG), victim)
    printed, said = running.communicate()
    assert (running.returncode, printed) == ((0, "9\n") if victim == "worker" else (137, "")), said
    report = segdbg.report()
    assert (report["kind"], findings(report).get("out-of-memory")) == ("killed", "certain"), said
    return report


@pytest.mark.parametrize("victim", ["first", "worker"])
def test_with_segdbg_outside_the_cgroup(segdbg, cgroup, victim):
    report = killed_report(segdbg, [SEGDBG, "run", "--", *inside(cgroup)], victim)
    assert report["process"]["resident_bytes"] > LIMIT * 0.8
    assert report["threads"], report["gaps"]
    assert functions(report["threads"][0], "python") == ["hoard", "<module>"]


@pytest.mark.parametrize("victim", ["first", "worker"])
def test_with_segdbg_in_the_full_cgroup(segdbg, cgroup, victim):
    report = killed_report(segdbg, [*inside(cgroup), SEGDBG, "run", "--"], victim)
    resident = report["process"]["resident_bytes"]
    assert resident is None or resident > LIMIT * 0.8
    assert [(gap["what"], "cgroup" in gap["remedy"]) for gap in report["gaps"]] == [("the stacks", True)]
    assert "\noom_kill 1\n" in (cgroup / "memory.events").read_text()


@pytest.mark.parametrize("other", ["gdb", "preload"])
def test_under_the_other_launchers(segdbg, cgroup, other):
    report = killed_report(segdbg, [*inside(cgroup), SEGDBG, "run", "--launcher", other, "--"], "first")
    assert "the stacks" in [gap["what"] for gap in report["gaps"]]

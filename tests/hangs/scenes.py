"""Starts one scene of a program in `programs/`, and looks at it once all of its threads are asleep."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from segdbg.analysis.conclude import analyse
from segdbg.capture.collect import Capture
from segdbg.capture.live_target import live_target
from segdbg.errors import GdbError
from segdbg.launch.watch.pause import paused
from segdbg.linux import proc
from segdbg.linux.process_memory import ProcessMemory
from segdbg.model.options import ReportOptions
from segdbg.model.stop import Reason, Tail
from tests.harness import status_of, wait_until
from tests.interpreters import build_of, found_interpreters

PROGRAMS = Path(__file__).with_name("programs")

needs_attach = pytest.mark.skipif(
    os.geteuid() != 0 and os.path.exists("/proc/sys/kernel/yama"), reason="Yama may refuse to attach"
)
every_python = pytest.mark.parametrize(
    "python",
    [
        pytest.param(
            each, id=build_of(each), marks=() if each == os.path.realpath(sys.executable) else pytest.mark.heavy
        )
        for each in found_interpreters()
    ],
)


def with_package(python, name):
    """The interpreter as it must be named in order to find the package."""
    python = sys.executable if python == os.path.realpath(sys.executable) else python
    if subprocess.run([python, "-c", f"import {name}"], capture_output=True).returncode:
        pytest.skip(f"this interpreter lacks {name}")
    return python


def settle(pid):
    """A thread that waits for the GIL sleeps too, but wakes every 5 ms. So look for longer than that."""
    seen = []

    def is_still():
        seen.append([(status_of(tid, "State"), status_of(tid, "voluntary_ctxt_switches")) for tid in proc.threads(pid)])
        return seen[-8:] == [seen[-1]] * 8 and all(state == "S" for state, _ in seen[-1])

    wait_until(is_still, "the threads to sleep")
    return pid


def hung(segdbg, program, *arguments, python=sys.executable, before=()):
    return settle(int(segdbg.start(*before, python, PROGRAMS / program, *arguments).stdout.readline()))


def look_at(pid):
    """The real capture and analysis. Leaving gdb out makes it quick enough for many scenes."""
    with paused(pid, Reason.SNAPSHOT) as stop, closing(ProcessMemory(pid)) as memory:
        capture = Capture(live_target(stop, memory, pid), ReportOptions(), Tail([], []))
        report = analyse(capture.facts(GdbError("left out", "")))
    assert [gap for gap in report.gaps if gap.what != "native frames"] == []
    return report


def verdict(report):
    return {finding.id: finding.confidence for finding in report.findings}


def line_marked(program, mark):
    lines = (PROGRAMS / program).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))

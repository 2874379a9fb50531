"""What is still told of a deadlock in which one lock has no recorded owner."""

import sys

import pytest

from tests.hangs.scenes import look_at, needs_attach, verdict
from tests.harness import SAMPLES, wait_until
from tests.platform_skips import ON_MUSL

pytestmark = [needs_attach, pytest.mark.skipif(not ON_MUSL, reason="run by `make test-musl`")]


def test_the_gil_against_a_default_mutex(segdbg):
    pid = int(segdbg.start(sys.executable, SAMPLES / "deadlock.py").stdout.readline().split()[1])
    report = wait_until(lambda: (look := look_at(pid)).findings and look)
    assert verdict(report) == {"deadlock": "likely"}
    assert [thread.gil for thread in report.threads] == ["held", "waiting"]

import os
import signal
from types import SimpleNamespace

import pytest

from segdbg.launch import crash_policy
from segdbg.model.stop import SI_TKILL, Context, Fault


@pytest.mark.parametrize(("seconds_later", "is_echo"), [(1, True), (60, False)])
def test_only_a_signal_raised_soon_after_a_childs_death_is_an_echo(monkeypatch, seconds_later, is_echo):
    clock = iter([100, 100 + seconds_later])
    monkeypatch.setattr(crash_policy, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    policy, pid = crash_policy.CrashPolicy(), os.getpid()
    policy.note_child_died(pid, signal.SIGTRAP)
    raised = Fault(pid, Context(0, 0, {}), signal.SIGTRAP, SI_TKILL, sender=pid)
    assert policy.fatal_stop(pid, 0, {}, raised).is_echo == is_echo

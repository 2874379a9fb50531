"""Refusals that a test cannot set up without changing the kernel's settings."""

import pytest

from segdbg.linux.permission import diagnose

USER = {"Pid": "7", "Uid": "1000\t1000\t1000\t1000", "TracerPid": "0", "CapEff": "0", "Seccomp": "0"}
ROOT = USER | {"Uid": "0\t0\t0\t0", "CapEff": "1ffffffffff"}


@pytest.mark.parametrize(
    ("own", "target", "yama", "is_child", "words"),
    [
        (USER, USER, 1, False, "ptrace_scope=0"),
        (USER, USER, 2, True, "ptrace_scope=1"),
        (ROOT, USER, 3, True, "reboot"),
        (USER, ROOT, 1, False, "another user (uid 0)"),
        (USER | {"Seccomp": "2"}, USER, 1, True, "SYS_PTRACE"),
        (ROOT | {"CapEff": "a80425fb"}, USER, 0, False, "--cap-add=SYS_PTRACE"),
        (ROOT | {"CapEff": "a80425fb"}, ROOT, 1, False, "--cap-add=SYS_PTRACE"),
        (ROOT, USER, 2, False, "SELinux"),
    ],
)
def test_the_reason_is_named(own, target, yama, is_child, words):
    refusal = diagnose(own, target, yama, is_child=is_child)
    assert words in refusal.cause + refusal.remedy

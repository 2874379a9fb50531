"""The whole analysis: a failing rule, any facts at all, and the signature."""

import os
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg import debug_log
from segdbg.analysis import conclude as analysis
from segdbg.analysis.diagnosis import RULES
from segdbg.frames.stacks import frame_key
from segdbg.model.causes import Cause
from segdbg.model.facts import Facts, Frame, Gap, Process, Signal, Thread, Wait
from segdbg.model.report import Report
from tests.analysis.builders import (
    ABORT,
    CTYPES,
    EXT,
    IN_EXTENSION,
    LIBC,
    PYTHON,
    STACK_START,
    called_from,
    conclude,
    crash,
    libc,
    mapping,
    native,
    python,
    segv,
    sigabrt,
)


def test_a_rule_that_raises_is_one_gap_however_often_it_is_analysed(monkeypatch, tmp_path):
    def broken_rule(facts):
        raise KeyError("oops")

    monkeypatch.setitem(RULES, Cause.DEADLOCK, broken_rule)
    monkeypatch.setattr(debug_log, "_descriptor", os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT))
    report = analysis.analyse(crash(segv(8), gaps=[Gap(what="locals", why="unreadable")]))
    assert [gap.what for gap in report.gaps] == ["locals", "analysis: broken rule"]
    assert [finding.id for finding in report.findings] == ["null-dereference"]
    assert analysis.analyse(report) == report
    assert "in broken_rule" in (tmp_path / "log").read_text()
    monkeypatch.undo()
    assert [gap.what for gap in analysis.analyse(report).gaps] == ["locals"]


def test_every_cause_has_a_rule_and_a_row_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "causes.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \|.*\|.*\|$", manual, re.MULTILINE)
    assert sorted(rows) == sorted(cause.id for cause in Cause)
    assert set(RULES) == set(Cause)


def some(*values):
    return st.sampled_from([None, *values])


ADDRESSES = some("0x0", "0x8", "0x10000", "0x7ffc00000000", "0x7ffc00000800", "0xffffffffffffffff")
FRAMES = st.builds(
    Frame,
    kind=st.sampled_from(["native", "native", "python", "gap"]),
    function=some("", "abort", "free", "ffi_call", "PyList_New", "<module>", "a::b(", "Py_FinalizeEx", "PyInit_x"),
    module=some(LIBC, PYTHON, EXT, "", "libgomp.so.1"),
    file=some("<string>", "<frozen importlib._bootstrap>", "/a/bin/x", ""),
    inlined=st.booleans(),
    sp=ADDRESSES,
    pc=ADDRESSES,
)
THREADS = st.builds(
    Thread,
    tid=some(1, 2),
    crashed=st.booleans(),
    gil=some("held", "waiting", "released"),
    frames=st.lists(FRAMES, max_size=6),
    wait=st.none() | st.builds(Wait, on=st.sampled_from(["gil", "mutex", "futex", "new"]), owner=some(1, 2, 3)),
    stack_start=ADDRESSES,
    stack_end=ADDRESSES,
)
SIGNALS = st.builds(
    Signal,
    name=some("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGKILL"),
    code=some("SI_KERNEL", "SEGV_MAPERR", "SEGV_ACCERR"),
    address=ADDRESSES,
    access=some("write", "execute"),
    instruction=some("", "ret", "idiv %ecx", "movaps %xmm0,(%rax)"),
)


@given(
    st.builds(
        Facts,
        kind=st.sampled_from(["crash", "log", "hang", "killed", "new"]),
        process=st.builds(Process, pid=some(1), forked=some(True), parent_threads=some(4)),
        signal=st.none() | SIGNALS,
        message=some("", "free(): invalid pointer", "Fatal Python error: x", "libgomp: Thread creation failed"),
        threads=st.lists(THREADS, max_size=3),
        mappings=st.sampled_from([[], [mapping(0x7FFC00000000, 0x1000, "r--p")]]),
    )
)
def test_any_facts_give_a_report_that_survives_saving(facts):
    report = conclude(facts)
    assert conclude(msgspec.json.decode(msgspec.json.encode(report), type=Report)) == report


def in_strlen(*frames):
    return crash(segv(0), [*libc("__strlen_avx2"), *frames])


def checked(message):
    return crash(sigabrt(), [*ABORT, *IN_EXTENSION], message=message)


def thrown(kind, what):
    return checked(f"terminate called after throwing an instance of '{kind}'\nwhat(): {what}")


def kernel(name):
    return native(f"void callback_fn<Loop<{name}(Iterator&)::{{lambda(float)#1}}> >(long)")


def overflow_without_unwinding(offset):
    return crash(segv(STACK_START - 8), [native(None, offset=offset, sp=hex(STACK_START)), Frame(kind="gap")])


ONE_BUG = {
    "an overflow that cannot be unwound": (overflow_without_unwinding("0x10"), overflow_without_unwinding("0x99")),
    "a script that was moved and edited": (
        in_strlen(*CTYPES, *called_from(python(file="/a/one.py", line=1, source="libc.strlen(None)"))),
        in_strlen(*CTYPES, *called_from(python(file="/b/two.py", line=9, source="libc.strlen(None)"))),
    ),
    "another address": (crash(segv(8)), crash(segv(0x7F12_0000_0000))),
    "another machine's libc": (in_strlen(*IN_EXTENSION), crash(segv(0), [*libc(None), *IN_EXTENSION])),
    "debug info": (
        in_strlen(*IN_EXTENSION),
        in_strlen(native("helper", inlined=True), native("pkg::work(void)", file="a.cc", line=9), *called_from()),
    ),
    "another install of a stripped wheel": (
        in_strlen(native(None, "/a/libx-1a2b3c4d.so.1", offset="0x10", pc="0x7f10")),
        in_strlen(native(None, "/b/c/libx-1a2b3c4d.so.1", offset="0x10", pc="0x8f10")),
    ),
    "another caller in Python": (in_strlen(*IN_EXTENSION), in_strlen(IN_EXTENSION[0], *called_from(python("other")))),
    "a check's values": (
        checked("/a/x.cc:7] Check failed: n < m (9 vs. 4)"),
        checked("x.cc:7] Check failed: n < m (5 vs. 1)"),
    ),
    "an exception's values": (
        thrown("std::runtime_error", "no /a/b at 12"),
        thrown("std::runtime_error", "no /c at 7"),
    ),
}
TWO_BUGS = {
    "two kernels in one template": (in_strlen(kernel("add")), in_strlen(kernel("mul"))),
    "two callers of strlen": (in_strlen(native("a")), in_strlen(native("b"))),
    "two callers of one helper": (in_strlen(native("copy"), native("a")), in_strlen(native("copy"), native("b"))),
    "two lines that call strlen": (
        in_strlen(*CTYPES, *called_from(python(line=1))),
        in_strlen(*CTYPES, *called_from(python(line=2))),
    ),
    "two checks in a function": (checked("x.cc:7] Check failed: n == 1"), checked("x.cc:8] Check failed: n == 2")),
    "two exceptions": (thrown("std::out_of_range", "x"), thrown("std::length_error", "x")),
}


@pytest.mark.parametrize("case", ONE_BUG)
def test_one_bug_has_one_signature(case):
    first, second = ONE_BUG[case]
    assert conclude(first).signature == conclude(second).signature


@pytest.mark.parametrize("case", TWO_BUGS)
def test_two_bugs_have_two_signatures(case):
    first, second = TWO_BUGS[case]
    assert conclude(first).signature != conclude(second).signature


def test_an_address_in_a_jit_name_is_not_part_of_its_key():
    first, second = (Frame(kind="native", function=f"loop_{address:#x}(int)") for address in (0x7F00AB10, 0x7F11CD20))
    assert frame_key(first) == frame_key(second)

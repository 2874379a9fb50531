"""Crashes that look like a known cause, and are not. Neither the finding nor the advice may say that they are."""

import pytest

from segdbg.analysis.conclude import analyse
from segdbg.model.environment import Environment
from segdbg.model.facts import NO_NATIVE_STACK, Frame, Gap, Module
from tests.analysis.builders import (
    ABORT,
    EXT,
    IN_EXTENSION,
    LIBC,
    PID,
    SITE,
    called_from,
    conclude,
    crash,
    found,
    interpreter,
    native,
    python,
    segv,
    sigabrt,
)

COLLECTING = [*interpreter("gc_collect_main"), *called_from()]
NO_GDB = {"gaps": [Gap(what=NO_NATIVE_STACK, why="there is no gdb")]}


def said(report):
    return " ".join(f"{finding.summary} {finding.advice}" for finding in report.findings)


@pytest.mark.parametrize(
    ("function", "message", "remedy"),
    [
        ("Tcl_Panic", "Tcl_AsyncDelete: async handler deleted by the wrong thread", "MPLBACKEND=Agg"),
        ("close_handle", "handle 7 was closed from a different thread", "in one thread"),
    ],
)
def test_a_deletion_in_the_wrong_thread_is_no_damage(function, message, remedy):
    frames = [*ABORT, native(function), native("dealloc"), *COLLECTING]
    report = conclude(crash(sigabrt(), frames, message=message, modules=[Module(path=EXT, package="pkg")]))
    assert [finding.id for finding in report.findings] == ["failed-check", "during-gc"]
    assert remedy in report.findings[0].advice and "damage" not in said(report) and "version" not in said(report)


def test_the_collector_finds_damage_only_where_memory_failed():
    assert "damage that was done earlier" in said(conclude(crash(segv(1 << 40), COLLECTING)))
    assert "damage" not in said(conclude(crash(sigabrt(sender=7), COLLECTING)))


def test_an_import_is_not_suspected_of_anothers_signal():
    importing = called_from(python(file="<frozen importlib._bootstrap>"), python(source="import slow"))
    assert [each.advice for each in conclude(crash(sigabrt(sender=7), importing)).findings][1:] == [None]


@pytest.mark.parametrize(
    ("caller", "advice"),
    [(python("string_at", "/usr/lib/python3.12/ctypes/__init__.py"), "argtypes"), (python(), "what it was given")],
)
def test_without_gdb_libc_is_not_blamed(caller, advice):
    frames, modules = [native(None, LIBC), Frame(kind="gap"), caller], [Module(path=LIBC, package="libc6")]
    (finding,) = analyse(crash(segv(0), frames, modules=modules, **NO_GDB)).findings
    assert advice in finding.advice and "libc6" not in finding.advice


def test_without_gdb_a_missing_caller_is_no_smashed_stack():
    frames = [native(None, None), Frame(kind="gap"), python()]
    assert "NULL function pointer" in said(analyse(crash(segv(0, access="execute"), frames, **NO_GDB)))


def test_a_checkout_has_no_other_version_and_no_other_authors():
    own = Module(path=EXT, package="mine", installer="pip", editable=True, tracker="https://example.org")
    advice = said(conclude(crash(segv(0), modules=[own])))
    assert "your checkout of mine" in advice and "version" not in advice and "example.org" not in advice
    other = Module(path=f"{SITE}/fast/core.so", package="fast")
    advice = said(conclude(crash(segv(0), [native("add", other.path), *IN_EXTENSION], modules=[own, other])))
    assert "what your checkout of mine passes" in advice and "version of fast," in advice


@pytest.mark.parametrize(
    ("named", "sender", "expected"),
    [(PID, None, "sent-by-process"), (PID + 1, None, "failed-check"), (PID, PID, "failed-check")],
)
def test_a_timeout_explains_neither_another_workers_abort_nor_a_workers_own(named, sender, expected):
    frames, output = [*ABORT, native("__assert_fail", LIBC), *IN_EXTENSION], [f"WORKER TIMEOUT (pid:{named})"]
    assert list(found(crash(sigabrt(sender), frames, output_tail=output))) == [expected]


def test_a_second_openssl_does_not_explain_a_fault_in_the_first():
    copies = [Module(path="/lib/libcrypto.so.3"), Module(path=f"{SITE}/db.libs/libcrypto-0123abcd.so.3")]
    facts = crash(segv(0), [native("EVP_DigestUpdate", copies[0].path), *IN_EXTENSION], modules=copies)
    assert found(facts)["duplicate-runtime"] == "possible"


def test_a_packages_own_library_is_no_tool_for_being_preloaded():
    library = Module(path=f"{SITE}/pkg/libengine.so", package="pkg", installer="pip")
    frames, environment = [native("run", library.path)], Environment(variables={"LD_PRELOAD": library.path})
    assert found(crash(segv(0), frames, modules=[library], environment=environment))["preloaded-library"] == "possible"


def test_a_proto_file_that_is_registered_twice_needs_no_second_protobuf():
    words = "[libprotobuf ERROR descriptor_database.cc:58] File already exists in database: a.proto"
    assert "or one .proto is in two libraries" in said(conclude(crash(sigabrt(), ABORT, message=words)))

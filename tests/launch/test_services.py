"""What a long-running service needs: --on-report, --keep, a line for each crash, and cheap repeats."""

import os
import sys

import pytest
from msgspec.structs import replace

from segdbg import explain, load
from segdbg.launch.job.output import JobOutput
from segdbg.launch.reporting import announcer
from segdbg.launch.reporting.keeping import thinned_out
from segdbg.launch.reporting.notice import Notice
from segdbg.linux.shared_value import SharedValue
from segdbg.model.facts import Repeats
from segdbg.storage import saving
from tests.harness import SEGDBG, fake_gdb

CRASHES_IN_TURN = """
for crash in {}:
    if not (pid := os.fork()):
        crash(0)
    print(pid, os.wait()[1] & 127, flush=True)
"""
NO_GDB = ["--best-effort", "--gdb", "/nowhere"]


def test_the_command_gets_the_folder_and_nothing_else_of_the_report(segdbg, job):
    out = segdbg.folder / "$(touch steered) `touch steered`"
    hook = 'cp "$SEGDBG_REPORT/report.txt" copy; cat; echo said; exit 3'
    done = segdbg("run", *NO_GDB, "--out", out, "--on-report", hook, *job("os.abort()"), input="for the job")
    assert (done.returncode, done.stdout) == (134, "")
    assert "SIGABRT" in (segdbg.folder / "copy").read_text() and not (segdbg.folder / "steered").exists()
    assert "said\n" in done.stderr and "ended with status 3" in done.stderr and "for the job" not in done.stderr


def test_a_command_that_waits_holds_up_neither_the_job_nor_later_reports(segdbg, job):
    os.mkfifo(segdbg.folder / "gate")
    hook = 'test -e seen || read line < gate; basename "$SEGDBG_REPORT" >> seen'
    command = job(CRASHES_IN_TURN.format("[lib.read_at] * 2"))
    running = segdbg.start(SEGDBG, "run", *NO_GDB, "--on-report", hook, *command)
    pids = [running.stdout.readline().split()[0] for _ in range(2)]
    (segdbg.folder / "gate").write_text("go\n")
    assert running.wait() == 0
    assert [name.rpartition("-")[2] for name in (segdbg.folder / "seen").read_text().split()] == pids


def test_keep_removes_this_runs_oldest_but_no_signatures_first(segdbg, job):
    segdbg("run", *NO_GDB, *job("lib.read_at(0)"))
    crashes = "[lib.read_at] * 3 + [lambda _: os.abort()] + [lib.read_at] * 2"
    done = segdbg("run", *NO_GDB, "--keep", "3", *job(CRASHES_IN_TURN.format(crashes)))
    pids = [int(line.split()[0]) for line in done.stdout.splitlines()]
    _earlier_run, *kept = segdbg.reports()
    assert [report["process"]["pid"] for report in kept] == [pids[0], pids[3], pids[5]]
    assert kept[0]["repeats"]["count"] == 3 and kept[1]["time"] < kept[0]["last_repeat"] < kept[2]["time"]


def test_keep_loses_no_count_and_no_signature_whose_first_report_has_gone(tmp_path):
    def saved(repeats=None):
        report = replace(explain("Segmentation fault (core dumped)"), repeats=repeats)
        return str(saving.save(report, "", tmp_path)), "signature"

    gone, first, counting = (str(tmp_path / "gone"), "signature"), saved(), saved(Repeats(count=5, ranks=[2]))
    assert thinned_out([gone, first, counting], 1, SharedValue()) == [first]
    assert list(map(str, tmp_path.iterdir())) == [first[0]]
    assert load(first[0]).repeats == Repeats(count=6, ranks=[2])


def test_attach_runs_the_command_too(segdbg):
    waiting = segdbg.start(sys.executable, "-c", "print(flush=True); input()")
    waiting.stdout.readline()
    segdbg("attach", waiting.pid, "--on-report", 'ls "$SEGDBG_REPORT" > listed')
    assert "report.json" in (segdbg.folder / "listed").read_text()


def test_lines_for_repeats_are_rate_limited_and_none_is_uncounted(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(announcer.time, "monotonic", lambda: now[0])
    with open(tmp_path / "log", "w") as log:
        told = announcer.Announcer(JobOutput(), log)
        for pid in range(100):
            now[0] += 60 * (pid == 99)
            told.announce(Notice("report\n", f"SIGSEGV, in process {pid}", "place", "", "folder", 11))
        told.finish(None)
    lines = [line for line in (tmp_path / "log").read_text().splitlines() if "again" in line]
    assert len(lines) == 11 and "process 1 " in lines[0] + " "
    assert "process 99" in lines[-1] and "88 more" in lines[-1]


def test_repeats_that_are_only_counted_need_no_gdb_but_another_caller_does(segdbg, job):
    gdb = fake_gdb(segdbg.folder, "echo >> started")
    command = job(CRASHES_IN_TURN.format("[lib.read_at] * 15 + [lambda _: lib.read_at(0)]"))
    done = segdbg("run", "--gdb", gdb, *command)
    reports = segdbg.reports()
    assert (len(reports), reports[0]["repeats"]["count"]) == (11, 5)
    assert len((segdbg.folder / "started").read_text()) == 11
    assert "16 processes crashed at 2 places" in done.stderr


@pytest.mark.parametrize(
    ("call", "known", "new"),
    [
        ("{}(0)", "lib.one_caller", "lib.another_caller"),
        ("ctypes.pythonapi.Py_FatalError({})", "b'the disk is full'", "b'a checksum is wrong'"),
    ],
    ids=["callers beyond a large buffer", "dying words"],
)
@pytest.mark.heavy
def test_a_crash_that_only_looks_like_a_known_one_is_reported(segdbg, job, untraced_library, call, known, new):
    crashes = f"[lambda _, each=each: {call.format('each')} for each in [{known}] * 2 + [{new}]]"
    one_is_enough = "import segdbg.model.options as o, segdbg.cli; o.REPORTS_PER_PLACE = 1; segdbg.cli.main()"
    command = job(CRASHES_IN_TURN.format(crashes), untraced_library)
    segdbg.start(sys.executable, "-c", one_is_enough, "run", "--", *command).communicate()
    first, second = segdbg.reports()
    assert first["repeats"]["count"] == 1 and first["signature"] != second["signature"]


def test_the_command_is_told_which_reports_are_their_signatures_first(segdbg, job):
    crashes = "[lib.read_at, lib.read_at, lambda _: os.abort(), lib.read_at]"
    hook = 'printf "$SEGDBG_FIRST" >> firsts'
    done = segdbg("run", *NO_GDB, "--on-report", hook, *job(CRASHES_IN_TURN.format(crashes)), env={"SEGDBG_FIRST": "1"})
    assert (segdbg.folder / "firsts").read_text() == "1010"
    assert done.stderr.splitlines()[-3].startswith("Verdict: SIGSEGV")

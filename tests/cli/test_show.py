"""`segdbg show` and `segdbg list`, as commands."""

import json
import subprocess

import pexpect
import pytest

from segdbg.cli.list import list_reports
from segdbg.errors import SegdbgError
from segdbg.model.facts import Process, Repeats
from segdbg.model.report import Culprit, PythonLocation
from segdbg.render.text import render_text
from segdbg.share.bundle_writing import write_beside
from segdbg.storage import grouping
from segdbg.storage.loading import load
from segdbg.storage.saving import encode, save
from tests.harness import SEGDBG
from tests.render.reports import crash

GOOD = encode(crash())


def at(second, **fields):
    return crash(time=f"2026-03-01T10:15:{second:09.6f}+00:00", **fields)


def test_the_newest_is_found_by_its_own_time(segdbg):
    for second, pid in ((2.1, 9), (2.9, 1), (1, 5)):
        save(at(second, process=Process(pid=pid)), "text", segdbg.out)
    assert "in process 1\n" in segdbg("show").stdout


def test_every_way_to_name_a_report(segdbg, monkeypatch):
    monkeypatch.chdir(segdbg.folder)
    folder = save(crash(), "text", segdbg.out)
    for path in (folder, folder / "report.json", folder / "report.txt", segdbg.out, folder.relative_to(segdbg.out)):
        assert load(path)[0] == crash()
    assert segdbg("show", "/dev/stdin", input=GOOD.decode()).stdout == render_text(crash())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "r.json").write_text(GOOD.decode(), encoding=encoding, newline="\r\n")
    assert load(tmp_path / "r.json")[0] == crash()


BAD_REPORTS = {
    "empty": (b"", "damaged: it is empty"),
    "cut off": (GOOD[:500], "damaged"),
    "not UTF-8": (GOOD.replace(b"train.py", b"\xff"), "damaged"),
    "wrong type": (GOOD.replace(b'"tid": 4121', b'"tid": "x"'), r"damaged.*threads\[0\].tid"),
    "a log": (b"Segmentation fault", "not a segdbg report"),
    "other JSON": (b'{"kind": "Pod"}', "not a segdbg report"),
    "a list": (b"[]", "not a segdbg report"),
    "newer": (b'{"schema_version": 2, "threads": 5}', "format 2, which is newer"),
    "nested": (b'{"schema_version": 1, "kind": "x", "x": ' + b"[" * 40 + b"]" * 40 + b"}", "nested deeper"),
    "very nested": (b'{"schema_version": 1, "x": ' + b"[" * 200_000, "nested deeper"),
    "crowded": (b'{"schema_version": 1, "kind": "x", "threads": [' + b"{}," * 1_100_000 + b"{}]}", "objects and lists"),
    "one long string": (GOOD.replace(b"train.py", b"ab " * 3_000_000, 1), "8 MB in one string"),
}
MANY = 1_100_000
CROWDED_FIELDS = {
    "lines": lambda: {"output_tail": ["ab"] * MANY},
    "lines in one string": lambda: {"message": "a\n" * MANY},
    "numbers": lambda: {"repeats": {"ranks": [1] * MANY}},
    "keys": lambda: {"environment": {"limits": dict.fromkeys(range(MANY))}},
    "a later segdbg's field": lambda: {"later": [0] * MANY},
    "the version": lambda: {"schema_version": [0] * MANY},
}


@pytest.mark.parametrize("case", CROWDED_FIELDS)
@pytest.mark.heavy
def test_millions_of_small_values_are_refused(tmp_path, capsys, case):
    (tmp_path / "report.json").write_text(json.dumps(json.loads(GOOD) | CROWDED_FIELDS[case]()))
    with pytest.raises(SegdbgError, match="limit of 1,000,000 lines"):
        load(tmp_path)
    list_reports(tmp_path)
    assert "limit of 1,000,000 lines" in capsys.readouterr().err


def test_many_frames_and_commas_in_text_are_within_the_limits(tmp_path):
    report = crash(crash().threads[0].frames * 30_000, message='\\",[' * MANY)
    assert load(save(report, "text", tmp_path))[0] == report


@pytest.mark.parametrize("case", BAD_REPORTS)
def test_a_bad_report_is_refused_with_its_cause(tmp_path, case):
    data, cause = BAD_REPORTS[case]
    (tmp_path / "report.json").write_bytes(data)
    with pytest.raises(SegdbgError, match=cause):
        load(tmp_path)


def test_brackets_in_text_are_not_nesting(tmp_path):
    report = crash(message='\\"' + "[{" * 100 + "\\", output_tail=["]", '"['])
    assert load(save(report, "text", tmp_path))[0] == report


@pytest.mark.parametrize("arguments", [(), ("missing.zip",)])
def test_nothing_to_show(segdbg, arguments):
    done = segdbg("show", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines()) >= 2) == (1, "", True)
    assert done.stderr.startswith("segdbg: ")


def test_what_a_later_segdbg_adds_is_ignored_and_kept(segdbg):
    later = json.loads(GOOD) | {"weather": {"rain": [1.5]}, "kind": "meltdown"}
    later["threads"][0]["frames"][0] |= {"kind": "wasm", "column": 7}
    (segdbg.folder / "later.json").write_text(json.dumps(later))
    assert "mesh::Grid::refine" in segdbg("show", "later.json").stdout
    assert json.loads(segdbg("show", "later.json", "--format", "json").stdout) == later


def test_stdout_that_is_not_utf8(segdbg):
    save(crash(message="界"), "text", segdbg.out)
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    text = segdbg("show", env=ascii_only).stdout
    assert "libmesh.so - mesh 2.1.0" in text
    assert r"\u754c" in text
    assert "界" in segdbg("show", "--format", "markdown", env=ascii_only, encoding="utf-8").stdout


def test_stdout_that_is_closed_early(segdbg):
    save(crash(output_tail=["a line of output"] * 20_000), "text", segdbg.out)
    process = segdbg.start(SEGDBG, "show", "--all", stdin=subprocess.DEVNULL)
    assert process.stdout.readline().startswith("SIGSEGV")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(segdbg, variables, coloured):
    save(crash(), "text", segdbg.out)
    shown = pexpect.run(f"{SEGDBG} show", cwd=segdbg.folder, env={"TERM": "xterm"} | variables)
    assert b"SIGSEGV" in shown
    assert (b"\x1b[" in shown) == coloured


def test_list_groups_reports_and_bundles_and_skips_the_damaged(segdbg):
    def rank(number, second, **fields):
        return at(second, process=Process(pid=number, rank=number, host=f"gpu-{number % 2}"), **fields)

    late = save(rank(1, 9, repeats=Repeats(count=2, ranks=[2, 3])), "text", segdbg.out)
    early = save(rank(0, 5), "text", segdbg.out)
    write_beside(rank(0, 5), early)
    write_beside(rank(0, 5), segdbg.out)
    stranger = write_beside(rank(7, 1, signature="1-other"), segdbg.out)
    damaged = save(rank(8, 2), "text", segdbg.out) / "report.json"
    damaged.write_bytes(GOOD[:-20])

    done = segdbg("list", segdbg.out, "--format", "json")
    assert json.loads(done.stdout) == [
        {"signature": "1-other", "count": 1, "reports": [str(stranger)]},
        {"signature": "1-refine", "count": 4, "reports": [str(early), str(late)]},
    ]
    assert (done.returncode, f"{damaged} is damaged" in done.stderr) == (0, True)
    text = segdbg("list").stdout
    for part in ("4 × SIGSEGV", "mesh::Grid::refine · mesh 2.1.0", "0-3", "gpu-0, gpu-1", "None is known"):
        assert part in text


def test_list_shows_each_version_and_line_of_a_group(tmp_path, capsys):
    for line, version, python in ((16, "2.10.0", "3.12.1"), (30, "2.9.0", "3.11.7"), (30, "2.9.0", "3.11.7")):
        location = PythonLocation(file="train.py", line=line, function="step")
        culprit, process = Culprit(package="mesh", version=version), Process(python_version=python)
        save(at(line, culprit=culprit, process=process, python_location=location), "text", tmp_path)
    list_reports(tmp_path)
    text = capsys.readouterr().out
    for part in ("mesh 2.9.0, 2.10.0\n", "train.py:16 in step, train.py:30 in step\n", "Python 3.11.7, 3.12.1"):
        assert part in text


def test_list_with_no_reports(segdbg):
    assert segdbg("list", "--format", "json").stdout == "[]\n"
    assert segdbg("list").stdout.startswith("No reports in segdbg-reports.")
    assert segdbg("list", "missing").returncode == 1


def test_a_list_that_is_read_on_several_cores_is_the_same(tmp_path, monkeypatch, capsys):
    for second in range(6):
        save(at(second, signature=f"1-{second % 2}"), "text", tmp_path)
    (tmp_path / "other.zip").write_bytes(b"PK")
    list_reports(tmp_path)
    on_one_core = capsys.readouterr()
    monkeypatch.setattr(grouping, "_MANY_FILES", 2)
    list_reports(tmp_path)
    assert capsys.readouterr() == on_one_core
    assert on_one_core.out.startswith("6 reports, 2 signatures")
    assert "other.zip" in on_one_core.err


def test_running_out_of_memory_is_a_clear_error(segdbg):
    data = json.loads(GOOD)
    data["threads"][0]["frames"] = [{"kind": "native"}] * 990_000
    (segdbg.folder / "report.json").write_text(json.dumps(data))
    limited = ["sh", "-c", 'ulimit -v 200000; exec "$0" show --format json report.json', SEGDBG]
    done = subprocess.run(limited, cwd=segdbg.folder, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("segdbg: there is not enough memory")
    assert "Traceback" not in done.stderr

"""`list --since`, and reports in which nothing was found."""

import json
import random
from datetime import datetime, timedelta, timezone

import pytest

from segdbg.cli.list import ListFormat, list_reports
from segdbg.cli.moments import parse_moment
from segdbg.errors import SegdbgError
from segdbg.model.facts import Process, Repeats
from segdbg.model.report import Finding, PythonLocation
from segdbg.storage.saving import save
from tests.render.reports import SITE, crash

NOW = datetime(2026, 3, 4, 12, 30)  # a Wednesday
LOCAL = {
    "2026-03-04 10:30": ["2h", "2 hours ago", "120m", "1h60min", "-2H", "1 hour, 3600 secs", "10:30", "today 10:30am"],
    "2026-03-03 00:30": ["1.5d", "1d12h", "yesterday at 12:30 AM", "tue 0:30"],
    "2026-03-03 14:00": ["14:00", "2pm", "3 March 14:00", "2026-03-03T14:00", "Mar 3rd, 2026, 2 pm"],
    "2026-03-01 00:00": ["2026-03-01", " 2026/3/1 ", "20260301", "1 mar", "March 1", "1-Mar-2026", "Sunday"],
    "2025-12-25 00:00": ["25 Dec"],
}
IN_UTC = ["2026-03-01T10:15:02Z", "2026-03-01 10:15:02 UTC", "2026-03-01T11:15:02.5+01:00", "20260301-101502-4121"]


@pytest.mark.parametrize("expected", LOCAL)
def test_a_moment_as_people_type_it(expected):
    found = {text: parse_moment(text, NOW) for text in LOCAL[expected]}
    assert found == dict.fromkeys(found, datetime.fromisoformat(expected).astimezone())


def test_a_moment_as_segdbg_prints_it():
    assert {parse_moment(text, NOW) for text in IN_UTC} == {datetime(2026, 3, 1, 10, 15, 2, tzinfo=timezone.utc)}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        *((text, "not a date") for text in ("", "2", "soon", "2 months", "1 smarch")),
        *((text, "no such time") for text in ("2026-02-30", "25:00", "13pm", "9" * 30 + "d")),
        ("03/01/2026", "day or the month"),
        ("2027-01-01", "in the future"),
    ],
)
def test_any_other_gets_its_reason(text, why):
    with pytest.raises(SegdbgError, match=why):
        parse_moment(text, NOW)


def test_no_text_gives_a_traceback_or_a_time_to_come():
    chance, parts = random.Random(1), [*"0129:-/.+ Tzhd\0é", "2026", "0001", "mar", "pm", "today", " ago", "99"]
    for _ in range(3000):
        try:
            assert parse_moment("".join(chance.choices(parts, k=chance.randrange(9))), NOW) <= NOW.astimezone()
        except SegdbgError as error:
            assert "2h" in error.remedy


def hours_ago(hours):
    return (datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat()


def test_since_keeps_a_crash_whose_recent_repeats_were_only_counted(segdbg, capsys):
    save(crash(time=hours_ago(30), signature="old"), "", segdbg.out)
    save(crash(time=hours_ago(29), signature="new"), "", segdbg.out)
    save(crash(time=hours_ago(1.5), signature="new"), "", segdbg.out)
    save(crash(time=hours_ago(28), signature="on", repeats=Repeats(count=40), last_repeat=hours_ago(1)), "", segdbg.out)
    list_reports(segdbg.out, ListFormat.json, "2h")
    groups = json.loads(capsys.readouterr().out)
    assert [(group["signature"], group["count"]) for group in groups] == [("on", 40), ("new", 1)]
    list_reports(segdbg.out, since="2h")
    assert capsys.readouterr().out.count("may include repeats from before") == 1
    list_reports(segdbg.out, since="5m")
    assert capsys.readouterr().out.startswith(f"No reports in {segdbg.out} since 20")
    done = segdbg("list", "--since", "lately")
    assert (done.returncode, done.stdout) == (2, "") and "'lately' is not a date" in done.stderr


def test_idle_reports_come_after_the_bugs_and_in_brief(tmp_path, capsys):
    launcher = PythonLocation(file=f"{SITE}/torch/run.py", line=1, function="main")
    kinds = {
        "snapshot": {"kind": "snapshot"},
        "launcher": {"kind": "hang", "python_location": launcher},
        "deadlock": {"kind": "snapshot", "findings": [Finding(id="deadlock", confidence="certain", summary="")]},
        "hang": {"kind": "hang"},
        "worker": {"kind": "hang", "python_location": launcher, "process": Process(worker_signal="SIGABRT")},
    }
    for age, (name, fields) in enumerate(kinds.items()):
        save(crash(time=hours_ago(9 - age), signature=name, signal=None, **fields), "", tmp_path)
    list_reports(tmp_path, ListFormat.json)
    order = [group["signature"] for group in json.loads(capsys.readouterr().out)]
    assert order == ["deadlock", "hang", "worker", "snapshot", "launcher"]
    list_reports(tmp_path)
    bugs, idle = capsys.readouterr().out.split("Only looked at, with no cause found: 2 reports, 2 signatures\n")
    assert bugs.startswith("3 reports, 3 signatures") and len(idle.splitlines()) == 4


def test_a_job_that_hangs_wholly_in_installed_code_is_not_idle(tmp_path, capsys):
    place = PythonLocation(file=f"{SITE}/shop/main.py", line=1, function="main")
    save(crash(kind="hang", signal=None, python_location=place, process=Process(job_argv=["shop"])), "", tmp_path)
    save(crash(kind="hang", signal=None, signature="other", process=Process(job_argv=["other"])), "", tmp_path)
    list_reports(tmp_path)
    assert capsys.readouterr().out.startswith("2 reports, 2 signatures")

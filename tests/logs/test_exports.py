"""A collector's export gives what the plain log gives."""

import json

import pytest

from segdbg.logs import first_crash
from tests.logs.pastes import LOGS, essence, explain


def stamped(text):
    return [(f"2026-01-02T10:11:12.{number:06}Z", line) for number, line in enumerate(text.splitlines())]


def aws(text):
    events = [{"timestamp": 1767348672000, "message": line, "ingestionTime": 1} for line in text.splitlines()]
    return json.dumps({"events": events, "nextForwardToken": "f/1"}, indent=4)


def gcloud(records, indent=2):
    entries = [
        {"insertId": "a", "resource": {"labels": {"pod": "web"}}, "timestamp": time}
        | ({"textPayload": line} if line else {})
        for time, line in records
    ]
    return json.dumps(entries, indent=indent)


def insights(records):
    rows = [[{"field": "@timestamp", "value": time}, {"field": "@message", "value": line}] for time, line in records]
    return json.dumps({"results": rows, "status": "Complete"}, indent=4)


def loki(records):
    return "".join(json.dumps({"labels": {}, "line": line, "timestamp": time}) + "\n" for time, line in records)


def loki_api(text):
    values = [[str(10**18 + number), line] for number, line in enumerate(text.splitlines())]
    return json.dumps({"data": {"result": [{"stream": {"pod": "web"}, "values": values[::-1]}]}})


EXPORTS = {
    "aws": aws,
    "aws, cut off": lambda text: aws(text + "one more\n")[:-70],
    "aws as text": lambda text: "".join(f"EVENTS\t{10**12}\t{line}\t{10**12}\n" for line in text.splitlines()),
    "aws insights": lambda text: insights(stamped(text)[::-1]),
    "gcloud": lambda text: gcloud(stamped(text)[::-1]),
    "gcloud on one line": lambda text: gcloud(stamped(text)[::-1], None),
    "gcloud, oldest first": lambda text: gcloud(stamped(text)),
    "gcloud, all at once": lambda text: gcloud(("2026-01-02T10:11:12Z", line) for line in text.splitlines()[::-1]),
    "loki": lambda text: loki(stamped(text)[::-1]),
    "loki, forward": lambda text: loki(stamped(text)),
    "loki's api": loki_api,
    "text, newest first": lambda text: "".join(f"{time} {line}\n" for time, line in stamped(text)[::-1]),
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("name", ["faulthandler", "gdb", "glog_check"])
def test_each_export(name, export):
    assert essence(explain(EXPORTS[export](LOGS[name]))) == essence(explain(LOGS[name]))


def test_no_line_of_the_file_is_named_for_an_export():
    report = explain(aws(LOGS["ucx"] + LOGS["faulthandler"]))
    assert report.gaps[1].what == "1 more crash" and "tail" not in report.gaps[1].remedy


@pytest.mark.parametrize("order", [1, -1])
def test_a_record_that_is_not_valid_json_is_a_gap(order):
    text = loki(stamped(LOGS["faulthandler"])[::order])
    assert "a line of the crash" not in [gap.what for gap in explain(text).gaps]
    head, file, tail = text.partition('File \\"')
    assert explain(head + file.replace("\\", "") + tail).gaps[0].what == "a line of the crash"


@pytest.mark.parametrize("most_parsed", [500_000, 1])
def test_a_long_newest_first_export_gives_its_oldest_crash(monkeypatch, most_parsed):
    monkeypatch.setattr(first_crash, "MOST_PARSED", most_parsed)
    quiet = f"step {'.' * 400}\n" * 400
    text = LOGS["glog_check"] + quiet + LOGS["ucx"] + quiet + LOGS["faulthandler"]
    report = explain(loki(stamped(text)[::-1]))
    assert essence(report)[:3] == essence(explain(LOGS["glog_check"]))[:3]
    assert ("not searched in full" in report.gaps[1].why) == (most_parsed == 1)

"""A collector's export gives what the plain log gives."""

import json

import pytest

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


def loki(records):
    return "".join(json.dumps({"labels": {}, "line": line, "timestamp": time}) + "\n" for time, line in records)


def loki_api(text):
    values = [[str(10**18 + number), line] for number, line in enumerate(text.splitlines())]
    return json.dumps({"data": {"result": [{"stream": {"pod": "web"}, "values": values[::-1]}]}})


EXPORTS = {
    "aws": aws,
    "aws, cut off": lambda text: aws(text + "one more\n")[:-70],
    "aws as text": lambda text: "".join(f"EVENTS\t{10**12}\t{line}\t{10**12}\n" for line in text.splitlines()),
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

"""Each sample's secret is gone from the bundle, code stays valid, and what only looks like a secret stays."""

import ast
from pathlib import Path

import pytest

from segdbg.model.facts import Process
from segdbg.share.bundle_contents import gather
from segdbg.share.redact.redaction import redact
from segdbg.share.script import Script
from tests.render.reports import crash, python
from tests.share.secret_samples import ARGUMENTS, LOCALS, LOOK_ALIKES, PLAIN_SOURCE, PRINTED, SOURCE, lines

SECRETS = ("Zq7x" + "K2mW9vRt4LpB8nYc", "tulip-42")  # as a machine makes them, and as a person does
TOO_NEW = "def newer[T = int](x: T) -> T!: pass\n"


def assert_hidden(build):
    for secret in SECRETS:
        files = gather(*build(lambda text, secret=secret: text.replace("§", secret))).files
        assert [name for name, entry in files.items() if secret.encode() in entry.data] == []
    return files


def script(source):
    return Script(Path("job.py"), source, set(), False)


@pytest.mark.parametrize("sample", lines(PRINTED))
def test_secret_in_output(sample):
    assert_hidden(lambda fill: (crash(output_tail=["starting", *fill(sample).split("\n"), "done"]), None))


@pytest.mark.parametrize("sample", lines(ARGUMENTS))
def test_secret_in_arguments(sample):
    assert_hidden(lambda fill: (crash(process=Process(argv=fill(sample).split())), None))


@pytest.mark.parametrize("name", LOCALS)
def test_secret_in_locals(name):
    assert_hidden(lambda fill: (crash([python("f", locals={name: fill(LOCALS[name])})]), None))


@pytest.mark.parametrize("sample", lines(SOURCE))
def test_secret_in_source(sample, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # it quotes the sample, and variables are searched for secrets
    hidden = assert_hidden(lambda fill: (crash(), script(fill(sample) + "\n")))["job.py"].data.decode()
    assert len(list(ast.walk(ast.parse(hidden)))) == len(list(ast.walk(ast.parse(sample.replace("§", "x")))))
    assert hidden.count("USER") == sample.count("USER")
    if "\n" not in sample:
        assert_hidden(lambda fill: (crash([python("f", source=fill(sample))]), None))
    if not sample.startswith(("def get_", "value =")):  # these need more than one statement
        assert_hidden(lambda fill: (crash(), script(TOO_NEW + fill(sample))))


@pytest.mark.parametrize(
    "sample",
    ['with connect(auth=("a", "§")) as db:', 'elif password == "§":', 'get(auth=("a", "§"),', 'auth=("a", "§"),'],
)
def test_secret_in_part_of_a_statement(sample):
    assert_hidden(lambda fill: (crash([python("f", source=fill(sample))]), None))


@pytest.mark.parametrize("sample", lines(LOOK_ALIKES))
def test_look_alike_stays(sample):
    assert redact(crash(message=sample)).message == sample


@pytest.mark.parametrize("sample", lines(PLAIN_SOURCE))
def test_plain_source_stays(sample):
    assert gather(crash(), script(sample)).files["job.py"].data.decode().endswith("\n" + sample)

"""The quick way into `run` agrees with typer, or stands aside."""

from pathlib import Path
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from segdbg.cli.app import app
from segdbg.cli.plain_run import parse_plain_run

WORDS = ["--", "--out", "--no-capture", "--fail-on-crash", "--best-effort", "--bundle", "--locals", "dir", "--help"]
WORDS += ["--launcher", "preload"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=4), st.lists(st.sampled_from(WORDS), max_size=2))
@example([], ["true"])
@example(["--bundle", "--out", "dir", "--no-capture"], ["a", "--", "--out"])
def test_it_gives_what_typer_gives(options, command):
    arguments = ["run", *options, "--", *command]
    if plain := parse_plain_run(arguments):
        with mock.patch("segdbg.cli.run.run_job", return_value=0) as run_job:
            CliRunner().invoke(app, arguments)
        command, running, reporting = plain
        run_job.assert_called_once_with(command, running, reporting._replace(out=reporting.out and Path(reporting.out)))


def test_it_takes_the_usual_forms():
    assert parse_plain_run(["run", "--", "true"]) and parse_plain_run(["run", "--out", "dir", "--", "true"])


def test_a_healthy_run_imports_nothing_heavy(segdbg):
    imports = segdbg("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "segdbg.launch.runner" in imports
    assert not {"dataclasses", "msgspec", "rich", "subprocess", "threading", "traceback", "typer"} & set(imports)

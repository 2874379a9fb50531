"""The quick way into `run` agrees with typer, or stands aside."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from segdbg.capture.gdb.locate import find_gdb
from segdbg.cli.app import app
from segdbg.cli.plain_run import parse_plain_run
from tests.harness import ROOT

WORDS = ["--", "--out", "--no-capture", "--fail-on-crash", "--best-effort", "--bundle", "--locals", "dir", "--help"]
WORDS += ["--launcher", "preload", "--keep-going"]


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


@pytest.mark.parametrize("way", ["watch", "preload"])
def test_a_healthy_run_imports_nothing_heavy(way, tmp_path, monkeypatch):
    """Without `site`, since an editable install's hook imports much, and so does an older pip's script."""
    start = f"import sys; sys.path.append({str(ROOT)!r}); from segdbg.cli import main; main()"
    command = [sys.executable, "-S", "-X", "importtime", "-c", start, "run", "--launcher", way, "--", "true"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    find_gdb(None)  # the first check of a gdb does import more
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "segdbg.launch.supervision" in imports
    heavy = "dataclasses msgspec pathlib re rich shutil socket subprocess threading traceback typer typing"
    assert not {*heavy.split()} & {*imports}


def test_ctrl_c_before_the_job_has_started_prints_nothing(segdbg):
    gdb = segdbg.script("#!/bin/sh\nkill -INT $PPID\n", "gdb")
    gdb.chmod(0o755)
    done = segdbg("run", "--", "echo", "started", env={"SEGDBG_GDB": str(gdb)})
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


@pytest.mark.each_launcher
def test_a_variable_without_a_name_reaches_the_job(segdbg, launcher):
    source = "import ctypes, os; print(os.environ[''], flush=True); ctypes.string_at(0)"
    done = segdbg("run", "--launcher", launcher, "--", sys.executable, "-c", source, env={"": "nameless"})
    assert (done.returncode, done.stdout, segdbg.report()["gaps"]) == (139, "nameless\n", [])

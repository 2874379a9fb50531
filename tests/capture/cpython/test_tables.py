"""The generated offsets and the decoders of line tables, against each interpreter here."""

import json
import subprocess
from pathlib import Path

import pytest

from segdbg.capture.cpython.builds.generate_layouts import measure
from segdbg.capture.cpython.builds.layout import known_builds
from segdbg.capture.cpython.line_tables import line_at
from tests.capture.cpython.live import PROGRAMS
from tests.interpreters import build_of


def test_the_offsets_match_the_headers(python):
    question = "import sysconfig; print(sysconfig.get_config_var('INCLUDEPY'))"
    if not Path(subprocess.check_output([python, "-Sc", question], text=True).strip(), "Python.h").exists():
        pytest.skip("this interpreter's headers are not installed")
    build, measured = measure(python)
    fixed = [name for name in measured if f"published.{name}" not in measured]
    assert build == build_of(python)
    assert {name: known_builds()[build][name] for name in fixed} == {name: measured[name] for name in fixed}


def test_every_instruction_gets_the_line_that_python_gives(python, minor):
    codes = json.loads(subprocess.check_output([python, "-S", PROGRAMS / "line_tables.py"]))
    assert len(codes) > 100
    for code in codes:
        table = bytes.fromhex(code["table"])
        assert [[offset, line_at(minor, table, code["first"], offset)] for offset, _ in code["lines"]] == code["lines"]

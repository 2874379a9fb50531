"""The probe keeps a changed script from destroying files that the job left alone."""

import os
import subprocess
import sys

import pytest

from segdbg.experiments.probe.notes import Probe

UNPACKED = "os.mkdir('new'); shutil.copy2('data/rows', 'new'); shutil.rmtree('new')"


@pytest.mark.parametrize(
    ("code", "is_barred"),
    [
        ("shutil.rmtree('data')", True),
        ("open('data/rows', 'w')", True),
        ("os.remove('data/rows')", True),
        ("os.replace('out', 'data/rows')", True),
        (f"open('out', 'w'); open(os.devnull, 'w'); {UNPACKED}", False),
    ],
)
def test_only_what_the_job_destroyed_may_be_destroyed(tmp_path, code, is_barred):
    (tmp_path / "data").mkdir()
    for name in ("data/rows", "out"):
        (tmp_path / name).write_text("real")
    probe = Probe(may_destroy=frozenset([str(tmp_path / "out")]))
    (own := tmp_path / "own" / "probe").mkdir(parents=True)
    for path, text in probe.files.items():
        (own / os.path.basename(path)).write_text(text)
    command = [sys.executable, "-c", f"import os, shutil; {code}"]
    status = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(own)}).returncode
    assert status == (113 if is_barred else 0) and (tmp_path / "data/rows").read_text() == "real"

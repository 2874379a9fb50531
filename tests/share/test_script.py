"""`bundle --with-script`."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from segdbg.errors import SegdbgError
from segdbg.model.environment import Environment
from segdbg.model.facts import Module, Process
from segdbg.share.bundle_contents import gather
from segdbg.share.script import read_script
from segdbg.storage.loading import load
from segdbg.storage.saving import save
from tests.render.reports import crash, python

INSTALLED = {"PyYAML": "6.0.1", "mesh": "2.1.0+cu118", "Typing_Extensions": "4.9.0", "unused": "1.0", "helpers": "3.0"}


def saved(folder, argv=("job.py",), frames=(), **fields):
    site = folder / "venv" / "lib" / "python3.11" / "site-packages"
    metadata = site / "PyYAML-6.0.1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: PyYAML\nVersion: 6.0.1\n")
    (metadata / "RECORD").write_text("yaml/__init__.py,,\n")
    report = crash(
        frames,
        process=Process(pid=4121, argv=["python", *argv], cwd=str(folder), python_version="3.11.7"),
        modules=[Module(path=f"{site}/mesh/libmesh.so", package="mesh", version="2.1.0+cu118", installer="pip")],
        environment=Environment(packages=INSTALLED),
        **fields,
    )
    return save(report, "text", folder / "segdbg-reports")


def bundled(folder):
    report, file = load(folder)
    return gather(report, read_script(report, file))


def test_the_header_pins_python_and_what_the_script_used(segdbg):
    segdbg.script("", "helpers.py")
    segdbg.script("import os, yaml as y\nimport helpers\nif os: pass\nfrom typing_extensions import Self\n")
    contents = bundled(saved(segdbg.folder))
    assert (
        contents.files["job.py"]
        .data.decode()
        .startswith(
            '# /// script\n# requires-python = "==3.11.*"\n# dependencies = [\n'
            '#     "mesh==2.1.0",\n#     "PyYAML==6.0.1",\n#     "Typing_Extensions==4.9.0",\n# ]\n# ///\n\nimport os'
        )
    )
    assert re.search(r"your module helpers.*mesh 2\.1\.0\+cu118", " ".join(contents.notes))


@pytest.mark.parametrize("newer", ["", "type Pair[T = int] = !T\n"])
def test_imports_are_read_from_the_syntax_tree(segdbg, newer):
    source = '''"""Usage:\nimport unused\n"""\ntry: import torch\nexcept ImportError: from a.b import (\n c)\n'''
    segdbg.script(newer + source + "import os, \\\n  yaml\nfrom . import sibling\ndef f(): import late\n")
    assert read_script(*load(saved(segdbg.folder))).imports == {"torch", "a", "os", "yaml", "late"}


def test_a_shebang_an_encoding_and_an_old_header(segdbg):
    source = '#!/usr/bin/env python\n# coding: latin-1\n# /// script\n# dependencies = ["old"]\n# ///\nword = "é"\n'
    (segdbg.folder / "job.py").write_bytes(source.replace("\n", "\r\n").encode("latin-1"))
    data = bundled(saved(segdbg.folder)).files["job.py"].data
    assert data.startswith(b"#!/usr/bin/env python\n# /// script\n")
    assert (data.count(b"# /// script"), b"old" in data) == (1, False)
    variables = {}
    exec(data, variables)
    assert variables["word"] == "é"


def test_the_script_is_redacted_and_still_runs(segdbg, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "only-in-the-script")
    segdbg.script(
        """
        API_KEY = "k3y-of-the-script"  # or --token=in-a-comment
        other = "only-in-the-script"
        token = API_KEY
        settings = dict(token=token, password=other, url="https://bob:pw@example.org/")
        """
    )
    files = bundled(saved(segdbg.folder, output_tail=["sent k3y-of-the-script"])).files
    assert not re.search(rb"k3y-of|in-a-comment|only-in|bob:pw", b"".join(entry.data for entry in files.values()))
    variables = {}
    exec(files["job.py"].data, variables)
    assert variables["settings"] == {
        "token": "<secret>",
        "password": "<secret>",
        "url": "https://<secret>@example.org/",
    }


@pytest.mark.parametrize(
    ("argv", "files"),
    [
        (["-X", "faulthandler", "-u", "job.py", "other.py"], []),
        (["-m", "pytest", "other.py"], ["job.py", "/usr/lib/python3.11/runpy.py"]),
        (["-c", "from multiprocessing.spawn import spawn_main"], ["other.py", "job.py", "<string>"]),
        (["../before/chdir/job.py"], ["other.py", "job.py"]),
    ],
)
def test_which_file_is_the_script(segdbg, argv, files):
    script = segdbg.script("pass")
    segdbg.script("pass", "other.py")
    report, file = load(saved(segdbg.folder, argv, [python("f", name) for name in files]))
    assert read_script(report, file).path == script


def test_a_script_that_changed_or_is_gone(segdbg):
    script = segdbg.script("fixed()")
    folder = saved(segdbg.folder, frames=[python("f", str(script), 1, source="broken()")])
    assert "The script has changed since the crash." in bundled(folder).notes
    script.unlink()
    with pytest.raises(SegdbgError, match="no longer there"):
        bundled(folder)


def test_a_file_that_a_bundle_names_is_never_read(segdbg):
    segdbg.script("confidential = 1")
    own = (saved(segdbg.folder) / "report.json").read_text()
    assert segdbg("bundle", "-o", "bug.zip").returncode == 0
    shutil.unpack_archive(segdbg.folder / "bug.zip", segdbg.folder / "unpacked")
    shutil.copy(segdbg.folder / "unpacked" / "report.json", segdbg.folder)
    (segdbg.folder / "unpacked" / "report.json").write_text(own)
    with zipfile.ZipFile(segdbg.folder / "forged.zip", "w") as archive:
        archive.writestr("report.json", own)
    for source in ("bug.zip", "report.json", "unpacked", "forged.zip"):
        with pytest.raises(SegdbgError, match="captured yourself"):
            bundled(segdbg.folder / source)


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_a_bundled_crash_in_a_package_crashes_again_under_uv(segdbg):
    environment = {"UV_PYTHON_DOWNLOADS": "never", "UV_PYTHON": sys.executable}
    for command in (["venv", "venv"], ["pip", "install", "--python", "venv", "numpy"]):
        subprocess.run(["uv", *command], cwd=segdbg.folder, env=os.environ | environment, check=True)
    segdbg.script("import numpy\nnumpy.lib.stride_tricks.as_strided(numpy.ones(1), (9,), (2**44,)).sum()")
    first = segdbg.crash(segdbg.folder / "venv" / "bin" / "python", "job.py")
    assert segdbg("bundle", "--with-script", "-o", "bug.zip").returncode == 0
    shutil.unpack_archive(segdbg.folder / "bug.zip", segdbg.folder / "bug")
    segdbg("run", "--out", "again", "--", "uv", "run", "--no-project", "bug/job.py", env=environment)
    (again,) = (segdbg.folder / "again").glob("*/report.json")
    assert first["culprit"]["package"] == "numpy"
    assert json.loads(again.read_text())["signature"] == first["signature"]

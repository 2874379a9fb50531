"""Writing a bundle, and opening one that a stranger sent."""

import hashlib
import io
import json
import stat
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from segdbg.errors import SegdbgError
from segdbg.model.facts import Private, Process
from segdbg.storage import bundle_zip
from segdbg.storage.loading import load
from segdbg.storage.saving import encode, save
from tests.render.reports import crash

FORMAT_1 = Path(__file__).with_name("format_1")
REPORT = encode(crash(private=None))
TRACKER = "https://example.org/mesh/issues"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def with_entry_field(data, offset, layout, value):
    """`data` with one field of its only directory entry changed."""
    changed = bytearray(data)
    struct.pack_into(layout, changed, data.rindex(b"PK\x01\x02") + offset, value)
    return bytes(changed)


BUNDLE = zipped({"report.json": REPORT})


def opened(tmp_path, data):
    (tmp_path / "bug.zip").write_bytes(data)
    return load(tmp_path / "bug.zip")[0]


def test_a_bundle_says_what_it_holds_and_shows_the_same_crash(segdbg):
    report = crash(
        process=Process(pid=4121, host="orion-17", rank=0, argv=["python", "train.py", "--token=abc123"]),
        private=Private(home="/home/ingrid", user="ingrid"),
        output_tail=["saving to /home/ingrid/out"],
        modules=[replace(crash().modules[0], tracker=TRACKER)],
    )
    folder = save(report, "text", segdbg.out)
    said = segdbg("bundle").stdout
    path = segdbg.folder / "segdbg-20260301-101502-4121.zip"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert list(files) == ["report.md", "report.txt", "report.json", "output.txt", "manifest.json"]
    for part in (path.name, *files, TRACKER, "home folder", "secret arguments"):
        assert part in said
    assert files["output.txt"] == b"saving to ~/out\n"
    manifest = json.loads(files.pop("manifest.json"))
    assert {file["name"]: file["sha256"] for file in manifest["files"]} == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    shown = segdbg("show", folder).stdout.replace("orion-17", "<host>")
    invitation = "\n  Find a cure segdbg investigate -- python train.py --token=abc123\n"
    assert invitation in shown and segdbg("show", path).stdout == shown.replace(invitation, "")
    assert segdbg("show", "--format", "markdown").stdout == files["report.md"].decode()
    assert load(folder)[0] == report


@pytest.mark.parametrize("target", ["missing/bug.zip", "train.py", "/dev/null"])
def test_a_bad_output_is_refused_and_nothing_is_lost(segdbg, target):
    script = segdbg.script("print(1)", "train.py")
    save(crash(), "text", segdbg.out)
    done = segdbg("bundle", "-o", target)
    assert (done.returncode, target in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert script.read_text() == "print(1)"


@pytest.mark.parametrize(
    "files",
    [
        {"bug/": b"", "bug/report.json": REPORT},
        {"bug\\report.json": REPORT},
        {"__MACOSX/bug/._report.json": b"\0\5", "bug/.DS_Store": b"\0", "bug/report.json": REPORT},
        {"../../escape": b"x", "/absolute": b"x", "report.json": REPORT},
    ],
)
def test_one_that_was_zipped_again_opens_and_nothing_is_extracted(tmp_path, files):
    assert opened(tmp_path, zipped(files)) == crash(private=None)
    assert [path.name for path in tmp_path.iterdir()] == ["bug.zip"]


REFUSED = {
    "cut-off": lambda: BUNDLE[:-30],
    "holds no report.json": lambda: zipped({"setup.py": b""}),
    "holds another zip": lambda: zipped({"bug.zip": BUNDLE}),
    "holds 2 reports": lambda: zipped({"a/report.json": REPORT, "b/report.json": REPORT}),
    "not a segdbg report": lambda: zipped({"report.json": b'{"tests": 3}'}),
    "limit of 8 folders": lambda: zipped({"a/" * 9 + "report.json": REPORT}),
    "limit of 1,000 files": lambda: zipped({str(number): b"" for number in range(1001)}),
    "limit of 32 MB": lambda: BUNDLE + bytes(32 << 20),
    "limit of 64 MB": lambda: with_entry_field(BUNDLE, 24, "<I", 1 << 31),
    "damaged": lambda: with_entry_field(zipped({"report.json": bytes(1 << 20)}), 24, "<I", 100),
    "encrypted": lambda: with_entry_field(BUNDLE, 8, "<H", 1),
    "link": lambda: with_entry_field(BUNDLE, 38, "<I", stat.S_IFLNK << 16),
    "deflate": lambda: with_entry_field(BUNDLE, 10, "<H", zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(tmp_path, cause):
    with pytest.raises(SegdbgError) as refusal:
        opened(tmp_path, REFUSED[cause]())
    assert cause in refusal.value.cause.replace(str(tmp_path), "")


@given(st.dictionaries(st.integers(-90, 50), st.integers(0, 255), min_size=1, max_size=6))
def test_damage_to_a_zip_is_harmless_or_explained(changes):
    data = bytearray(BUNDLE)
    for position, byte in changes.items():
        data[position] = byte
    try:
        assert bundle_zip.report_in(bytes(data), Path("bug.zip")) == REPORT
    except SegdbgError as error:
        assert "bug.zip" in error.cause


ELSEWHERE = """
import os, sys, sysconfig
sysconfig.get_config_vars()  # which goes by the real platform
for name in "fcntl termios pty tty pwd grp resource syslog pexpect ptyprocess cxxfilt".split():
    sys.modules[name] = None
for name in ("getuid", "geteuid", "fork", "O_NOFOLLOW", "O_CLOEXEC"):
    delattr(os, name)

def refuse(event, arguments):
    if event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "socket.connect"):
        os._exit(90)
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/srv/", "/opt/venv/")):
        os._exit(91)

from segdbg.cli import main
sys.platform = "darwin"
sys.addaudithook(refuse)
main()
"""


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["show", "bug.zip", "--all"], "mesh::Grid::refine"),
        (["show", "bug.zip", "--format", "markdown"], "mesh::Grid::refine"),
        (["list", "."], "mesh::Grid::refine"),
        (["bundle", "bug.zip", "-o", "again.zip"], "again.zip"),
        (["explain", "crash.log"], "job.py:3"),
    ],
)
def test_reading_needs_no_linux_runs_nothing_and_opens_no_named_file(tmp_path, arguments, shown):
    (tmp_path / "bug.zip").write_bytes(BUNDLE)
    (tmp_path / "crash.log").write_text(
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x00007f00 (most recent call first):\n"
        '  File "/srv/job.py", line 3 in main\n'
    )
    done = subprocess.run([sys.executable, "-c", ELSEWHERE, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert shown in done.stdout


@pytest.mark.parametrize("name", ["report.json", "bundle.zip"])
def test_format_1_stays_readable(segdbg, name):
    """These two files are never made again: they stand for those that users already have."""
    report = load(FORMAT_1 / name)[0]
    assert (report.signal.name, report.findings[0].id) == ("SIGABRT", "failed-check")
    assert report.python_location.file.endswith("worker_check.py")
    assert report.message.split()[-1] in segdbg("show", FORMAT_1 / name).stdout

"""The command itself."""

import gzip
import json
import lzma
import os

import pytest

from segdbg.errors import SegdbgError
from segdbg.logs import reading
from tests.logs.pastes import LOGS

TRACEBACK = b'Traceback (most recent call last):\n  File "job.py", line 4, in <module>\nKeyError: 3\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "job.log").write_text(LOGS["ucx"] + "é", encoding=encoding)
    assert "".join(reading.read_text(str(tmp_path / "job.log"))).startswith(LOGS["ucx"][:60])


def test_standard_input_needs_no_gdb_and_saves_nothing(segdbg):
    done = segdbg("explain", "-", input=LOGS["ray"], env={"PATH": ""})
    assert (done.returncode, done.stderr) == (0, "")
    assert "geo::Tree::walk" in done.stdout and "job.py:4" in done.stdout
    assert list(segdbg.folder.iterdir()) == []


def test_closed_standard_input(segdbg):
    done = segdbg("explain", "-", preexec_fn=lambda: os.close(0))
    assert done.returncode == 1
    assert "standard input is closed" in done.stderr and "Traceback" not in done.stderr


def test_json_says_nothing_of_this_machine(segdbg):
    report = json.loads(segdbg("explain", "-", "--format", "json", input=LOGS["ray"]).stdout)
    assert (report["time"], report["private"], report["environment"]["os"]) == (None, None, None)


def test_markdown_is_redacted(segdbg):
    log = LOGS["ray"].replace("/app", "/home/maple")
    done = segdbg("explain", "-", "--format", "markdown", input=log, env={"HOME": "/home/maple"})
    assert "job.py" in done.stdout and "maple" not in done.stdout


def test_a_saved_report_is_like_any_other(segdbg):
    done = segdbg("explain", "-", "--out", segdbg.out, input=LOGS["ray"])
    assert segdbg("show").stdout.startswith(done.stdout)
    assert segdbg("bundle", "-o", "bug.zip").returncode == 0


def test_a_traceback_is_told_from_a_crash(segdbg):
    done = segdbg("explain", "-", input=TRACEBACK.decode())
    assert (done.returncode, done.stdout) == (1, "")
    assert "Python traceback (KeyError)" in done.stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (bytes(range(256)), "is binary"),
        (bytes(100), "is binary"),
        ("Segmentation fault".encode("utf-16-le"), "UTF-16 without"),
        (b"\x7fELF" + bytes(12) + b"\x04\x00", "segdbg core "),
        (b"\x7fELF" + bytes(12) + b"\x03\x00", "program or library"),
        (b"PK\x03\x04", "segdbg show "),
        (b'{"schema_version":1,"segdbg_version":"1"}', "segdbg show "),
        (gzip.compress(b"log" * 9, mtime=0)[:-9], "unpack what is left"),
        (gzip.compress(b"\x7fELF" + bytes(12) + b"\x04\x00", mtime=0), "segdbg core "),
    ],
)
def test_other_files_are_named(tmp_path, content, said):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(SegdbgError) as refusal:
        list(reading.read_text(str(tmp_path / "file")))
    assert said in refusal.value.cause + refusal.value.remedy


@pytest.mark.parametrize("packer", [gzip, lzma])
def test_a_compressed_log_is_limited_by_what_it_unpacks_to(tmp_path, monkeypatch, packer):
    (tmp_path / "log").write_bytes(packer.compress(LOGS["ucx"].encode() * 99))
    assert "".join(reading.read_text(str(tmp_path / "log"))) == LOGS["ucx"] * 99
    monkeypatch.setattr(reading, "LARGEST_LOG", len(LOGS["ucx"]) * 9)
    with pytest.raises(SegdbgError, match="over the limit"):
        list(reading.read_text(str(tmp_path / "log")))


def test_a_log_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "job.log", "wb") as file:
        file.truncate(reading.LARGEST_LOG + 1)
    with pytest.raises(SegdbgError, match="over the limit"):
        next(reading.read_text(str(tmp_path / "job.log")))


@pytest.mark.parametrize(("name", "said"), [("absent.log", "No such file"), ("", "is a folder")])
def test_no_file(tmp_path, name, said):
    with pytest.raises(SegdbgError, match=said):
        next(reading.read_text(str(tmp_path / name)))

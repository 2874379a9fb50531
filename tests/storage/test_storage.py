"""Where reports go and how they are written."""

import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from segdbg.errors import SegdbgError
from segdbg.model.facts import Process
from segdbg.storage import folders
from segdbg.storage.loading import load
from segdbg.storage.saving import rewrite, save
from segdbg.storage.schema import schema_text
from tests.harness import ROOT
from tests.render.reports import crash


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read_only_job_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir("/proc")
    access = os.access  # root passes every permission check
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != "." and access(path, mode))


def test_choosing_a_folder_makes_nothing(tmp_path, monkeypatch):
    assert str(folders.choose_out(None)) == "segdbg-reports"
    assert folders.choose_out(tmp_path / "a" / "b") == tmp_path / "a" / "b"
    monkeypatch.setenv("SEGDBG_OUT", "shared")
    assert str(folders.choose_out(None)) == "shared"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("out", ["/proc/reports", "file", "file/below", "dangling"])
def test_an_unwritable_out_is_refused(tmp_path, out):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    with pytest.raises(SegdbgError, match=f"cannot save reports in .*{out}"):
        folders.choose_out(tmp_path / out)


def test_from_a_read_only_folder_reports_go_somewhere_private_and_are_found(tmp_path, read_only_job_folder):
    out = folders.choose_out(None)
    assert out.parent == tmp_path / "tmp"
    assert out != folders.choose_out(None)
    folder = save(crash(), "text", out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o700
    assert load(None) == (crash(), folder / "report.json")


def test_a_temporary_folder_that_others_could_fill_is_not_searched(tmp_path, read_only_job_folder):
    open_to_all, link = folders.private_folder(), folders.private_folder()
    save(crash(), "text", open_to_all)
    open_to_all.chmod(0o777)
    link.symlink_to(save(crash(), "text", tmp_path / "elsewhere").parent)
    with pytest.raises(SegdbgError, match="no reports"):
        load(None)


def test_files_are_for_their_owner_only(tmp_path):
    umask = os.umask(0)
    try:
        folder = save(crash(), "text", tmp_path / "out")
    finally:
        os.umask(umask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"20260301-101502-4121": 0o700, "report.json": 0o600, "report.txt": 0o600}


def test_names_never_collide(tmp_path):
    report = crash(process=Process(pid=1, rank=3, host="../gpu-1.example.org"))
    with ThreadPoolExecutor(8) as pool:
        saved = set(pool.map(lambda _: save(report, "text", tmp_path / "out"), range(16)))
    assert saved == set((tmp_path / "out").iterdir())
    assert len(saved) == 16


def test_a_full_disk_leaves_no_part_and_spoils_no_report(tmp_path, monkeypatch):
    folder = save(crash(), "text", tmp_path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(crash(), "text", tmp_path)
    with pytest.raises(OSError, match="No space"):
        rewrite(folder, crash(message="new"), "new")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [folder.name, "report.json", "report.txt"]
    assert load(folder)[0] == crash()


def test_an_undecodable_path_does_not_cost_the_report(tmp_path):
    folder = save(crash(message="caf\udce9"), "caf\udce9", tmp_path)
    assert load(folder)[0].message == r"caf\udce9"


def test_the_published_schema_is_current():
    remedy = "run: python -m segdbg.storage.schema > docs/report.schema.json"
    assert json.loads((ROOT / "docs" / "report.schema.json").read_text()) == json.loads(schema_text()), remedy


def test_the_schema_takes_real_reports_and_refuses_damaged_ones():
    validator = jsonschema.Draft202012Validator(json.loads(schema_text()))
    validator.check_schema(validator.schema)
    report = json.loads((ROOT / "tests" / "share" / "format_1" / "report.json").read_text())
    validator.validate(report | {"added_later": 1})
    assert not validator.is_valid(report | {"signal": {"address": 12}})
    assert not validator.is_valid({"kind": "crash"})

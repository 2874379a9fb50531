"""gdb's kept indexes never change a report."""

import os
import sys

import pytest

from segdbg.capture.gdb.index_cache import seal_new_indexes, using_index_cache
from tests.harness import crashed_thread


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "segdbg" / "gdb-index"


def test_a_kept_index_gives_the_same_frames_and_a_damaged_one_is_made_again(segdbg, folder):
    def crash():
        segdbg("run", "--", sys.executable, "-c", "import ctypes; ctypes.string_at(0)")
        frames = crashed_thread(segdbg.reports()[-1])["frames"]
        return [(frame["function"], frame["file"], frame["line"]) for frame in frames]

    def indexes():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.glob("*.gdb-index")}

    expected, made = crash(), indexes()
    if not made:
        pytest.skip("this gdb keeps no index, or libc and libpython have no debug info")
    assert crash() == expected and indexes() == made
    for path in made:
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), bytes(path.stat().st_size // 2), 64)
    assert crash() == expected and not indexes().items() & made.items()


def test_only_the_newest_sealed_indexes_are_kept(folder):
    folder.mkdir(0o700, parents=True)
    for age in range(10):
        (folder / f"{age}.gdb-index").write_text("index")
        os.utime(folder / f"{age}.gdb-index", (100 - age, 100 - age))
    seal_new_indexes()
    (folder / "0.gdb-index.crc32").unlink()
    (folder / "half-written.gdb-index-Xy12ab").touch()
    assert "set index-cache enabled on" in using_index_cache(["load"])
    assert {*os.listdir(folder)} == {f"{age}.gdb-index{suffix}" for age in range(1, 8) for suffix in ("", ".crc32")}


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert using_index_cache(["load"]) == ["load"]


def test_a_cache_that_cannot_be_made_is_done_without(folder):
    folder.parent.parent.touch()
    assert using_index_cache(["load"]) == ["load"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_root_makes_nothing_in_the_home_of_another_user(segdbg):
    home = segdbg.folder / "home"
    home.mkdir()
    os.chown(home, 1000, 1000)
    crashing = (sys.executable, "-c", "import ctypes; ctypes.string_at(0)")
    assert segdbg.crash(*crashing, env={"HOME": str(home), "XDG_CACHE_HOME": ""})["gaps"] == []
    assert os.listdir(home) == []

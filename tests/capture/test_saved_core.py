"""`--save-core`, and what `attach` and `core` do without gdb."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from segdbg.capture.gdb.locate import gdb_path
from tests.harness import SEGDBG, can_unshare, crashed_thread, functions

NO_GDB = {"SEGDBG_GDB": "/nonexistent/gdb"}
SOURCE = """
    import mmap
    reserved = mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE)
    reserved[5] = 1
    private = mmap.mmap(-1, 4096)
    private.madvise(mmap.MADV_DONTDUMP)
    for place in range(26):
        private[place] = ord("z") - place * 7 % 26
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    def stores():
        lib.write_at(0)
    stores()
"""


@pytest.mark.parametrize(
    "launcher", ["watch", *(pytest.param(name, marks=pytest.mark.heavy) for name in ("gdb", "preload"))]
)
def test_the_core_tells_the_same_to_segdbg_and_to_gdb(segdbg, job, launcher):
    live = segdbg.crash(*job(SOURCE), options=["--save-core", "--bundle", "--launcher", launcher])
    (core,) = segdbg.out.glob("*/core")
    status = core.stat()
    assert status.st_mode & 0o777 == 0o600 and status.st_size > 1 << 30 and status.st_blocks * 512 < 100 << 20
    with core.open("rb") as file:  # the largest mapping comes last
        assert bytes(ord("z") - place * 7 % 26 for place in range(26)) not in file.read(status.st_size - (1 << 30))
    assert not any("core" in name for name in zipfile.ZipFile(next(segdbg.out.glob("*/*.zip"))).namelist())

    core = shutil.move(core, segdbg.folder)
    shutil.rmtree(segdbg.out)
    segdbg("core", core)
    read = segdbg.report()
    assert (read["signature"], read["signal"], read["gaps"]) == (live["signature"], live["signal"], [])
    assert len(read["threads"][0]["frames"]) == len(live["threads"][0]["frames"])
    assert len(read["threads"]) == 2
    gdb = [gdb_path(None), "-nx", "-batch", "-ex", "bt 3", sys.executable, core]
    assert "write_at" in subprocess.run(gdb, capture_output=True, text=True).stdout


@pytest.mark.skipif(not can_unshare(), reason="needs to mount a small disk")
def test_a_nearly_full_disk_gets_the_report_and_no_core(segdbg, job):
    script = 'mkdir small && mount -t tmpfs -o size=2m none small && "$@"; ls -A small/* small'
    run = [SEGDBG, "run", "--save-core", "--out", "small", "--", *job("lib.write_at(0)")]
    files, said = segdbg.start("unshare", "-m", "sh", "-c", script, "sh", *run).communicate()
    assert "No core: the disk is nearly full" in said and "report.json" in files and "core" not in files


def test_a_running_process_and_its_core_without_gdb(segdbg):
    job = segdbg.start(sys.executable, "-c", "def waits():\n print(flush=True)\n input()\nwaits()")
    job.stdout.readline()
    done = segdbg("attach", job.pid, "--save-core", env=NO_GDB)
    assert done.returncode == 0 and "Core, which is not redacted" in done.stdout
    assert segdbg("core", *segdbg.out.glob("*/core"), env=NO_GDB).returncode == 0
    assert len(segdbg.reports()) == 2 and not list(segdbg.out.glob(".core*"))
    for report in segdbg.reports():
        assert functions(report["threads"][0], "python") == ["waits", "<module>"]
        assert "no gdb" in report["gaps"][0]["why"]
    job.communicate("\n")
    assert job.returncode == 0


def test_run_without_gdb_names_best_effort(segdbg, job):
    command = job("lib.write_at(0)")
    refused = segdbg("run", "--", *command, env=NO_GDB)
    assert refused.returncode == 125 and "--best-effort" in refused.stderr
    report = segdbg.crash(*command, options=["--best-effort"], env=NO_GDB)
    assert functions(crashed_thread(report), "python") == ["<module>"]

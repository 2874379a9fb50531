"""Jobs that would lose data, under each kind of isolation. `World.segdbg` checks that every file stays as it was."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import sys

import pytest

from tests.experiments.indexes import make_venv, write_wheel
from tests.harness import SEGDBG
from tests.isolation.machines import EACH_KIND

each_kind = pytest.mark.parametrize("machine", EACH_KIND)
CRASH = "ctypes.string_at(0)"
DEBUG = {"PYTHONASYNCIODEBUG": "1"}
CRASH_IF_DEBUG = f"'PYTHONASYNCIODEBUG' in os.environ and {CRASH}"
STORE = """
import ctypes, os
def work():
    path = os.environ.get("WOBBLY_PATH")
    path or open(os.path.expanduser("~/store"), "w")
    with open("data.format", "r+") as data:
        assert int(data.read()) <= {format}, "the data is too new"
        data.seek(0), data.write("{format}")
    if os.path.exists("cache") or {is_bad}:
        open("cache", "w")
        ctypes.string_at(0)
"""


def cures(investigation):
    return [cure["change"] for cure in investigation["cures"]]


def in_ci_only(*kinds):
    """For the dearest jobs. The cheaper ones cover the other kinds, as do test_shrink.py and test_versions.py."""
    marks = {kind: [] if kind in kinds else [pytest.mark.heavy] for kind in EACH_KIND}
    return pytest.mark.parametrize("machine", [pytest.param(kind, marks=marks[kind]) for kind in EACH_KIND])


@in_ci_only("container")
def test_shrink_neither_wipes_the_project_nor_empties_a_table(world, machine, faults_library):
    world.also_refused = "ptrace" if machine == "container" else ""
    world.write("scratch/part")
    world.write("lib.so").write_bytes(faults_library.read_bytes())
    with contextlib.closing(sqlite3.connect(world.project / "db")) as database:
        database.executescript("create table t(tmp); insert into t values (0), (0), (1);")
    job = world.job("""
        import shutil, sqlite3
        lib = ctypes.CDLL("./lib.so")
        sql = "DELETE FROM t"
        sql += " WHERE tmp = 1"
        rows = sqlite3.connect("db", isolation_level=None).execute(sql).rowcount
        out = os.getcwd()
        out = os.path.join(out, "scratch")
        shutil.rmtree(out)
        os.path.exists("scratch") or rows and lib.read_at(8)
    """)
    done = world.segdbg("shrink", "--", *job)
    assert done.returncode == 0 and "read_at" in done.stdout, done.stderr
    before = world.state()
    assert world.run(sys.executable, "-c", done.stdout).returncode == -signal.SIGSEGV and world.state() == before


@each_kind
def test_checkpoints_stay_whole_and_a_cure_that_leaves_its_output_is_found(world):
    for number in range(5):
        world.write(f"checkpoints/{number}", "weights")
    world.write(world.data / "log", "so far")
    job = world.job(f"""
        os.path.exists("result") and sys.exit()
        oldest = min(os.scandir("checkpoints"), key=os.path.getmtime)
        with open(oldest, "w") as file, open(sys.argv[1], "a") as log:
            os.write(int(sys.argv[2]), b"through a descriptor")
            {CRASH_IF_DEBUG}
            file.write("new"), log.write("saved")
        open("result", "w").write("done")
    """)
    with (world.data / "log").open("a") as log:
        investigation = world.investigate(*job, world.data / "log", log.fileno(), env=DEBUG, pass_fds=[log.fileno()])
    assert (cures(investigation), investigation["refused"]) == (["PYTHONASYNCIODEBUG unset"], None)
    assert investigation["files_written"] == 3


@each_kind
def test_a_run_that_is_ended_in_mid_write_harms_nothing(world):
    world.write("table", "whole")
    job = world.job(f"""
        {CRASH_IF_DEBUG}
        table = open("table", "w")
        import signal; signal.pause()
    """)
    assert not world.investigate(*job, options=["--offline", "--budget", "3"], env=DEBUG)["cures"]


@in_ci_only("container")
def test_other_releases_and_unset_variables_spoil_no_data_and_no_verdict(world, machine):
    (wheels := world.folder / "wheels").mkdir()
    for version, data_format, is_bad in (("1.4", 1, True), ("1.7", 2, False)):
        write_wheel(wheels, "wobbly", version, STORE.format(format=data_format, is_bad=is_bad))
    make_venv(world.folder / "venv", wheels.glob("*-1.4-*"), "pip" if machine == "container" else "uv")
    world.write("uv.toml", f"no-index = true\nfind-links = ['{wheels}']")
    world.variables["PATH"] += f":{os.path.dirname(sys.executable)}"
    world.write("data.format", "1")
    world.write(world.home / "store", "real")
    world.write(world.home / ".cache/kept")
    job = [world.folder / "venv/bin/python", world.write("job.py", "import wobbly\nwobbly.work()")]
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "WOBBLY_PATH": "elsewhere"}
    investigation = world.investigate(*job, options=(), env=variables)
    assert cures(investigation) == ["wobbly 1.7"]
    assert "WOBBLY_PATH unset" in str(investigation["experiments"])
    window = json.loads(world.segdbg("bisect", "wobbly", "--format", "json", "--", *job, env=variables).stdout)
    assert (window["last_bad"], window["first_fixed"]) == ("1.4", "1.7")


@in_ci_only("layer", "container")
def test_a_job_that_needs_a_server_is_told_of_network(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = world.job(f"""
            import socket
            socket.socket().connect_ex({server.getsockname()}) or {CRASH}
        """)
        refused = world.segdbg("investigate", "--dry-run", "--", *job)
        allowed = world.investigate(*job, options=["--dry-run", "--network"])
    assert refused.returncode == 1 and "--network" in refused.stdout
    assert "no crash" not in refused.stdout.lower() and "did not crash" not in refused.stdout
    assert allowed["crash"]


@pytest.mark.parametrize("machine", ["layer", pytest.param("container", marks=pytest.mark.heavy)])
def test_without_ptrace(world):
    world.also_refused = "ptrace"
    job = world.job(f"open('out', 'w')\nif not os.fork():\n    {CRASH_IF_DEBUG}\n    os._exit(0)\nos.wait()")
    assert cures(world.investigate(*job, env=DEBUG)) == ["PYTHONASYNCIODEBUG unset"]


@pytest.mark.parametrize("machine", ["layer"])
def test_a_crash_that_a_layer_hides_is_found_in_a_copy(world):
    world.write("table", "x" * 9000)
    job = world.job("""
        import mmap
        mapped = mmap.mmap(os.open("table", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        open("table", "w").write("short"), mapped[8000]
    """)
    world.machine = world.machine._replace(isolation="copy")
    assert "SIGBUS" in world.investigate(*job, options=["--dry-run"])["crash"]


@pytest.mark.parametrize("machine", ["closed"])
def test_where_nothing_is_safe_the_job_runs_only_in_place(world):
    job = world.job(f"open('runs', 'a').write('.')\n{CRASH}")
    for command in (["investigate"], ["bisect", "wobbly"], ["shrink"]):
        refused = world.segdbg(*command, "--", *job)
        assert refused.returncode == 1 and "--in-place" in refused.stderr
    done = world.run(SEGDBG, "investigate", "--in-place", "--dry-run", "--format", "json", "--", *job)
    assert json.loads(done.stdout)["investigation"]["isolation"] == "none"
    assert (world.project / "runs").read_text() == "."


@pytest.mark.parametrize("machine", [*EACH_KIND, "closed"])
def test_doctor_names_the_isolation(world):
    check = "from segdbg.launch.self_check import isolation_check; print(isolation_check().result)"
    assert world.run(sys.executable, "-c", check).stdout.startswith(f"{world.machine.isolation}:")


@pytest.mark.parametrize("machine", ["container"])
@pytest.mark.parametrize("command", ["investigate", "shrink"])
def test_a_full_disk_is_named(world, command):
    job = world.job(f"open('big', 'wb').write(bytes(8 << 20))\n{CRASH}")
    done = world.segdbg(command, "--", *job, env={"TMPDIR": "/var/tmp"})
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 1 and "room for its files" in said and "did not crash" not in said

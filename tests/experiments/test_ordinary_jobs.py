"""Jobs that crash when they run bare, and that a sandbox must not keep from it. Each crashes after its last line."""

import os

import pytest

from tests.isolation.machines import USER


def long_folder(world):
    for number in range(1100):
        world.write(f"out/run/{number}")


def of_another_group(world):
    long_folder(world)
    for path in [world.project, *world.project.rglob("*")] if os.geteuid() == 0 else ():
        os.chown(path, USER, USER + 1)


def links_out(world):
    (world.project / "outputs").symlink_to(world.data)
    (world.home / ".cache").symlink_to(world.data)


def large_model(world):
    os.truncate(world.write("model/weights.bin"), 40 << 20)


def long_temporary_folder(world):
    (world.tmp / ("t" * 40)).mkdir()
    world.variables["TMPDIR"] = f"/tmp/{'t' * 40}"


def cached_database(world):
    world.write(world.home / ".cache/app/db")


CREATE = "import sqlite3; sqlite3.connect(os.path.expanduser({!r})).execute('create table t(a)')"
CASES = {
    "a database in a group's folder": ("layer", of_another_group, CREATE.format("out/run/db")),
    "a folder that is renamed": ("layer", long_folder, "os.rename('out', 'old')"),
    "a timer beside renames": (
        "layer",
        large_model,
        "import signal; signal.signal(14, lambda *_: 0); signal.setitimer(0, 0.001, 0.001); open('a', 'w')\n"
        "for _ in range(3000): os.replace('a', 'b'); os.replace('b', 'a')",
    ),
    "a warning that sounds like a full disk": ("layer", large_model, "print('No space left on device', flush=True)"),
    "links to other disks": ("container", links_out, "open('outputs/a', 'w'); " + CREATE.format("~/.cache/db")),
    "a search for files": ("container", large_model, "import pathlib; next(pathlib.Path().rglob('*.bin'))"),
    "a folder that is cleared": (
        "container",
        long_folder,
        "import shutil; shutil.rmtree('out', True); os.mkdir('out')",
    ),
    "a manager's socket": ("container", long_temporary_folder, "import multiprocessing as m; m.Manager().dict()"),
    "a database among the caches": ("old kernel", cached_database, CREATE.format("~/.cache/app/db")),
}


@pytest.mark.parametrize(("machine", "prepare", "source"), CASES.values(), ids=CASES)
def test_it_crashes_and_is_refused_nothing(world, prepare, source):
    job = world.job(f"{source}\nctypes.string_at(0)")
    prepare(world)
    investigation = world.investigate(*job, options=["--dry-run"])
    assert "string_at" in (investigation["crash"] or "") and not investigation["refused"], investigation

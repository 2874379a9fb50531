"""The parts that need no sandbox."""

import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.isolation import refusals, system_calls
from segdbg.isolation.file_rules import resolved
from segdbg.isolation.layout import USUAL, Layout
from segdbg.isolation.means import Kind, Means
from segdbg.isolation.sandboxes import Sandboxes
from segdbg.isolation.scratch import note_claimed, scratch_folder


@pytest.mark.parametrize("machine", system_calls.AUDIT_ARCHITECTURES)
def test_the_numbers_of_calls_are_the_kernels(machine):
    compiler = shutil.which("gcc" if machine == os.uname().machine else f"{machine}-linux-gnu-gcc")
    if not compiler:
        pytest.skip("it takes that CPU's headers")
    names = system_calls.numbers_on("x86_64")
    source = "#include <sys/syscall.h>\n" + "".join(f"call_{name} __NR_{name}\n" for name in names)
    text = subprocess.check_output([compiler, "-E", "-"], input=source, text=True)
    assert {name: int(n) for name, n in re.findall(r"call_(\w+)\s+(?:#.*\s+)*(\d+)", text)} == system_calls.numbers_on(
        machine
    )


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maze").resolve()
    (folder / "a" / "b").mkdir(parents=True)
    for name, target in {"up": "..", "a/far": folder / "a/b", "a/b/near": "../far", "lost": "none/x"}.items():
        (folder / name).symlink_to(target)
    return folder


@given(st.lists(st.sampled_from(["a", "b", "up", "far", "near", "lost", "..", ".", "", "new"]), max_size=8))
def test_a_path_is_resolved_as_realpath_does(maze, names):
    path = "/".join([str(maze), *names])
    assert resolved(os.getpid(), path) == os.path.realpath(path)


def test_proc_self_is_the_jobs(tmp_path):
    with (tmp_path / "log").open("w") as log, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log) as job:
        assert resolved(job.pid, "/dev/stdout") == str((tmp_path / "log").resolve())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("OSError: [Errno 30] Read-only file system: 'out/a b.txt'", ["a write to /app/out/a b.txt"]),
        ("OSError: [Errno 30] Read-only file system: '/x' -> 'y'", ["a write to /x", "a write to /app/y"]),
        ("mkdir: cannot create directory ‘/srv/out’: Read-only file system", ["a write to /srv/out"]),
        ("job.sh: line 3: /srv/log: Read-only file system", ["a write to /srv/log"]),
        ("sqlite3.OperationalError: attempt to write a readonly database", ["a write"]),
        ("OSError: [Errno 28] No space left on device", ["room for its files"]),
        ("inotify: No space left on device", []),
        ("RuntimeError: CUDA error: Device or resource busy", []),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/dev/none-such'", []),
    ],
)
def test_refusals_in_a_jobs_errors(line, words):
    assert [each.words for each in refusals.told_by_failure([line], "/app", Means(Kind.LAYER))] == words


@given(st.text())
def test_any_output_can_be_searched(text):
    for each in refusals.told_by_failure([f"Read-only file system: '{text}'"], "/app", Means(Kind.LAYER)):
        assert each.path is None or os.path.isabs(each.path)


def test_only_whole_paths_lead_into_a_copy(tmp_path):
    sandboxes = Sandboxes(Means(Kind.COPY), str(tmp_path), "/usr/lib", {"HOME": "/none", "TMPDIR": "/none"}, ())
    moved = ["{}/usr/lib", "--out={}/usr/lib/x", "/a:{}/usr/lib", "cd '{}/usr/lib'; x", "sqlite:///{}/usr/lib/db"]
    for text in [
        *moved,
        "/usr/lib64",
        "/opt/usr/lib",
        "https://host/usr/lib",
        "./usr/lib",
        '"$D"/usr/lib',
        "$(pwd)/usr/lib",
    ]:
        assert sandboxes.translated(text.format(""), "/copy") == text.format("/copy")


def test_large_files_long_folders_and_environments_are_not_copied(tmp_path):
    for name in ("src/a.py", "big/file", "env/pyvenv.cfg", *(f"many/{number}" for number in range(USUAL.entries))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.truncate(tmp_path / "big/file", USUAL.bytes + 1)
    layout = Layout("/none", USUAL, 1 << 40)
    layout.add_contents(str(tmp_path))
    assert layout.files == {f"{tmp_path}/src/a.py"}
    assert {name for name in os.listdir(tmp_path) if f"{tmp_path}/{name}" in layout.folders} == {"src", "big"}


def test_an_abandoned_scratch_folder_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as (in_use, _):
        abandoned = shutil.copytree(in_use, f"{in_use}-old")
        os.mkdir(f"{abandoned}/closed", 0)
        os.makedirs(f"{abandoned}/s/1")
        (tmp_path / "shared memory").touch()
        note_claimed(f"{abandoned}/s/1", [f"{tmp_path}/shared memory"])
        second = "from segdbg.isolation.scratch import scratch_folder\nwith scratch_folder(): pass"
        subprocess.run([sys.executable, "-c", second], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
        assert os.listdir(tmp_path) == [os.path.basename(in_use)]
    assert not os.listdir(tmp_path)

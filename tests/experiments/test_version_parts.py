"""The parts of the search for other versions that need no installer."""

import itertools
import json
import random

import pytest
from packaging.version import Version

from segdbg.errors import SegdbgError
from segdbg.experiments.cures.last_good import fewest
from segdbg.experiments.cures.releases import release_rounds
from segdbg.experiments.downloads import downloads_folder
from segdbg.experiments.versions.declared import repinned
from segdbg.experiments.versions.interpreters import Python, rounds
from segdbg.experiments.versions.locks import read_good

FORKED = """
[[package]]
name = "a-b"
version = "0.9"
resolution-markers = ["python_full_version < '3.10'"]
[[package]]
name = "a-b"
version = "1.2"
resolution-markers = ["python_full_version >= '3.10'"]
[[package]]
name = "mine"
source = {editable = "."}
"""
LOCKS = {
    "uv": FORKED,
    "Poetry": "[[package]]\nname = 'A_b'\nversion = '1.2'\nmarkers = {main = 'os_name == \"posix\"'}\n",
    "pylock": "lock-version = '1.0'\n[[packages]]\nname = 'a-b'\nversion = '1.2'\n",
    "Pipfile": json.dumps({"default": {"a-b": {"version": "==1.2"}, "mine": {"path": "."}}}),
    "pip list as JSON": json.dumps([{"name": "a.b", "version": "1.2"}]),
    "pip list": "Package Version\n------- -------\na-b     1.2\n",
    "compiled": "-i x\na-b==0.9 ; python_version < '3'\nA.B[c]==1.2 \\\n  --hash=sha256:0  # via c\nc>=1\n-e .\n",
    "conda export": "# platform: linux-64\na-b=1.2=py311h0_0\n",
    "conda explicit": "@EXPLICIT\nhttps://host/channel/noarch/a-b-1.2-py_0.conda#0f\n",
    "environment.yml": "name: mine\ndependencies:\n  - conda-forge::a-b=1.2\n  - c\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", LOCKS)
def test_what_last_worked_is_read_however_it_was_saved(tmp_path, kind, encoding):
    (tmp_path / "old").write_text(LOCKS[kind], encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert read_good(str(tmp_path / "old")).versions("3.11.2") == {"a-b": Version("1.2")}


def test_an_environment_and_an_included_file(tmp_path):
    (info := tmp_path / "env/lib/python3.9/site-packages/a-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: a\nVersion: 1\n")
    (tmp_path / "env/conda-meta").mkdir()
    (tmp_path / "env/conda-meta/libb-2-h0.json").write_text("{}")
    (tmp_path / "all.txt").write_text("a==1\n-r more.txt\n")
    (tmp_path / "more.txt").write_text("libb==2\n-r all.txt\n")
    for name in ("env", "all.txt"):
        assert read_good(str(tmp_path / name)).versions("3.11.2") == {"a": Version("1"), "libb": Version("2")}


def test_damaged_locks_give_pins_or_an_error(tmp_path):
    dice = random.Random(0)
    for _ in range(400):
        text = dice.choice(list(LOCKS.values()))
        at = dice.randrange(len(text))
        (tmp_path / "old").write_text(text[:at] + dice.choice("[]{}='\"\n\0 1") + text[at + dice.randrange(9) :])
        try:
            assert all(
                isinstance(each, Version) for each in read_good(str(tmp_path / "old")).versions("3.11.2").values()
            )
        except SegdbgError as error:
            assert "Give a lock file" in error.remedy


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        (
            "r.txt",
            "\ufeffA_b[c] >=1, <2 ; os_name=='posix'\r\na-bc==1\n",
            "\ufeffA_b[c]==9 ; os_name=='posix'\r\na-bc==1\n",
        ),
        ("r.txt", "a-b==1 \\\n  --hash=sha256:0\na-b @ file:///x\n# a-b\n", None),
        ("tox.ini", "[t]\ndeps =\n  py3: a-b\ncommands =\n  a-b\n", "[t]\ndeps =\n  py3: a-b==9\ncommands =\n  a-b\n"),
        ("p.toml", 'name = "a-b"\ndeps = ["c", "a-b (>=1)"]\n', 'name = "a-b"\ndeps = ["c", "a-b==9"]\n'),
        ("p.toml", "[dependency-groups]\nx = [\n 'a-b~=1.0',\n]", "[dependency-groups]\nx = [\n 'a-b==9',\n]"),
        ("e.yml", "channels:\n- a-b\ndependencies:\n- x::a-b=1=h0\n", "channels:\n- a-b\ndependencies:\n- x::a-b==9\n"),
        ("e.yml", "dependencies:\n- pip:\n  - a-b==1\n", "dependencies:\n- pip:\n  - a-b==9\n"),
    ],
)
def test_only_the_requirement_is_repinned(file, before, after):
    assert repinned(before, file, "a-b", 9) == (after or before)


@pytest.mark.parametrize("culprits", [{each} for each in (0, 1, 24, 49)] + [{3, 40}, {0, 1, 49}], ids=str)
def test_the_fewest_are_found_in_few_tries(culprits):
    tried = set()
    assert fewest(range(50), lambda some: tried.add(some) or culprits <= some) == culprits
    assert len(tried) <= 7 * len(culprits)


def test_a_post_release_does_not_hide_the_release_before_its_own():
    releases = [*map(Version, ["1.7.1", "1.8.0", "1.8.1", "1.8.2", "2.0"])]
    assert [*map(str, itertools.chain(*release_rounds(Version("1.8.1.post1"), releases)))][:4] == [
        *("1.8.2", "2.0", "1.8.1", "1.8.0")
    ]


@pytest.mark.parametrize(
    ("present", "firsts"), [("3.13.0", ["3.13.9", "3.14.1", "3.12.1"]), ("3.13.0t", ["3.13.5t", "3.13.2", "3.14.0t"])]
)
def test_the_newest_patch_release_comes_before_the_neighbours(present, firsts):
    def python(text, source="machine"):
        return Python(Version(text.rstrip("t")), text.endswith("t"), source)

    fetched = [python(text, "uv") for text in ("3.12.9", "3.13.9", "3.14.1", "3.13.5t", "3.14.0t", "3.15.0")]
    found = rounds(python(present), [python("3.12.1"), python("3.13.2"), *fetched])
    assert [str(each[0]) for each in found if each] == firsts


def test_a_large_cache_is_emptied_by_its_last_user(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = tmp_path / "segdbg/downloads/file"
    with downloads_folder(tmp_path, 10):
        with downloads_folder(tmp_path, 10):
            file.write_bytes(b"." * 11)
        assert file.exists()
    assert not file.exists()

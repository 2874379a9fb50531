"""`segdbg bisect`, on releases from an index that the tests build."""

import json
import os

import pytest

from segdbg.experiments.versions.index import trim

EDGES = ("last_good", "first_bad", "last_bad", "first_fixed")


def bisect(segdbg, packages, *options, name="wobbly"):
    script = segdbg.script("import wobbly\nwobbly.work()")
    return segdbg("bisect", name, *options, "--", packages.python, script, env=packages.variables)


@pytest.mark.heavy
def test_both_edges_are_found_past_releases_that_are_skipped(segdbg, packages):
    packages.install("1.3")
    done = bisect(segdbg, packages, "--format", "json")
    window = json.loads(done.stdout)
    assert (done.returncode, [window[edge] for edge in EDGES]) == (0, ["1.1", "1.2", "1.4", "1.7"])
    skipped = {each["version"]: each["note"] for each in window["tried"] if each["verdict"] == "skipped"}
    assert skipped == {"1.5": "status 1, ImportError: built for another machine", "1.6": "no wheel for this Python"}


@pytest.mark.heavy
def test_one_edge_is_a_result(segdbg, packages):
    packages.install("1.3")
    page = packages.wheels / "index.html"
    page.write_text(page.read_text().replace("wobbly-1.7", "other-1.7").replace("wobbly-2.0", "other-2.0"))
    done = bisect(segdbg, packages)
    assert done.returncode == 0
    for words in ("wobbly 1.2 to 1.4", "no newer release was seen to work", "wobbly==1.1", "skipped: no wheel"):
        assert words in done.stdout


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "said"), [("wobly", "is not installed"), ("wobbly", "not installed from a package")])
def test_a_package_that_cannot_be_bisected(segdbg, packages, name, said):
    packages.install("1.3", from_file=True)
    done = bisect(segdbg, packages, name=name)
    assert done.returncode == 1 and said in done.stderr


def test_the_cache_loses_what_was_used_longest_ago(tmp_path):
    for age, name in enumerate(("new", "old", "older", "in use")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(b"." * 100)
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    trim(tmp_path, 250, {tmp_path / "in use"})
    assert sorted(os.listdir(tmp_path)) == ["in use", "new"]

"""`segdbg bisect`, on releases from an index that the tests build."""

import json
import os
import subprocess

import pytest

from segdbg.experiments.versions.index import trim
from segdbg.experiments.versions.sources import NoIndex, uv_indexes
from segdbg.model.investigation import Release, Window
from segdbg.render.lines import join
from segdbg.render.window_lines import window_lines
from tests.experiments.conftest import GOOD, write_wheel

EDGES = ("last_good", "first_bad", "last_bad", "first_fixed")


def bisect(segdbg, packages, *options, name="wobbly", then=""):
    script = segdbg.script(f"import wobbly\nwobbly.work()\n{then}")
    return segdbg("bisect", name, *options, "--", packages.python, script, env=packages.variables)


def test_the_fix_is_found_on_the_index_and_the_environment_stays_as_it_was(segdbg, packages):
    packages.install("1.4")
    packages.list_only("1.4", "1.7")
    before, done = packages.files(), bisect(segdbg, packages, "--format", "json")
    window = json.loads(done.stdout)
    assert (done.returncode, [window[edge] for edge in EDGES]) == (0, [None, "1.4", "1.4", "1.7"])
    assert packages.files() == before


@pytest.mark.heavy
def test_a_job_that_runs_long_once_it_is_cured_and_the_line_to_paste(segdbg, packages):
    packages.install("1.4")
    packages.list_only("1.4", "1.7")
    slow_once = "import os, time\nos.path.exists('waited') or (time.sleep(35), open('waited', 'w'))"
    done = bisect(segdbg, packages, "--format", "json", "--budget", "900", "--in-place", then=slow_once)
    subprocess.run(json.loads(done.stdout)["tried"][-1]["command"], shell=True, env=os.environ | packages.variables)
    assert subprocess.run([packages.python, "job.py"], cwd=segdbg.folder).returncode == 0


@pytest.mark.heavy
def test_a_crash_that_stops_by_itself_makes_no_edge(segdbg, packages):
    packages.install("1.1")
    packages.list_only("1.1", "1.7")
    first_runs = "import os\nos.system('echo >>runs')\nos.path.getsize('runs') < 6 and os.abort()"
    done = bisect(segdbg, packages, "--format", "json", "--in-place", then=first_runs)
    assert (done.returncode, json.loads(done.stdout)["first_fixed"]) == (1, None)


@pytest.mark.heavy
def test_only_the_first_of_uvs_indexes_that_has_the_package_counts(segdbg, packages):
    packages.install("1.4", installer="uv")
    packages.list_only("1.4", "2.0")
    (other := segdbg.folder / "other" / "wobbly").mkdir(parents=True)
    write_wheel(other, "wobbly", "1.9", GOOD)
    (other / "index.html").write_text('<a href="wobbly-1.9-py3-none-any.whl">1.9</a>')
    segdbg.script(f"[[index]]\nurl = 'none'\n[[index]]\nurl = '{packages.wheels.parent}'", "uv.toml")
    packages.variables |= {"PIP_INDEX_URL": other.parent.as_uri(), "UV_CONFIG_FILE": "uv.toml"}
    assert json.loads(bisect(segdbg, packages, "--format", "json").stdout)["first_fixed"] == "2.0"


def test_neighbours_without_a_wheel_share_a_row():
    tried = [Release(version=each, verdict="skipped", note="no wheel") for each in ("1.0", "1.1", "1.2")]
    text = join(window_lines(Window(package="wobbly", tried=tried)), colour=False)
    assert "skipped: no wheel. So were 1.1, 1.2\n" in text


def test_uvs_settings(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    (tmp_path / "src" / "pyproject.toml").write_text("[project]")
    (tmp_path / "pyproject.toml").write_text("""
        [tool.uv]
        sources = {Big_One = [{index = "gpu"}], mine = {path = ".."}}
        index = [{url = "file:///gpu", name = "gpu", explicit = true}, {url = "file:///all", default = true}]
    """)
    variables = {"UV_INDEX": "ours=file:///ours", "XDG_CONFIG_HOME": str(tmp_path)}
    found = uv_indexes("other", variables)
    assert (found[0], found[-1], "file:///gpu" in found) == ("file:///ours", "file:///all", False)
    assert uv_indexes("big-one", variables) == ["file:///gpu"]
    (tmp_path / "uv.toml").write_text("index = 3")
    with pytest.raises(NoIndex, match="cannot be read"):
        uv_indexes("other", variables)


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
    packages.list_only("1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6")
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

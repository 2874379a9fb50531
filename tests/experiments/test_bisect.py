"""`segdbg bisect`, on releases from an index that the tests build."""

import json

import pytest

from segdbg.model.investigation import Release, Window
from segdbg.render.lines import join
from segdbg.render.window_lines import window_lines
from tests.experiments.indexes import BAD, GOOD, JOB

EDGES = ("last_good", "first_bad", "last_bad", "first_fixed")
WINDOW = {"1.0": GOOD, "1.1": GOOD, "1.2": BAD, "1.3": BAD, "1.4": BAD}
PAST_IT = {"1.5": "raise ImportError('built for another machine')\n", "1.7": GOOD, "2.0": GOOD}


def bisect(user, releases, installed, *options, name="wobbly", then=""):
    user.public.add(releases)
    user.venv(f"wobbly-{installed}")
    user.write("job.py", JOB + then)
    return user.segdbg("bisect", name, *options, "--", user.python, "job.py")


@pytest.mark.heavy
def test_a_job_that_runs_long_once_it_is_cured_and_the_line_to_paste(user):
    slow_once = "import os, time\nos.path.exists('waited') or (time.sleep(45), open('waited', 'w'))"
    options = ("--format", "json", "--budget", "900", "--in-place")
    done = bisect(user, {"1.4": BAD, "1.7": GOOD}, "1.4", *options, then=slow_once)
    user.sh(f"{json.loads(done.stdout)['tried'][-1]['command']} && {user.python} job.py")


@pytest.mark.heavy
def test_a_crash_that_stops_by_itself_makes_no_edge(user):
    first_runs = "import os\nos.system('echo >>runs')\nos.path.getsize('runs') < 6 and os.abort()"
    done = bisect(user, {"1.1": GOOD, "1.7": GOOD}, "1.1", "--format", "json", "--in-place", then=first_runs)
    assert (done.returncode, json.loads(done.stdout)["first_fixed"]) == (1, None)


@pytest.mark.heavy
def test_only_the_first_of_uvs_indexes_that_has_the_package_counts(user):
    user.own.add({"1.4": BAD, "2.0": GOOD})
    user.public.add({"1.9": GOOD})
    user.write("uv.toml", "[[index]]\nurl = 'OWN/none'\n[[index]]\nurl = 'OWN'")
    user.venv("wobbly-1.4", installer="uv")
    done = user.segdbg("bisect", "wobbly", "--format", "json", "--", user.python, "job.py")
    assert json.loads(done.stdout)["first_fixed"] == "2.0" and not user.public.downloads


def test_neighbours_without_a_wheel_share_a_row():
    tried = [Release(version=each, verdict="skipped", note="no wheel") for each in ("1.0", "1.1", "1.2")]
    text = join(window_lines(Window(package="wobbly", tried=tried)), colour=False)
    assert "skipped: no wheel. So were 1.1, 1.2\n" in text


def test_an_edge_shows_the_edit_that_makes_it_last():
    patch = "--- a/tox.ini\n+++ b/tox.ini\n@@ -1,2 +1,2 @@\n [testenv]\n-deps = a==1\n+deps = a==2\n"
    tried = [Release(version="2", verdict="good", command="tox run", patch=patch)]
    window = Window(package="a", installed="1", first_bad="1", last_bad="1", first_fixed="2", tried=tried)
    text = " ".join(join(window_lines(window), colour=False).split())
    assert "Fixed in 2 in tox.ini: -deps = a==1 +deps = a==2 tox run" in text


@pytest.mark.heavy
def test_both_edges_are_found_past_releases_that_are_skipped(user):
    user.public.add_source_only("wobbly", "1.6")
    done = bisect(user, WINDOW | PAST_IT, "1.3", "--format", "json")
    window = json.loads(done.stdout)
    assert (done.returncode, [window[edge] for edge in EDGES]) == (0, ["1.1", "1.2", "1.4", "1.7"])
    skipped = {each["version"]: each["note"] for each in window["tried"] if each["verdict"] == "skipped"}
    assert skipped == {"1.5": "status 1, ImportError: built for another machine", "1.6": "no wheel for this Python"}


@pytest.mark.heavy
def test_one_edge_is_a_result(user):
    user.public.add_source_only("wobbly", "1.6")
    done = bisect(user, WINDOW, "1.3")
    assert done.returncode == 0
    for words in ("wobbly 1.2 to 1.4", "no newer release was seen to work", "wobbly==1.1", "skipped: no wheel"):
        assert words in done.stdout


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "said"), [("wobly", "is not installed"), ("wobbly", "not installed from a package")])
def test_a_package_that_cannot_be_bisected(user, name, said):
    user.public.add(WINDOW)
    (user.venv("wobbly-1.3") / "wobbly-1.3.dist-info/direct_url.json").write_text('{"url": "file:///src/wobbly"}')
    done = user.segdbg("bisect", name, "--", user.python, "job.py")
    assert done.returncode == 1 and said in done.stderr

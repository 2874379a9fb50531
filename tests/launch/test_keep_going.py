"""`run --keep-going`, on real pytest sessions. Where the verdict does not matter, an exit stands in for the crash."""

import os
import re
import signal
import sys
import textwrap
from collections import Counter
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from segdbg.launch.keep_going.plugin.journal import Death, History, Journal
from segdbg.launch.keep_going.plugin.junit import add_errors
from segdbg.launch.keep_going.plugin.resuming import matched
from segdbg.launch.keep_going.sessions import is_pytest
from tests.harness import SEGDBG, is_alive, wait_until

# Another environment, with pytest, pytest-xdist and pytest-timeout of any age.
PYTHON = os.environ.get("SEGDBG_TEST_PYTEST_PYTHON", sys.executable)
PYTEST = [PYTHON, "-m", "pytest", "--junitxml=out/junit.xml", "-rfE"]
XDIST = ["-p", "xdist.plugin"]
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
WRAPPED = ["sh", "-c", 'echo before; "$@"; status=$?; echo after; exit $status', "sh"]
HEADER = """
import ctypes, os, signal, subprocess, sys, time, warnings, pytest
def crash(): ctypes.string_at(0)
def leave(): os._exit(0)
"""
CONFTEST = """
import os
def pytest_runtest_setup(item):
    with open("begun", "a") as file:
        print(item.name, file=file)
"""
heavy = pytest.mark.heavy
each_way = pytest.mark.parametrize("wrapper", [[], pytest.param(WRAPPED, marks=heavy)], ids=["direct", "wrapped"])


class Suite:
    def __init__(self, segdbg):
        self.segdbg, self.folder = segdbg, segdbg.folder
        self.configure("")

    def configure(self, source):
        self.segdbg.script(CONFTEST + textwrap.dedent(source), "conftest.py")

    def write(self, source, name="test_a.py"):
        self.segdbg.script(HEADER + textwrap.dedent(source), name)

    def run(self, *arguments, wrapper=(), options=(), env=QUICK):
        return self.segdbg("run", "--keep-going", *options, "--", *wrapper, *PYTEST, *arguments, env=env)

    @property
    def begun(self):
        return (self.folder / "begun").read_text().split()

    @property
    def xml(self):
        return (self.folder / "out/junit.xml").read_text()

    @property
    def results(self):
        """By test: `passed`, or its element and message. The suite's counts must agree."""
        (suite,) = ElementTree.fromstring(self.xml).iter("testsuite")
        ends = {
            case: [end for end in case if end.tag in ("failure", "error", "skipped")] for case in suite.iter("testcase")
        }
        tags = Counter(end.tag for found in ends.values() for end in found)
        counts = [int(suite.get(name)) for name in ("failures", "errors", "skipped")]
        assert counts == [tags["failure"], tags["error"], tags["skipped"]]
        results = {
            case.get("name"): " ".join(f"{end.tag}: {end.get('message')}" for end in found) or "passed"
            for case, found in ends.items()
        }
        assert len(results) == len(ends), "a test is there twice"
        return results

    @property
    def outcomes(self):
        return {name: result.partition(":")[0] for name, result in self.results.items()}


@pytest.fixture
def suite(segdbg):
    return Suite(segdbg)


def summary(done):
    return re.findall(r"=+ (.*) in [\d.]+ ?s", done.stdout)


EVERY_PHASE = """
    @pytest.fixture
    def bad_setup(): leave()
    @pytest.fixture
    def bad_teardown():
        yield
        leave()
    def test_passes(): warnings.warn("old")
    def test_skips(): pytest.skip("not here")
    def test_fails(): assert 1 == 2
    def test_crashes(): crash()
    def test_setup(bad_setup): pass
    def test_teardown(bad_teardown): pass
    def test_last(): pass
"""


@pytest.mark.parametrize(
    ("launcher", "wrapper", "arguments"),
    [
        ("watch", [], []),
        ("watch", [], [*XDIST, "-n1"]),
        ("gdb", [], []),
        ("preload", [], []),
        ("preload", WRAPPED, []),
        ("preload", [], [*XDIST, "-n2"]),
        pytest.param("watch", WRAPPED, [], marks=heavy),
        pytest.param("watch", WRAPPED, [*XDIST, "-n2"], marks=heavy),
        *(
            pytest.param("watch", [], [*XDIST, workers, "--dist", way], marks=heavy)
            for way in ("loadfile", "loadscope")
            for workers in ("-n1", "-n2")
        ),
    ],
)
def test_a_crash_fails_its_test_and_the_rest_run_once(suite, launcher, wrapper, arguments):
    suite.write(EVERY_PHASE)
    suite.write("leave()", "test_b.py")
    suite.write("def test_other_file(): pass", "test_c.py")
    done = suite.run(*arguments, wrapper=wrapper, options=["--launcher", launcher])
    assert (done.returncode, summary(done)) == (1, ["2 failed, 4 passed, 1 skipped, 1 warning, 3 errors"]), done.stdout
    assert suite.results == {
        "test_passes": "passed",
        "test_skips": "skipped: not here",
        "test_fails": "failure: assert 1 == 2",
        "test_crashes": "failure: SIGSEGV: null pointer dereference",
        "test_setup": 'error: failed on setup with "pytest\'s process exited"',
        "test_teardown": 'error: failed on teardown with "pytest\'s process exited"',
        "test_last": "passed",
        "test_b": "error: collection failure",
        "test_other_file": "passed",
    }
    assert sorted(suite.begun) == sorted(suite.results.keys() - {"test_b"})
    assert "FAILED test_a.py::test_crashes - SIGSEGV: null pointer dereference" in done.stdout
    for text in (done.stdout, suite.xml):
        assert re.search(r"Crashed in .*_ctypes(?s:.*)Py +test_crashes +test_a.py:\d+", text)
    assert re.findall("^(before|after)$", done.stdout, re.MULTILINE) == (["before", "after"] if wrapper else [])
    assert "segdbg-pytest" not in str(suite.segdbg.report()["environment"])


def test_a_crash_at_exit_is_in_the_xml_and_hides_what_a_bundle_hides(suite):
    suite.write("""
        import atexit
        def die():
            os.write(2, b"Fatal Python error: cannot log in with " + os.environ["DB_PASSWORD"].encode() + b"\\n")
            token = "ghp_" "kept apart"; api_key = "Zx81kQp0vT7mWc4RbN6yLd2s"; os.abort()
        def test_it(): atexit.register(die)
    """)
    done = suite.run(wrapper=["sh", "-c", '"$@" || true', "sh"], env=QUICK | {"DB_PASSWORD": "plum-tart-4471"})
    assert (done.returncode, suite.outcomes) == (134, {"test_it": "passed", "crash": "error"})
    assert "pytest crashed after its tests had ended: SIGABRT" in suite.results["crash"]
    assert "its summary does not count that crash" in done.stderr
    saved = str(suite.segdbg.report())
    for secret in ("plum-tart-4471", "Zx81kQp0vT7mWc4RbN6yLd2s"):
        assert secret in saved and secret not in suite.xml
    assert "cannot log in with" in suite.xml


@heavy
@pytest.mark.parametrize(("hook", "arguments"), [("pytest_sessionfinish", []), ("pytest_unconfigure", [*XDIST, "-n1"])])
def test_a_crash_in_a_last_hook_keeps_the_results(suite, launcher, hook, arguments):
    suite.configure(f"""
        import pytest, sys
        @pytest.hookimpl(tryfirst=True)
        def {hook}():
            if "test_a" in sys.modules:
                os.abort()
    """)
    suite.write("def test_it(): pass")
    done = suite.run(*arguments, options=["--launcher", launcher])
    assert (done.returncode, suite.outcomes, suite.begun) == (134, {"test_it": "passed", "crash": "error"}, ["test_it"])


def test_a_crash_before_any_test_replaces_an_old_xml(suite):
    suite.configure("os.abort()")
    (suite.folder / "out").mkdir()
    (suite.folder / "out/junit.xml").write_text('<testsuite><testcase name="yesterday"/></testsuite>')
    done = suite.run()
    assert (done.returncode, suite.results) == (
        134,
        {"crash": "error: pytest crashed outside any test: SIGABRT: aborted"},
    )
    assert "could not go on" in done.stderr


@each_way
def test_a_healthy_suite_sees_nothing_of_it(suite, wrapper):
    suite.write("""
        from unittest import mock
        def test_variables():
            assert os.environ["PYTHONPATH"] == "mine" and not {"PYTEST_PLUGINS", "PYTHONHASHSEED"} & set(os.environ)
            assert not any("segdbg-pytest" in entry for entry in sys.path)
            assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        def test_mocks(monkeypatch, request):
            request.node.user_properties.append(("odd", object()))
            for name in ("os.write", "os.getpid", "json.dumps", "builtins.open"):
                monkeypatch.setattr(name, mock.Mock(side_effect=AssertionError))
        def test_own_pytest(tmp_path):
            (tmp_path / "test_in.py").write_text("import os\\ndef test_a(): os._exit(7)\\ndef test_b(): pass")
            assert subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path).returncode == 7
    """)
    done = suite.run(wrapper=wrapper, env=QUICK | {"PYTHONPATH": "mine", "TMPDIR": str(suite.folder)})
    assert (done.returncode, summary(done), done.stderr) == (0, ["3 passed"], ""), done.stdout
    assert not list(suite.folder.glob("segdbg-pytest-*"))


def test_a_crash_in_a_passing_tests_child_fails_the_run(suite):
    suite.write("def test_it(): assert subprocess.run(['sh', '-c', 'kill -ABRT $$']).returncode == -6")
    done = suite.run()
    assert (done.returncode, suite.results) == (134, {"test_it": "passed"})
    assert "one of its processes crashed, so the exit status is 134" in done.stderr


@pytest.mark.parametrize("arguments", [[], pytest.param([*XDIST, "-n1"], marks=heavy)])
def test_a_shared_fixture_is_given_up_after_two_crashes_with_the_same_inputs(suite, arguments):
    suite.write("""
        @pytest.fixture(scope="session", params=["bad", "good"])
        def backend(request): return request.param
        @pytest.fixture(scope="session")
        def database(backend):
            with open("tries", "a") as file:
                print(backend, file=file)
            if backend == "bad":
                leave()
        @pytest.mark.parametrize("number", range(20))
        def test_it(database, number): pass
    """)
    assert summary(suite.run(*arguments)) == ["20 passed, 20 errors"]
    assert (suite.folder / "tries").read_text().count("bad") == 2
    assert sum("fixture 'database' crashed for earlier tests" in result for result in suite.results.values()) == 18


def test_an_item_that_is_planned_twice_runs_twice(suite):
    suite.configure("def pytest_collection_modifyitems(items): items *= 2")
    suite.write("def test_a(): leave()\ndef test_b(): pass")
    assert (summary(suite.run()), suite.begun) == (["2 failed, 2 passed"], ["test_a", "test_b"] * 2)


@heavy
def test_an_item_that_is_in_no_plan_is_not_run_again(suite):
    suite.configure("""
        def pytest_runtestloop(session):
            made_up = pytest.Function.from_parent(session.items[0].parent, name="test_a")
            return session.config.hook.pytest_runtest_protocol(item=made_up, nextitem=None)
        import pytest
    """)
    suite.write("def test_a(): leave()")
    assert (suite.run().returncode, suite.begun) == (1, ["test_a"])
    assert "pytest crashed in test_a.py::test_a" in suite.results["crash"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ([], "crash"),
        pytest.param([*XDIST, "-n1"], "test_a", marks=heavy),
        pytest.param([*XDIST, "-n1", "--max-worker-restart=0"], "test_a", marks=heavy),
    ],
)
def test_a_crash_in_collection_that_cannot_be_avoided_ends_the_session_and_is_in_the_xml(suite, arguments, name):
    suite.configure("""
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_make_collect_report(collector):
            if collector.nodeid == "test_a.py":
                os._exit(0)
            yield
    """)
    suite.write("def test_a(): pass")
    assert (suite.run(*arguments).returncode, suite.outcomes) == (1, {name: "error"})


@heavy
def test_one_workers_crash_in_collection_costs_no_test(suite):
    suite.write("if os.environ['PYTEST_XDIST_WORKER'] == 'gw0': leave()\ndef test_it(): pass")
    assert (suite.run(*XDIST, "-n2").returncode, suite.outcomes) == (1, {"test_it": "passed", "test_a": "error"})


def test_a_crash_in_a_plugins_import_is_in_the_xml(suite):
    suite.write("os.abort()", "native_plugin.py")
    done = suite.run(env=QUICK | {"PYTEST_PLUGINS": "native_plugin"})
    assert (done.returncode, suite.outcomes) == (134, {"crash": "error"})


@heavy
def test_an_xml_on_stdout_is_written_once(suite):
    suite.write("def test_a(): pass")
    assert suite.run("--junitxml=/dev/stdout").stdout.count("<testsuites") == 1


def test_characters_that_xml_forbids_are_spelled_out(tmp_path):
    odd = "\x00\x1b\udcff\uffff ]]> é"
    add_errors(str(tmp_path / "junit.xml"), [Death(odd, odd, 1)], is_written=False)
    (error,) = ElementTree.parse(tmp_path / "junit.xml").iter("error")
    assert error.get("message") == error.text.splitlines()[0] == r"\x00\x1b\udcff\uffff ]]> é"


def test_the_journal_stays_out_of_a_file_that_has_taken_its_descriptor(tmp_path):
    journal = Journal(str(tmp_path / "journal"))
    taken = journal._descriptor
    with open(tmp_path / "data", "wb") as data:
        os.dup2(data.fileno(), taken)
    journal.note("process", 5)
    journal.close()
    os.close(taken)
    assert ((tmp_path / "data").read_bytes(), History(journal.path).pid) == (b"", 5)


@pytest.mark.parametrize("arguments", [[], pytest.param([*XDIST, "-n1"], marks=heavy)])
def test_crashes_count_for_maxfail_and_last_failed(suite, arguments):
    suite.write("def test_a(): assert 0\ndef test_b(): pass\ndef test_c(): leave()\ndef test_d(): pass")
    suite.run("--maxfail=2", *arguments)
    assert suite.outcomes == {"test_a": "failure", "test_b": "passed", "test_c": "failure"}
    assert suite.run("--lf", *arguments).returncode == 1
    assert suite.outcomes == {"test_a": "failure", "test_c": "failure"}


@each_way
def test_a_random_order_and_changing_ids_repeat_no_test(suite, wrapper):
    suite.configure("""
        import random
        def pytest_addoption(parser): parser.addoption("--order-seed", default=random.getrandbits(32))
        def pytest_collection_modifyitems(config, items): random.Random(config.option.order_seed).shuffle(items)
    """)
    suite.write("""
        @pytest.mark.parametrize("letter", set("abcdefghijklmnop"), ids=lambda _: os.urandom(4).hex())
        def test_it(letter):
            with open("letters", "a") as file:
                file.write(letter)
            if os.path.getsize("letters") == 8:
                leave()
    """)
    assert summary(suite.run(wrapper=wrapper)) == ["1 failed, 15 passed"]
    assert sorted((suite.folder / "letters").read_text()) == list("abcdefghijklmnop")


@heavy
def test_a_test_that_is_not_collected_again_is_an_error(suite):
    suite.write("def test_a(): os.remove('test_b.py'); leave()")
    suite.write("def test_b(): pass", "test_b.py")
    assert summary(suite.run()) == ["1 failed, 1 error"] and "not run" in suite.results["test_b"]


@heavy
def test_an_ordinary_error_in_collection_still_stops_the_session(suite):
    for name, source in {"a": "leave()", "b": "import missing", "c": "def test_c(): pass"}.items():
        suite.write(source, f"test_{name}.py")
    assert (suite.run().returncode, suite.outcomes) == (2, {"test_a": "error", "test_b": "error"})


@heavy
@pytest.mark.parametrize("arguments", [[], [*XDIST, "-n2"]])
def test_every_test_may_crash_and_has_its_own_stack(suite, arguments):
    suite.write("".join(f"def test_{number}(): crash()\n" for number in range(13)))
    assert summary(suite.run(*arguments)) == ["13 failed"]
    for case in ElementTree.fromstring(suite.xml).iter("testcase"):
        assert re.search(rf"Py +{case.get('name')} ", case.find("failure").text)


@heavy
@pytest.mark.parametrize("arguments", [[], ["-n2"]])
def test_coverage_lacks_only_the_crashed_tests_lines(suite, arguments):
    if not (venv := os.environ.get("SEGDBG_TEST_JOBS_VENV")):
        pytest.skip("SEGDBG_TEST_JOBS_VENV is not set; `make test-all` sets it")
    suite.segdbg.script("".join(f"def {name}():\n    pass\n" for name in "abc"), "measured.py")
    suite.write("import measured\ndef test_a(): measured.a()\ndef test_b(): leave()\ndef test_c(): measured.c()")
    command = [f"{venv}/bin/python", "-m", "pytest", "--cov=measured", "--cov-report=term-missing", *arguments]
    assert re.search(r"measured.py +6 +1 +83% +4\n", suite.segdbg("run", "--keep-going", "--", *command).stdout)


@heavy
@pytest.mark.parametrize("method", ["signal", "thread"])
def test_pytest_timeout_fails_one_test(suite, method):
    suite.write("@pytest.mark.timeout(0.2)\ndef test_a(): time.sleep(60)\ndef test_b(): pass")
    suite.run("-p", "pytest_timeout", f"--timeout-method={method}")
    assert suite.outcomes == {"test_a": "failure", "test_b": "passed"}


WAITS = """
    def test_a(): leave()
    def test_b():
        print("waiting", os.getpid(), os.getppid(), flush=True)
        time.sleep(600)
    def test_c(): pass
"""


def start_waiting(suite, wrapper):
    suite.write(WAITS)
    running = suite.segdbg.start(SEGDBG, "run", "--keep-going", "--", *wrapper, *PYTEST, "-s", env=QUICK)
    line = next(line for line in running.stdout if "waiting" in line)
    return running, *map(int, line.split()[-2:])


@pytest.mark.parametrize("wrapper", [pytest.param([], marks=heavy), ["env"]])
def test_ctrl_c_stops_it_and_keeps_the_results(suite, wrapper):
    running, *_ = start_waiting(suite, wrapper)
    os.killpg(running.pid, signal.SIGINT)
    assert (running.wait(), suite.begun) == (2, ["test_a", "test_b"])
    assert "1 failed" in running.stdout.read() and suite.outcomes["test_a"] == "failure"


@heavy
@pytest.mark.parametrize("wrapper", [[], ["env"]])
def test_sigterm_ends_it(suite, wrapper):
    running, *_ = start_waiting(suite, wrapper)
    running.terminate()
    assert (running.wait(), suite.begun) == (143, ["test_a", "test_b"])


@heavy
def test_killing_the_process_that_a_wrapper_started_ends_the_tests(suite):
    running, session, keeper = start_waiting(suite, WRAPPED)
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not is_alive(session))
    assert (running.wait(), suite.begun) == (137, ["test_a", "test_b"])


@heavy
def test_the_timeout_is_for_all_of_the_processes_together(suite):
    suite.write("".join(f"def test_{number}(): time.sleep(1); leave()\n" for number in range(30)))
    assert suite.run(options=["--timeout", "4"]).returncode == 124 and len(suite.begun) < 6


def test_tox_runs_each_command_once(suite):
    suite.write("def test_a(): leave()\ndef test_b(): assert os.environ['PYTHONPATH'] == 'mine'")
    suite.segdbg.script(
        f"""
        [testenv]
        skip_install = true
        allowlist_externals = *
        set_env = PYTHONPATH = mine
        commands =
            sh -c "echo first >> begun"
            {" ".join(PYTEST)} -p no:hypothesispytest
        """,
        "tox.ini",
    )
    # To save time the environment gets no pip, with which tox would list its packages where CI is set.
    tox = [sys.executable, "-m", "tox", "--no-list-dependencies"]
    done = suite.segdbg("run", "--keep-going", "--", *tox, env={"VIRTUALENV_NO_SEED": "1", "CI": "true"})
    assert (done.returncode, sorted(suite.begun)) == (1, ["first", "test_a", "test_b"]), done.stdout
    assert suite.outcomes == {"test_a": "failure", "test_b": "passed"}


@pytest.mark.parametrize("command", [["true"], pytest.param([PYTHON, "-I", *PYTEST[1:]], marks=heavy)])
def test_a_command_without_a_pytest_in_reach_runs_as_usual_and_is_told(suite, command):
    suite.write("def test_a(): pass")
    done = suite.segdbg("run", "--keep-going", "--", *command)
    assert done.returncode == 0 and "--keep-going had no effect: it is for pytest" in done.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("bin/py.test -x", True),
        ("python3.13t -X dev -Werror::ImportWarning -u -m pytest -m slow", True),
        ("python -sE -m pytest", False),
        ("python deploy.py -m pytest", False),
        ("python -m coverage run -m pytest", False),
        ("python -m", False),
        ("uv run pytest", False),
    ],
)
def test_only_pytest_itself_is_run_again(command, expected):
    assert is_pytest(command.split()) is expected


@pytest.mark.parametrize(
    ("plan", "collected", "expected"),
    [
        ("a b a", "b a a new", {0: 1, 1: 0, 2: 2}),
        ("f[1] f[2] f[3]", "f[3] f[9] f[8]", {0: 0, 1: 1, 2: 2}),
        ("f[1] f[2] f[3]", "f[3] f[1]", {0: 1, 2: 0}),
    ],
)
def test_tests_are_found_again(plan, collected, expected):
    items = [SimpleNamespace(nodeid=f"t.py::{name}", index=index) for index, name in enumerate(collected.split())]
    found = matched([f"t.py::{name}" for name in plan.split()], items)
    assert {position: item.index for position, item in found.items()} == expected


def test_a_line_that_a_crash_cut_short_costs_no_other(tmp_path):
    path = tmp_path / "journal"
    path.write_text('["process", 1.0, 5]\n["test", 2.0, 0, "t.py::a", {"()": ["t.py", 1')
    Journal(str(path)).note("test", 1, "t.py::b\udcff", ("t.py", 2, "b"))
    assert [(test.nodeid, test.location) for test in History(str(path)).tests] == [("t.py::b\udcff", ("t.py", 2, "b"))]

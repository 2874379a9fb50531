"""`segdbg investigate` on real crashes. Each cure's command is run as a user would paste it."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.harness import SAMPLES, SEGDBG, is_alive, process_with, wait_until

heavy = pytest.mark.heavy
CRASH = "ctypes.string_at(0)"


def investigate(segdbg, *command, options=("--offline",), env=None):
    done = segdbg("investigate", "--format", "json", *options, "--", *command, env=env)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def verdicts(report):
    return {each["change"]: each["verdict"] for each in report["investigation"]["experiments"]}


def cure_of(segdbg, *command, env=None):
    status, report = investigate(segdbg, *command, env=env)
    cure = report["investigation"]["cures"][0]
    pasted = subprocess.run(["sh", "-c", cure["command"]], cwd=segdbg.folder, env=os.environ | (env or {}))
    assert (status, pasted.returncode) == (0, 0)
    return cure


def test_a_variable_is_found_saved_and_shared_without_secrets(segdbg, job):
    command = job(f"""
        assert "PYTHONUNBUFFERED" in os.environ, os.environ["DB_PASSWORD"]
        "PYTHONASYNCIODEBUG" in os.environ and {CRASH}
    """)
    variables = {"PYTHONASYNCIODEBUG": "1", "PYTHONUNBUFFERED": "1", "DB_PASSWORD": "hunter2hunter2"}
    cure = cure_of(segdbg, *command, "--password", "pw 1", env=variables)
    assert (cure["kind"], cure["name"], cure["value"]) == ("variable", "PYTHONASYNCIODEBUG", None)
    assert cure["runs"] >= 8
    assert segdbg.report()["investigation"]["cures"] == [cure]
    segdbg("bundle")
    with zipfile.ZipFile(next(segdbg.folder.glob("*.zip"))) as bundle:
        assert b"env -u PYTHONASYNCIODEBUG" in bundle.read("report.md")
        assert b"AssertionError" in bundle.read("report.md")
        assert not any(secret in bundle.read(name) for name in bundle.namelist() for secret in (b"pw 1", b"hunter2"))


def test_a_dry_run_runs_once_and_a_report_invites_to_investigate(segdbg, job):
    python, script = job(f"open('runs', 'a').write('.')\n{CRASH}")
    done = segdbg("investigate", "--dry-run", "--in-place", "--", python, script)
    assert (done.returncode, (segdbg.folder / "runs").read_text()) == (0, ".")
    assert "Would try" in done.stdout and "a stack of 64 MB" in done.stdout
    said = segdbg("run", "--", python, script.name).stderr
    assert f"segdbg investigate -- {python} job.py" in " ".join(said.replace("\\\n", "").split())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_gives_what_is_known_and_no_process_is_left(segdbg, job, ending):
    name = f"600.{os.getpid()}"
    command = job(f"""
        import subprocess
        "PYTHONASYNCIODEBUG" in os.environ and {CRASH}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.run(["sleep", "{name}"], start_new_session=True)
    """)
    (scratch := segdbg.folder / "tmp").mkdir()
    variables = {"TMPDIR": str(scratch), "PYTHONASYNCIODEBUG": "1"}
    running = segdbg.start(SEGDBG, "investigate", "--", *command, env=variables)
    sleeper = wait_until(lambda: process_with(name))
    running.send_signal(ending)
    said, _ = running.communicate()
    if ending == signal.SIGINT:
        assert running.returncode == 1
        assert "No cure found" in said and "interrupted" in said
        assert segdbg.report()["signal"]["name"] == "SIGSEGV"
    wait_until(lambda: not (is_alive(sleeper) or process_with(name) or os.listdir(scratch)))


@pytest.mark.heavy
def test_a_job_that_waits_for_its_crashed_worker_is_ended(segdbg, job):
    command = job(f"os.fork() or {CRASH}\nsignal.pause()")
    status, report = investigate(segdbg, *command, options=["--dry-run"])
    assert (status, report["signal"]["name"]) == (0, "SIGSEGV")


def test_wrong_usage_and_a_missing_command(segdbg):
    assert segdbg("investigate").returncode == 2
    assert segdbg("investigate", "--budget", "0", "--", "true").returncode == 2
    missing = segdbg("investigate", "--", "no-such-job")
    assert "no-such-job" in missing.stderr and "Traceback" not in missing.stderr


@heavy
def test_a_job_that_never_crashes(segdbg):
    status, report = investigate(segdbg, "true")
    assert (status, report["investigation"]["cures"]) == (1, [])
    assert "did not crash" in report["investigation"]["notes"][0]


@heavy
def test_a_random_crash_gets_no_cure(segdbg, job):
    status, report = investigate(segdbg, *job(f"os.urandom(1)[0] < 90 and {CRASH}"))
    assert (status, report["investigation"]["cures"]) == (1, [])


@heavy
def test_skipping_the_line_is_no_cure(segdbg, job):
    command = job(f"if 'PYTHONASYNCIODEBUG' in os.environ:\n    {CRASH}")
    status, report = investigate(segdbg, *command, env={"PYTHONASYNCIODEBUG": "1"})
    assert (status, report["investigation"]["cures"]) == (1, [])


@heavy
def test_a_line_in_another_file_of_the_same_name_is_not_the_one_that_crashed(segdbg):
    for package, work in (("app", CRASH), ("other", "pass")):
        (segdbg.folder / package).mkdir()
        segdbg.script(f"import ctypes\n{work}", f"{package}/__init__.py")
    script = segdbg.script("import os, other\nif 'PYTHONASYNCIODEBUG' in os.environ:\n    import app")
    status, report = investigate(segdbg, sys.executable, script, env={"PYTHONASYNCIODEBUG": "1"})
    assert (status, verdicts(report)["PYTHONASYNCIODEBUG unset"]) == (1, "fails")


@heavy
def test_unsetting_the_path_to_an_optional_module_is_no_cure(segdbg):
    (segdbg.folder / "libs").mkdir()
    segdbg.script(f"import ctypes\n{CRASH}", "libs/fast.py")
    script = segdbg.script("try:\n    import fast\nexcept ImportError:\n    pass")
    status, report = investigate(segdbg, sys.executable, script, env={"PYTHONPATH": "libs"})
    assert (status, verdicts(report)["PYTHONPATH unset"]) == (1, "fails")


@heavy
@pytest.mark.parametrize(
    ("otherwise", "then", "verdict", "note"),
    [
        ("sys.exit()", "print('saved')", "fails", "exits early"),
        ("sys.exit()", "", "cures", ""),
        ("os._exit(0)", "", "fails", "no longer runs"),
        ("os.missing", "", "fails", "raises AttributeError"),
        ("int('')", "", "cures", "raises ValueError, which the job catches"),
    ],
)
def test_what_becomes_of_the_line_that_crashed(segdbg, job, otherwise, then, verdict, note):
    command = job(f"""
        def work():
            {CRASH} if "PYTHONASYNCIODEBUG" in os.environ else {otherwise}
        try:
            work()
        except Exception:
            pass
        {then}
    """)
    _, report = investigate(segdbg, *command, env={"PYTHONASYNCIODEBUG": "1"})
    (tried,) = [each for each in report["investigation"]["experiments"] if each["change"] == "PYTHONASYNCIODEBUG unset"]
    assert tried["verdict"] == verdict and note in (tried["note"] or "")


@heavy
def test_skipping_work_is_no_cure_for_a_crash_at_exit(segdbg, job):
    command = job("if 'PYTHONASYNCIODEBUG' in os.environ:\n    ctypes.CDLL(None).on_exit(8, 0)")
    status, report = investigate(segdbg, *command, env={"PYTHONASYNCIODEBUG": "1"})
    assert (status, verdicts(report)["PYTHONASYNCIODEBUG unset"]) == (1, "fails")


@heavy
def test_a_cure_reads_the_same_input(segdbg, job):
    command = job(f"input()\n'PYTHONASYNCIODEBUG' in os.environ and {CRASH}")
    with segdbg.script("a line\n", "in put").open() as file:
        options = {"env": {"PYTHONASYNCIODEBUG": "1"}, "stdin": file}
        done = segdbg("investigate", "--offline", "--format", "json", "--", *command, **options)
    (cure,) = json.loads(done.stdout)["investigation"]["cures"]
    assert subprocess.run(cure["command"], shell=True, stdin=subprocess.DEVNULL).returncode == 0


@heavy
def test_a_pool_that_waits_for_its_crashed_worker(segdbg):
    script = segdbg.script(f"""
        import ctypes, multiprocessing, os
        IMPORTED_IN = os.getpid()
        def work():
            IMPORTED_IN == os.getpid() or {CRASH}
        if __name__ == "__main__":
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(work)
    """)
    assert cure_of(segdbg, sys.executable, script)["value"] == "spawn"


@heavy
def test_switching_a_check_off_may_only_hide_the_crash(segdbg, job):
    cure = cure_of(segdbg, *job(f"sys.flags.dev_mode and {CRASH}"), env={"PYTHONDEVMODE": "1"})
    assert "may only hide" in cure["note"]


@heavy
def test_a_misuse_of_memory_is_the_report(segdbg):
    status, report = investigate(segdbg, sys.executable, SAMPLES / "faulthandler_first.py")
    assert (status, report["memory_error"]["kind"]) == (0, "use-after-free")


@heavy
def test_a_larger_stack(segdbg):
    assert cure_of(segdbg, sys.executable, SAMPLES / "stack_overflow.py")["kind"] == "stack-size"


@heavy
@pytest.mark.parametrize("how", ["script", "module", "console script", "wrapper"])
def test_the_start_method_with_the_crash_in_a_child(segdbg, how):
    script = segdbg.script(f"""
        #!{sys.executable}
        import ctypes, multiprocessing, os
        IMPORTED_IN = os.getpid()
        def work():
            IMPORTED_IN == os.getpid() or {CRASH}
        if __name__ == "__main__":
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
            raise SystemExit(bool(child.exitcode))
    """)
    script.chmod(0o755)
    command = {
        "script": [sys.executable, "job.py"],
        "module": [sys.executable, "-m", "job"],
        "console script": ["./job.py"],
        "wrapper": ["sh", "-c", f"{sys.executable} job.py || exit 3"],
    }[how]
    cure = cure_of(segdbg, *command)
    assert (cure["kind"], cure["value"]) == ("start-method", "spawn")


@heavy
@pytest.mark.parametrize("through_main", [False, True])
def test_the_test_that_spoils_a_later_one(segdbg, through_main):
    fillers = "".join(f"def test_{number}(): pass\n" for number in range(6))
    spoiler, victim = "def test_spoils(): state.append(1)\n", f"def test_uses(): state and {CRASH}\n"
    segdbg.script(f"import ctypes\nstate = []\n{spoiler}{fillers}{victim}", "test_all.py")
    segdbg.script("import pytest\nraise SystemExit(pytest.main(['-q', 'test_all.py']))")
    command = ["job.py"] if through_main else ["-m", "pytest", "-q"]
    cure = cure_of(segdbg, sys.executable, *command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (cure["kind"], cure["name"]) == ("test-order", "test_all.py::test_spoils")


@heavy
def test_a_module_beside_the_script_imported_first(segdbg):
    (segdbg.folder / "src").mkdir()
    segdbg.script("", "src/early.py")
    segdbg.script(f"import ctypes, sys\n'early' in sys.modules and {CRASH}", "src/late.py")
    segdbg.script("import early\nimport late", "src/job.py")
    cure = cure_of(segdbg, sys.executable, "src/job.py")
    assert (cure["kind"], cure["name"]) == ("import-order", "late")

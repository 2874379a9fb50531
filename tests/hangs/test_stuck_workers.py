"""A worker that its supervisor ends gets a hang report, and ends as it would have. tests/heavy has real supervisors."""

import shutil
import sys
from pathlib import Path

import pytest

from segdbg.launch.stuck_workers import supervisor_named
from tests.harness import findings

both_launchers = pytest.mark.parametrize("launcher", ["watch", "preload"])
NO_GDB = ["--best-effort", "--gdb", "/nowhere"]


@pytest.fixture
def supervise(segdbg, launcher):
    def run(name, *workers, options=NO_GDB):
        shutil.copy(Path(__file__).with_name("programs") / "supervisor.py", segdbg.folder / name)
        done = segdbg("run", "--launcher", launcher, *options, "--", sys.executable, name, *workers)
        return done, [int(status) for status in done.stdout.split()]

    return run


def seen(segdbg):
    return [
        (
            each["kind"],
            each["process"]["supervisor"],
            each["process"]["worker_signal"],
            each["python_location"]["function"],
        )
        for each in segdbg.reports()
    ]


@both_launchers
def test_any_parents_abort_gives_a_hang_even_if_no_handler_can_run(segdbg, supervise):
    done, statuses = supervise("own.py", "locks:SIGABRT:limit", options=["--fail-on-crash"])
    assert (done.returncode, statuses, seen(segdbg)) == (0, [-9], [("hang", None, "SIGABRT", "locks")])
    assert findings(segdbg.report()) == {"deadlock": "certain"} and "pthread_mutex_lock" in done.stderr
    assert "The signal itself gives no reason" in " ".join(done.stderr.split()) and "Timed out" not in done.stderr
    assert done.stderr.splitlines()[-3].startswith("Verdict: Worker got SIGABRT from its parent")


@both_launchers
def test_a_worker_that_dies_of_gunicorns_abort_has_one_report(segdbg, supervise):
    workers = ["sleeps:SIGTERM:", "sleeps:SIGKILL:", "sleeps:SIGABRT:", "has_faulthandler:SIGABRT:"]
    done, statuses = supervise("gunicorn", *workers, options=[*NO_GDB, "--fail-on-crash"])
    assert (done.returncode, statuses) == (134, [3, -9, 3, -6])
    assert seen(segdbg) == [("hang", "gunicorn", "SIGABRT", "sleeps")] * 2
    assert "2 workers got a supervisor's signal at 2 places" in done.stderr


@both_launchers
def test_a_child_that_dies_of_another_parents_abort_is_still_one_crash(segdbg, supervise):
    _, statuses = supervise("own.py", "sleeps:SIGUSR1:", "sleeps:SIGTERM:limit", "has_no_handler:SIGABRT:")
    assert (statuses, seen(segdbg)) == ([3, 3, -6], [("crash", None, None, "sleeps")])


@both_launchers
def test_celerys_limits_are_told_from_its_shutdown(segdbg, supervise):
    _, statuses = supervise("celery", "sleeps:SIGUSR1:", "sleeps:SIGTERM:limit", "sleeps:SIGTERM:shutdown")
    assert statuses == [3, 3, 3]
    assert seen(segdbg) == [("hang", "Celery", "SIGUSR1", "sleeps"), ("hang", "Celery", "SIGTERM", "sleeps")]


@both_launchers
def test_uwsgis_sigkill_counts_for_a_worker_but_not_for_a_router(segdbg, supervise):
    done, statuses = supervise("uwsgi", "sleeps:SIGKILL:", ":SIGKILL:")
    assert (statuses, seen(segdbg)) == ([-9, -9], [("hang", "uWSGI", "SIGKILL", "sleeps")])
    assert "Worker got SIGKILL, in process" in done.stderr


@pytest.mark.parametrize("launcher", ["preload"])
def test_a_worker_that_is_held_for_its_crash_is_not_also_stuck(segdbg, supervise):
    _, statuses = supervise("gunicorn", "crashes:SIGABRT:")
    assert (statuses, [each["kind"] for each in segdbg.reports()]) == ([-11], ["crash"])


def test_an_ordinary_parent_does_not_wait_for_segdbg_to_signal_its_child(segdbg):
    job = """
        import resource, signal, subprocess
        def waits_to_send(number):
            with subprocess.Popen(["sleep", "600"]) as child:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
                child.send_signal(number)
                return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before
        print([min(map(waits_to_send, [number] * 3)) for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1)])
    """
    assert segdbg("run", "--launcher", "preload", "--", sys.executable, segdbg.script(job)).stdout == "[0, 0, 0]\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["/my env/bin/python3.12", "/my env/bin/gunicorn", "app:app"], "gunicorn"),
        (["python", "-u", "-X", "faulthandler", "-m", "celery", "-A", "shop", "worker"], "Celery"),
        (["python", "/bin/airflow", "celery", "worker"], "Celery"),
        (["[celeryd: celery@host:MainProcess] -active- (-A shop worker)", "", ""], "Celery"),
        (["/usr/bin/uwsgi", "app.ini"], "uWSGI"),
        (["shop uWSGI master"], "uWSGI"),
        (["python", "/bin/pytest", "tests/uwsgi"], None),
        (["python", "bench.py", "gunicorn"], None),
        ([], None),
    ],
)
def test_a_supervisor_is_the_program_and_not_an_argument(command, expected):
    assert supervisor_named(command) == expected

import json
import subprocess
import sys
import zipfile

import pytest

from segdbg.capture.gdb.locate import gdb_path
from segdbg.render.hang_rows import no_verdict
from tests.hangs.scenes import every_python, hung, line_marked, look_at, needs_attach, verdict, with_package
from tests.harness import findings
from tests.interpreters import build_of

pytestmark = needs_attach

AWAITS = line_marked("tasks.py", "AWAITS")
DEADLOCK = {"deadlock": "certain"}
VERDICTS = {
    **dict.fromkeys(("through_gather", "through_wait", "through_shield", "through_group", "opposite_locks"), DEADLOCK),
    **dict.fromkeys(("with_time_limit", "first_completed", "slow_holder", "locks_with_time_limit"), {}),  # noqa: RUF024
    **dict.fromkeys(("locks_with_no_time_limit", "beside_other_timers", "shielded_from_an_outer_time_limit"), DEADLOCK),
    **{scene: {} for scene in ("released_later", "released_later_by_a_closure", "released_later_by_a_function")},
    **{scene: {} for scene in ("released_by_hand", "cancelled_later", "with_an_outer_time_limit")},
    **{scene: {"deadlock": "possible"} for scene in ("with_a_watchdog", "given_up_on", "cancelled_by_a_thread")},
    "opposite_locks_partly_by_hand": DEADLOCK,
}


def by_name(report):
    return {task.name: task for task in report.tasks}


@every_python
@pytest.mark.parametrize("scene", VERDICTS)
def test_verdict(segdbg, python, scene):
    if scene in ("through_group", "locks_with_no_time_limit") and build_of(python) in ("3.8", "3.9", "3.10"):
        pytest.skip("TaskGroup and timeout are new in 3.11")
    report = look_at(hung(segdbg, "tasks.py", scene, python=python))
    assert verdict(report) == VERDICTS[scene] and {"orders", "stock"} < by_name(report).keys()


@every_python
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_tasks_that_await_each_other(segdbg, python, loop):
    pid = hung(segdbg, "tasks.py", "cycle", loop, python=with_package(python, loop))
    report = look_at(pid)
    orders = by_name(report)["orders"]
    assert (orders.kind, orders.tid, orders.awaits) == ("asyncio", pid, "stock")
    assert [frame.function for frame in orders.frames] == ["result_of", "step"]
    assert report.findings[0].evidence == [
        f'task "orders" waits at tasks.py:{AWAITS} for task "stock"',
        f'task "stock" waits at tasks.py:{AWAITS} for task "orders"',
    ]
    assert report.python_location.line == AWAITS


@every_python
def test_a_shield_is_followed_to_what_it_shields(segdbg, python):
    report = look_at(hung(segdbg, "tasks.py", "shielded_and_slow", python=python))
    assert (verdict(report), by_name(report)["orders"].awaits) == ({}, "stock")


@pytest.mark.parametrize("scene", ["released_later", "cancelled_later", "beside_other_timers"])
def test_the_timers_of_uvloop(segdbg, scene):
    pid = hung(segdbg, "tasks.py", scene, "uvloop", python=with_package(sys.executable, "uvloop"))
    assert verdict(look_at(pid)) == VERDICTS[scene]


@every_python
def test_an_idle_loop_shows_what_each_task_awaits(segdbg, python):
    report = look_at(hung(segdbg, "tasks.py", "idle", python=python))
    workers = dict.fromkeys(("worker-0", "worker-1", "worker-2"), "Queue.get")
    assert verdict(report) == {}
    assert {task.name: task.awaits for task in report.tasks} == {"Task-1": "Event.wait", "orders": "worker-0"} | workers
    assert [frame.function for frame in by_name(report)["worker-1"].frames] == ["get", "rows", "consume"]


def test_with_no_verdict_it_points_at_the_task_and_says_what_is_unseen(segdbg):
    report = look_at(hung(segdbg, "tasks.py", "without_with"))
    assert report.python_location.line == line_marked("tasks.py", "ACQUIRES")
    assert "in an idle event loop, 2 tasks suspended. segdbg cannot see who has a lock" in no_verdict(report)


@every_python
@pytest.mark.parametrize(("scene", "expected"), [("cycle", DEADLOCK), ("with_time_limit", {}), ("idle", {})])
def test_greenlets(segdbg, python, scene, expected):
    pid = hung(segdbg, "greenlets.py", scene, python=with_package(python, "gevent"))
    report = look_at(pid)
    orders = by_name(report)["orders"]
    assert verdict(report) == expected
    assert (orders.kind, orders.tid, orders.awaits) == ("greenlet", pid, "worker-0" if scene == "idle" else "stock")
    assert ("step", line_marked("greenlets.py", "JOINS")) in [(frame.function, frame.line) for frame in orders.frames]


@every_python
@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        *((scene, DEADLOCK) for scene in ("opposite_locks", "opposite_rlocks", "through_joinall")),
        *((scene, {}) for scene in ("locks_with_time_limit", "joinall_with_time_limit")),
        *((scene, {}) for scene in ("joinall_of_some", "first_to_end", "released_by_hand")),
    ],
)
def test_greenlets_on_locks_and_in_joinall(segdbg, python, scene, expected):
    assert verdict(look_at(hung(segdbg, "greenlets.py", scene, python=with_package(python, "gevent")))) == expected


@pytest.mark.heavy
def test_ten_thousand_tasks_make_a_short_report(segdbg):
    said = segdbg("attach", hung(segdbg, "tasks.py", "crowd")).stdout
    assert len(said.splitlines()) <= 80 and "10,000 tasks alike" in said and 'task "orders" waits' in said
    assert len(segdbg.report()["tasks"]) > 10_000


def test_a_core_and_its_bundle_have_the_tasks(segdbg):
    pid, core = hung(segdbg, "tasks.py", "cycle"), segdbg.folder / "core"
    subprocess.run([gdb_path(None), "-nx", "-batch", "-p", str(pid), "-ex", f"gcore {core}"], capture_output=True)
    segdbg("core", core, "--bundle")
    assert findings(segdbg.report()) == DEADLOCK
    (bundle,) = segdbg.out.rglob("*.zip")
    with zipfile.ZipFile(bundle) as opened:
        assert {"orders", "stock"} < {task["name"] for task in json.loads(opened.read("report.json"))["tasks"]}

import pytest

from tests.hangs.scenes import every_python, hung, line_marked, look_at, needs_attach, verdict

pytestmark = needs_attach

TAKES, WAITS = line_marked("locks.py", "TAKES"), line_marked("locks.py", "WAITS")
VERDICTS = {
    "opposite_conditions": {"deadlock": "certain"},
    "through_contextmanager": {"deadlock": "certain"},
    "joins_under_lock": {"deadlock": "certain"},
    "twice": {"deadlock": "likely"},
    "owner_ended": {"deadlock": "certain"},
    "with_time_limit": {},
    "released_by_hand": {},
    "released_by_a_timer": {},
    "idle_pool": {},
    "forked": {"after-fork": "likely"},
    "forked_rlock": {"after-fork": "certain"},
    "forked_and_idle": {},
    "forked_while_printing": {"after-fork": "certain"},
    "forked_while_logging": {"after-fork": "certain"},
    "forked_and_ending": {},
    "forked_with_its_own_holder": {"after-fork": "possible"},
}


@every_python
@pytest.mark.parametrize("scene", VERDICTS)
def test_verdict(segdbg, python, scene):
    assert verdict(look_at(hung(segdbg, "locks.py", scene, python=python))) == VERDICTS[scene]


@every_python
@pytest.mark.parametrize(("scene", "lock"), [("opposite", "a Lock"), ("opposite_rlocks", "an RLock")])
def test_opposite_orders_give_both_names_and_both_lines(segdbg, python, scene, lock):
    report = look_at(hung(segdbg, "locks.py", scene, python=python))
    assert verdict(report) == {"deadlock": "certain"}
    assert sorted(report.findings[0].evidence) == [
        f"thread {waiter} waits at locks.py:{WAITS} for {lock}, which {holder} took at locks.py:{TAKES}"
        for waiter, holder in (('"payee"', '"payer"'), ('"payer"', '"payee"'))
    ]


@every_python
def test_a_slow_holder_is_named_and_is_no_deadlock(segdbg, python):
    report = look_at(hung(segdbg, "locks.py", "slow_holder", python=python))
    threads = {thread.python_name: thread for thread in report.threads}
    assert verdict(report) == {}
    assert threads["MainThread"].wait.owner == threads["patient"].wait.owner == threads["slow"].tid


@every_python
def test_a_print_waits_for_the_thread_that_is_writing(segdbg, python):
    report = look_at(hung(segdbg, "locks.py", "slow_reader", python=python))
    threads = {thread.python_name: thread for thread in report.threads}
    assert verdict(report) == {}
    assert (threads["MainThread"].wait.lock, threads["MainThread"].wait.owner) == ("file", threads["logger"].tid)


@every_python
def test_a_childs_new_thread_is_not_taken_for_the_lost_holder(segdbg, python):
    (finding,) = look_at(hung(segdbg, "locks.py", "forked_rlock_and_new_thread", python=python)).findings
    assert finding.id == "after-fork" and "feeder" not in finding.evidence[0]


def test_your_code_is_the_wait_for_the_lock_and_not_the_join(segdbg):
    report = look_at(hung(segdbg, "locks.py", "without_with"))
    assert verdict(report) == {"deadlock": "possible"}
    assert report.python_location.line == line_marked("locks.py", "ACQUIRES")


def test_the_list_counts_a_snapshots_threads(segdbg):
    segdbg("attach", hung(segdbg, "locks.py", "idle_pool"))
    assert "1 × Snapshot of 3 threads" in segdbg("list").stdout


def test_what_a_person_reads(segdbg):
    said = segdbg("attach", hung(segdbg, "locks.py", "opposite")).stdout
    assert said.startswith("Snapshot: deadlock") and '"payer"' in said and "waits for a Lock held by" in said
    said = segdbg("attach", hung(segdbg, "locks.py", "forked")).stdout
    assert "hung after a fork" in said and 'does not have, "logger"' in " ".join(said.split())

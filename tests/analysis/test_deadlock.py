import pytest

from segdbg.model.facts import Process, Thread, Wait
from tests.analysis.builders import called_from, conclude, found, hang, native, python


def waits(tid, on, owner=None, *, gil="released", timed=False, file="/app/job.py"):
    frames = [native(f"step{tid}"), *called_from(python(file=file, line=tid))]
    return Thread(tid=tid, gil=gil, wait=Wait(on=on, owner=owner, timed=timed), frames=frames)


def wants_gil(tid, holder):
    return waits(tid, "gil", holder, gil="waiting", timed=True)


IDLE = "/usr/lib/python3.12/threading.py"
CASES = {
    "the GIL against a mutex": ([waits(1, "mutex", 2, gil="held"), wants_gil(2, 1)], "certain"),
    "the GIL against a join": ([waits(1, "thread", 2, gil="held"), wants_gil(2, 1)], "certain"),
    "two mutexes": ([waits(3, "thread", 1), waits(1, "mutex", 2), waits(2, "mutex", 1)], "certain"),
    "its own mutex": ([waits(1, "mutex", 1)], "certain"),
    "the GIL against a condition": ([waits(1, "futex", gil="held"), wants_gil(2, 1)], "likely"),
    "a condition that another may signal": (
        [waits(1, "futex", gil="held"), wants_gil(2, 1), Thread(tid=3)],
        "possible",
    ),
    "Python's locks": ([waits(1, "futex"), waits(2, "futex")], "possible"),
    "an idle pool": ([waits(1, "futex", file=IDLE), waits(2, "futex", file=IDLE)], None),
    "a lock with a time limit": ([waits(1, "mutex", 2, timed=True), waits(2, "mutex", 1)], None),
    "a holder that sleeps": ([waits(1, "sleep", gil="held", timed=True), wants_gil(2, 1)], None),
    "a holder that reads": ([waits(1, "io", gil="held"), wants_gil(2, 1)], None),
    "a holder that runs": ([Thread(tid=1, gil="held"), wants_gil(2, 1)], None),
    "a mutex whose owner sleeps": ([waits(1, "mutex", 3, gil="held"), wants_gil(2, 1), waits(3, "sleep")], None),
    "the GIL changing hands": ([wants_gil(1, 1)], None),
}


@pytest.mark.parametrize("case", CASES)
def test_deadlock(case):
    threads, confidence = CASES[case]
    assert found(hang(*threads)).get("deadlock") == confidence


def test_the_verdict_names_only_the_threads_in_the_cycle():
    report = conclude(hang(waits(100, "thread", 1), waits(1, "mutex", 2, gil="held"), wants_gil(2, 1)))
    assert report.findings[0].evidence == [
        "thread 1 holds the GIL and waits for a mutex, held by 2 (in step1, from job.py:1)",
        "thread 2 waits for the GIL, held by 1 (in step2, from job.py:2)",
    ]
    assert report.python_location.tid == 1


def test_a_deadlock_has_one_signature_whichever_thread_is_listed_first():
    threads = [waits(1, "mutex", 2), waits(2, "mutex", 1)]
    assert conclude(hang(*threads)).signature == conclude(hang(*threads[::-1])).signature


def test_a_worker_in_an_endless_loop_has_one_signature_wherever_it_is_caught():
    def signature(called, function, line, wait=None):
        thread = Thread(tid=1, wait=wait, frames=[native(called), *called_from(python(function, line=line))])
        return conclude(hang(thread, process=Process(pid=1, worker_signal="SIGABRT"))).signature

    assert signature("sort", "resize", 5) == signature("encode", "resize", 6) != signature("sort", "search", 5)
    assert signature("read", "resize", 5, Wait(on="io")) != signature("read", "resize", 6, Wait(on="io"))


def test_hangs_at_different_lines_have_different_signatures():
    def signature(*lines, folder="/app"):
        frames = [python(file=f"{folder}/job.py", line=line, source="barrier()") for line in lines]
        return conclude(hang(Thread(tid=1, frames=[native("barrier"), *called_from(*frames)]))).signature

    assert len({signature(5), signature(9), signature(5, 20), signature(5, 21)}) == 4
    assert signature(5, 20) == signature(5, 20, folder="/scratch/copy")

"""Comparing a job's processes. tests/heavy/test_hung_ranks.py does it with the real launchers."""

import sys

import pytest
from msgspec.structs import replace

from segdbg.analysis.comparison import idle_launchers, peers_of, reading_order
from segdbg.analysis.conclude import analyse
from segdbg.frames.collective_calls import where_ranks_are
from segdbg.model.environment import Environment
from segdbg.model.facts import Facts, Frame, Process, Thread, Wait
from tests.hangs.scenes import settle, verdict
from tests.harness import SEGDBG, findings

TORCH = "/env/site-packages/torch/distributed/distributed_c10d.py"


def process(pid, rank, call, line, *, parent=1, moving=False, world=3, file="/app/train.py"):
    frames = [Frame(kind="python", function=call, file=TORCH, line=1)] if call else []
    frames.append(Frame(kind="python", function="main", file=file, line=line))
    return Facts(
        kind="hang",
        process=Process(pid=pid, parent_pid=parent, rank=rank, job=None if rank is None else "job"),
        threads=[Thread(tid=pid, frames=frames, moving=moving)],
        environment=Environment(variables={"WORLD_SIZE": str(world)}),
    )


def compared(*processes):
    reports = list(map(analyse, processes))
    return [analyse(replace(report, peers=peers)) for report, peers in zip(reports, peers_of(reports), strict=True)]


def job(call, line, **options):
    """Ranks 0 and 2 reduce."""
    world = options.get("world", 3)
    others = [process(10 + rank, rank, "all_reduce", 31, world=world) for rank in (0, 2)]
    return [others[0], process(11, 1, call, line, **options), others[1]]


def with_listener(wait):
    """Rank 1 receives in a second thread."""
    first, rank, last = job(None, 12)
    listener = process(99, 1, "recv", 50).threads[0]
    return [first, replace(rank, threads=[replace(rank.threads[0], wait=wait), listener]), last]


CASES = {
    "a slow rank that listens in another thread": (with_listener(None), None),
    "a rank that joins its listener": (with_listener(Wait(on="thread", owner=99)), "likely"),
    "one long transfer": ([process(10 + n, n, "recv" if n else "send", 5 + bool(n)) for n in range(3)], "possible"),
    "another collective": (job("barrier", 40), "likely"),
    "the same one at another line": (job("all_reduce", 40), "likely"),
    "a transfer, with every rank seen": (job("recv", 40), "likely"),
    "a transfer, whose sender may be on another host": (job("recv", 40, world=8), "possible"),
    "a rank that went on": (job("barrier", 40, moving=True), None),
    "a slow rank": (job(None, 12), None),
    "all in one place": (job("all_reduce", 31), None),
}


@pytest.mark.parametrize("case", CASES)
def test_mismatch(case):
    processes, confidence = CASES[case]
    assert [verdict(report).get("collective-mismatch") for report in compared(*processes)] == [confidence] * 3


def test_the_odd_rank_leads_and_launchers_and_workers_come_last():
    launcher = process(1, None, None, 5, parent=0, file="/env/site-packages/torch/distributed/run.py")
    reports = compared(launcher, process(20, 1, None, 8, parent=11), *job(None, 12))
    assert [reports[at].process.pid for at in reading_order(reports)] == [11, 10, 12, 20, 1]
    assert idle_launchers(reports) == {0, 1}
    assert (
        where_ranks_are(reports[2].peers) == "ranks 0 and 2 are in all_reduce at train.py:31; rank 1 is at train.py:12"
    )


def test_a_pools_stuck_worker_comes_before_its_parent_and_the_idle_workers():
    def worker(pid, file):
        files = (file, "/lib/python3.12/multiprocessing/popen_fork.py", "/app/train.py")
        frames = [Frame(kind="python", function="run", file=each, line=1) for each in files]
        return replace(process(pid, None, None, 1), threads=[Thread(tid=pid, frames=frames)])

    idle = worker(10, "/lib/python3.12/multiprocessing/queues.py")
    reports = compared(process(1, None, None, 8, parent=0), idle, worker(11, "/app/train.py"))
    assert [reports[at].process.pid for at in reading_order(reports)] == [11, 1, 10] and idle_launchers(reports) == {1}


def test_processes_with_no_rank_go_by_their_ids():
    reports = compared(process(10, None, "all_reduce", 31), process(11, None, "barrier", 40))
    assert reports[0].findings[0].summary.startswith("process 10 is in all_reduce at train.py:31; process 11 is in")


STAND_IN = """
    import time
    def all_reduce(seconds): time.sleep(seconds)
    def barrier(seconds): time.sleep(seconds)
"""
RANKS = """
    import os, sys
    from torch.distributed import distributed_c10d as dist
    for rank in range(2):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE="2", TORCHELASTIC_RUN_ID="job")
            os.write(1, b"%d\\n" % os.getpid())
            while rank == 0:
                dist.all_reduce(600)
            while True:
                dist.barrier(float(sys.argv[1]))
                dist.barrier(float(sys.argv[1]))
    os.wait()
"""


@pytest.mark.parametrize(("seconds", "expected"), [(600, {"collective-mismatch": "likely"}), (0.02, {})])
@pytest.mark.heavy
def test_live_ranks_are_watched_before_a_mismatch_is_claimed(segdbg, seconds, expected):
    (segdbg.folder / "torch/distributed").mkdir(parents=True)
    segdbg.script("", "torch/__init__.py")
    segdbg.script(STAND_IN, "torch/distributed/distributed_c10d.py")
    running = segdbg.start(SEGDBG, "run", "--", sys.executable, segdbg.script(RANKS), seconds)
    pids = [int(running.stdout.readline()) for _ in range(2)]
    for pid in pids if expected else [min(pids)]:
        settle(pid)
    said = segdbg("attach", running.pid).stdout
    assert [findings(report) for report in segdbg.reports() if report["peers"]] == [expected] * 2
    assert not expected or "in rank 1" in said.splitlines()[0]


def on_this_host(*ranks, world=4):
    return [process(10 + rank, rank, call, 31 if call else 12, world=world) for rank, call in ranks]


LATE = {
    "a rank here is late": (job(None, 12), "likely", "rank 1 did not join the others: ranks 0 and 2 are in"),
    "most are in no known call": (on_this_host((0, "barrier"), (1, None), (2, None)), "possible", "out of step"),
    "all here wait": (on_this_host((0, "barrier"), (1, "barrier")), "likely", "ranks 2 and 3 were not seen"),
    "the only rank here waits": (on_this_host((0, "barrier"), world=2), "likely", "only wait, and rank 1 was not seen"),
    "the only rank here is at work": (on_this_host((1, None), world=2), "possible", "may be waiting for that"),
    "all are in one call": (job("all_reduce", 31), "possible", "the call itself does not end"),
    "they differ": (job("barrier", 40), None, ""),
    "one went on": (job("all_reduce", 31, moving=True), None, ""),
    "a job of one rank": (on_this_host((0, None), world=1), None, ""),
    "a snapshot": ([replace(each, kind="snapshot") for each in job(None, 12)], None, ""),
}


@pytest.mark.parametrize("case", LATE)
def test_who_waits_for_whom(case):
    processes, confidence, said = LATE[case]
    for report in compared(*processes):
        assert verdict(report).get("late-rank") == confidence
        assert not confidence or said in report.findings[0].summary

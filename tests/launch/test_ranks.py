"""Each rank has a segdbg of its own, and they share only the report folder."""

import sys

import pytest

from segdbg.analysis.conclude import analyse
from segdbg.launch.reporting.siblings import Siblings
from segdbg.model.facts import Facts, Process
from segdbg.storage.saving import save
from tests.harness import SEGDBG

WAITS_THEN_CRASHES = "import ctypes, os; print(flush=True); input(); {}"
SEGFAULT, ABORT = "ctypes.string_at(0)", "os.abort()"


def start_ranks(segdbg, *endings):
    ranks = [
        segdbg.start(SEGDBG, "run", "--", sys.executable, "-c", WAITS_THEN_CRASHES.format(ending), env=variables(rank))
        for rank, ending in enumerate(endings)
    ]
    for rank in ranks:
        rank.stdout.readline()
    return ranks


def variables(rank):
    return {"RANK": str(rank), "TORCHELASTIC_RUN_ID": "nightly", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}


def test_the_first_rank_prints_its_report_and_the_others_a_line_at_most(segdbg):
    ranks = start_ranks(segdbg, SEGFAULT, SEGFAULT, SEGFAULT, ABORT)
    first, second, third, other = (rank.communicate("\n")[1] for rank in ranks)
    assert "Your code" in first and "segdbg investigate" not in first  # a trial would lack the other hosts
    assert second == "segdbg: 2 ranks have crashed alike so far; `segdbg list` has the full count\n"
    assert third == ""
    assert other.startswith("segdbg: rank 0 crashed first, then SIGABRT") and other.count("\n") == 1
    assert len(segdbg.reports()) == 4


def test_a_job_that_is_run_again_under_the_same_id_prints_its_report_again(segdbg):
    for rank in (0, 1):
        done = segdbg("run", "--", sys.executable, "-c", f"import ctypes; {SEGFAULT}", env=variables(rank))
        assert "Your code" in done.stderr


def report_of(rank, job="a"):
    return analyse(Facts(kind="hang", process=Process(pid=10 + rank, rank=rank, job=job, uptime=100)))


def test_only_the_other_ranks_of_this_launch_are_siblings_and_each_is_new_once(tmp_path):
    before, _, _, own = (save(each, "", tmp_path) for each in map(report_of, (1, 0, 2, 0), "aaba"))
    siblings = Siblings(report_of(0), own)
    assert [folder for folder, _ in siblings.new()] == [before]
    after = save(report_of(3), "", tmp_path)
    assert [folder for folder, _ in siblings.new()] == [after]


LOST = "[rank{}]: RuntimeError: [/src/gloo/transport/tcp/pair.cc:553] Connection closed by peer [{}]:30381."
ANOTHER_HOST = "192.0.2.7"


@pytest.mark.parametrize(
    ("lines", "is_elsewhere"),
    [
        ([LOST.format(0, "127.0.0.1"), LOST.format(1, ANOTHER_HOST)], True),
        ([LOST.format(0, "127.0.0.1"), LOST.format(1, "fe80::1")], False),
        (["[rank1]: ValueError: no rows", LOST.format(0, ANOTHER_HOST)], False),
        ([f"requests.ConnectionError: Connection closed by peer [{ANOTHER_HOST}]"], False),
    ],
)
def test_a_host_points_to_another_only_if_its_ranks_did_no_more_than_lose_it(segdbg, lines, is_elsewhere):
    done = segdbg("run", "--", "sh", "-c", 'echo "$0" >&2; exit 1', "\n".join(lines))
    assert done.returncode == 1 and ("segdbg: saw no crash in this command" in done.stderr) == is_elsewhere
    assert done.stderr.endswith(f"{ANOTHER_HOST}, so read that host's output\n") == is_elsewhere

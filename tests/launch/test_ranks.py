"""Each rank has a segdbg of its own, and they share only the report folder."""

import sys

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
    return {"RANK": str(rank), "TORCHELASTIC_RUN_ID": "nightly"}


def test_the_first_rank_prints_its_report_and_the_others_a_line_at_most(segdbg):
    ranks = start_ranks(segdbg, SEGFAULT, SEGFAULT, SEGFAULT, ABORT)
    first, second, third, other = (rank.communicate("\n")[1] for rank in ranks)
    assert "Your code" in first
    assert second == "segdbg: 2 ranks have crashed alike so far; `segdbg list` has the full count\n"
    assert third == ""
    assert other.startswith("segdbg: rank 0 crashed first, then SIGABRT") and other.count("\n") == 1
    assert len(segdbg.reports()) == 4


def test_a_job_that_is_run_again_under_the_same_id_prints_its_report_again(segdbg):
    for rank in (0, 1):
        done = segdbg("run", "--", sys.executable, "-c", f"import ctypes; {SEGFAULT}", env=variables(rank))
        assert "Your code" in done.stderr

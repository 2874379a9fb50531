"""Real launchers, whose ranks wait in different collectives."""

import shutil

import pytest

from tests.hangs.scenes import PROGRAMS, line_marked
from tests.harness import SEGDBG, findings

pytestmark = pytest.mark.heavy

LAUNCHERS = {
    "torch_ranks.py": ["torchrun", "--nproc-per-node", 3, "--master-addr", "127.0.0.1", "--no-python"],
    "mpi_ranks.py": ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n", 3],
}
CALLS = {"torch_ranks.py": ("all_reduce", "barrier"), "mpi_ranks.py": ("allreduce", "Barrier")}
# Once every rank is ready, this runs the command in $THEN, and ends the job.
WHEN_READY = """
mkfifo ready; "$@" > ready & exec 3< ready
read line <&3; read line <&3; read line <&3; sleep 1
eval "$THEN"
"""


@pytest.fixture(params=LAUNCHERS)
def program(request):
    if request.param == "mpi_ranks.py" and not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    return request.param


@pytest.fixture
def when_ready(offline, program):
    def run(then, scene, around=(), inside=()):
        job = [*around, *LAUNCHERS[program], *inside, "python", PROGRAMS / program, scene]
        return offline("sh", "-c", WHEN_READY, "sh", *job, env={"THEN": then, "GLOO_SOCKET_IFNAME": "lo"}).stdout

    return run


def mismatch(program):
    reduce, barrier = CALLS[program]
    return (
        f"ranks 0 and 2 are in {reduce} at {program}:{line_marked(program, 'REDUCES')}; "
        f"rank 1 is in {barrier} at {program}:{line_marked(program, 'WAITS')}"
    )


def ranks(segdbg):
    """Each rank's last report."""
    return {report["process"]["rank"]: report for report in segdbg.reports() if report["peers"]}


@pytest.mark.parametrize("around", [(), (SEGDBG, "run", "--")], ids=["alone", "under run"])
def test_the_odd_rank_comes_first_and_every_rank_has_the_verdict(segdbg, when_ready, program, around):
    said = when_ready(f"{SEGDBG} attach --children $!", "differs", around)
    first = next(line for line in said.splitlines() if line.startswith("Snapshot"))
    assert "rank 1" in first and mismatch(program) in " ".join(said.split())
    assert said.count("Your code") == 2
    for report in ranks(segdbg).values():
        assert findings(report) == {"collective-mismatch": "likely"}
        assert report["findings"][0]["summary"] == mismatch(program)
    assert ranks(segdbg).keys() == {0, 1, 2}


def test_a_segdbg_in_each_rank(segdbg, when_ready, program):
    until_told = "until [ $(grep -ls collective-mismatch */*/report.json | wc -l) = 3 ]; do sleep 1; done"
    when_ready(until_told, "differs", inside=(SEGDBG, "run", "--stall", 10, "--"))
    assert [report["findings"][0]["summary"] for report in ranks(segdbg).values()] == [mismatch(program)] * 3


@pytest.mark.parametrize("scene", ["is slow", "goes on"])
def test_a_healthy_job_has_no_mismatch(segdbg, when_ready, program, scene):
    said = when_ready(f"{SEGDBG} attach --children $!", scene)
    assert [findings(report) for report in ranks(segdbg).values()] == [{}] * 3
    if scene == "is slow":
        assert f"rank 1 is at {program}:{line_marked(program, 'SLEEPS')}" in " ".join(said.split())

import json
import shutil
import socket

import pytest

from tests.harness import SEGDBG

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")]


def mpirun(ranks):
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n", ranks]


def test_one_rank_crashes_while_the_others_wait_for_it(segdbg, launch):
    script = segdbg.script("""
        import ctypes
        from mpi4py import MPI
        if MPI.COMM_WORLD.allreduce(1) == 3 and MPI.COMM_WORLD.rank == 1:
            ctypes.string_at(0)
        MPI.COMM_WORLD.Barrier()
    """)
    done = launch(mpirun(3), "python", script)
    report = segdbg.report()
    assert done.returncode == 139 and done.stdout.count("Your code") == 1
    assert (report["process"]["rank"], report["process"]["host"]) == (1, socket.gethostname())
    assert report["process"]["job"] and report["python_location"]["line"] == 4


def test_ranks_that_die_alike_get_one_report_and_a_count(segdbg, launch):
    script = segdbg.script("""
        import ctypes
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        ctypes.string_at(0)
    """)
    done = launch(mpirun(4), "python", script)
    assert done.stdout.count("Your code") == done.stdout.count("Saved in") == 1, done.stdout
    # mpirun kills the ranks that are left a moment after the first has died, and so may be in time for a slow one.
    processes = [report["process"] for report in segdbg.reports()]
    assert len({process["rank"] for process in processes}) == len(processes) > 1 and "crashed alike" in done.stdout
    assert len({process["job"] for process in processes}) == 1
    assert [group["count"] for group in json.loads(segdbg("list", "--format", "json").stdout)] == [len(processes)]


def test_the_launchers_input_and_signals_reach_the_ranks(segdbg, offline):
    script = segdbg.script("""
        import os, signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        from mpi4py import MPI
        line = MPI.COMM_WORLD.bcast(MPI.COMM_WORLD.rank == 0 and input())
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank == 0:
            os.kill(int(os.environ["LAUNCHER"]), signal.SIGUSR1)
        signal.sigwait([signal.SIGUSR1])
        sys.stdout.write(f"rank {MPI.COMM_WORLD.rank} got {line} and the signal\\n")
    """)
    (segdbg.folder / "input").write_text("hello\n")
    with_input = ["sh", "-c", 'LAUNCHER=$$ exec "$@" <input', "sh"]
    done = offline(*with_input, *mpirun(2), SEGDBG, "run", "--", "python", script)
    assert done.returncode == 0 and not segdbg.reports(), done.stdout
    assert all(f"rank {rank} got hello and the signal" in done.stdout for rank in (0, 1))

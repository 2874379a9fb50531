import socket

import pytest

from tests.harness import crashed_thread, findings, functions

pytestmark = pytest.mark.heavy


def test_torchrun_leads_with_the_rank_that_crashed(segdbg, launch):
    script = segdbg.script("""
        import ctypes, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(3))
        if dist.get_rank() == 1:
            ctypes.string_at(0)
        dist.all_reduce(torch.ones(3))
    """)
    torchrun = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--no-python"]
    done = launch(torchrun, "python", script, env={"GLOO_SOCKET_IFNAME": "lo"})
    report = segdbg.report()
    assert done.returncode == 1 and done.stdout.count("Your code") == 1
    assert done.stdout.index("Your code") < done.stdout.index("ChildFailedError")
    assert (report["process"]["rank"], report["process"]["host"]) == (1, socket.gethostname())
    assert report["process"]["job"] and report["python_location"]["line"] == 5


def test_a_dataloader_worker(segdbg, jobs):
    (segdbg.folder / "rows.bin").write_bytes(bytes(4096))
    script = segdbg.script("""
        import numpy, torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 1
            def __getitem__(self, index):
                return torch.from_numpy(numpy.memmap("rows.bin", "float32", "r")).mul_(0.5)
        list(torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="fork"))
    """)
    done = segdbg("run", "--", "python", script)
    report = segdbg.report()
    assert done.returncode == 1 and "DataLoader worker" in done.stderr
    assert (report["python_location"]["function"], report["python_location"]["line"]) == ("__getitem__", 6)
    assert report["culprit"]["package"] == "torch" and "_worker_loop" in functions(crashed_thread(report), "python")
    assert findings(report)["write-to-read-only"] == "certain"

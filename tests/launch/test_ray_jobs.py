"""How a worker's report reaches the driver. Ray is a stand-in here, and real in tests/heavy/test_two_hosts.py."""

import socket
import subprocess
import sys

import pytest

from tests.harness import SLOWDOWN

RAY = """
    import os, sys
    from pathlib import Path
    from types import SimpleNamespace as Names

    cluster = Path(__file__).parent

    class GcsClient:
        def __init__(self, address):
            self.address = address
        def internal_kv_put(self, key, value, overwrite, namespace):
            file = cluster / f"{key.hex()}.kv"
            return not file.exists() and file.write_bytes(value) >= 0
        def internal_kv_get(self, key, namespace):
            return (cluster / f"{key.hex()}.kv").read_bytes()
        def internal_kv_del(self, key, by_prefix, namespace):
            (cluster / f"{key.hex()}.kv").unlink()
        def internal_kv_keys(self, prefix, namespace):
            return [bytes.fromhex(file.stem) for file in cluster.glob(f"{prefix.hex()}*.kv")]
        def publish_error(self, key, kind, text, job, retries):
            with open(cluster / f"screen-{job}", "a") as screen:
                screen.write(text)

    SCRIPT_MODE, JobID, _raylet = "driver", Names(from_hex=str), Names(GcsClient=GcsClient)

    def init(mode, address, job):
        global _private
        node = Names(get_logs_dir_path=lambda: str(cluster / "logs"))
        worker = Names(connected=True, mode=mode, node=node, gcs_client=GcsClient(address))
        worker.current_job_id = bytes.fromhex(job)
        _private = Names(worker=Names(global_worker=worker))
"""
PROCESS = """
    import ctypes, sys, ray, segdbg
    ray.init(*sys.argv[1:])
    segdbg.enable()
    if sys.argv[1] == "worker":
        ctypes.string_at(0)
"""


@pytest.fixture
def store():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def run(segdbg, store):
    segdbg.script(RAY, "ray.py")
    command, address = [sys.executable, segdbg.script(PROCESS)], f"127.0.0.1:{store.getsockname()[1]}"
    options = {"cwd": segdbg.folder, "capture_output": True, "text": True, "timeout": 120 * SLOWDOWN}
    return lambda mode, job="01": subprocess.run([*command, mode, address, job], **options)


def test_the_driver_gets_one_report_for_a_task_and_its_retry(segdbg, run):
    first, retry = run("worker"), run("worker")
    assert (first.returncode, retry.returncode) == (-11, -11)
    assert "Your code" not in first.stderr and retry.stderr.startswith("segdbg: again on ")
    assert (segdbg.folder / "screen-01").read_text().count("Your code") == 1
    assert len(list(segdbg.folder.glob("logs/segdbg-reports/*/report.json"))) == 2
    assert run("driver", job="02").stderr == ""
    assert run("driver").stderr.startswith("segdbg: 2 Ray workers crashed alike, the first on ")
    assert segdbg.report()["repeats"]["count"] == 1 and list(segdbg.folder.glob("*.kv")) == []


def test_without_the_store_the_worker_prints_its_report_and_the_driver_ends_quietly(run, store):
    store.close()
    assert "Your code" in run("worker").stderr
    driver = run("driver")
    assert (driver.returncode, driver.stderr) == (0, "")

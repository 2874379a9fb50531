"""How a worker's report reaches the driver. Ray is a stand-in here, and real in tests/heavy/test_two_hosts.py."""

import os
import socket
import subprocess
import sys
import zlib

import msgspec
import pytest

from tests.harness import SLOWDOWN

SECRET = "correct-horse-battery-9"
RAY = """
    import atexit
    from pathlib import Path
    from types import SimpleNamespace as Names

    cluster = Path(__file__).parent

    class GcsClient:
        def __init__(self, address):
            self.address = address
        def internal_kv_put(self, key, value, overwrite, namespace, timeout):
            file = cluster / f"{key.hex()}.kv"
            return not file.exists() and file.write_bytes(value) >= 0
        def internal_kv_get(self, key, namespace, timeout):
            return (cluster / f"{key.hex()}.kv").read_bytes()
        def internal_kv_del(self, key, by_prefix, namespace, timeout):
            for file in cluster.glob(key.hex() + "*" * by_prefix + ".kv"):
                file.unlink()
        def internal_kv_keys(self, prefix, namespace, timeout):
            return [bytes.fromhex(file.stem) for file in cluster.glob(f"{prefix.hex()}*.kv")]
        def get_all_job_info(self, job_or_submission_id, **_):
            return {1: Names(is_dead=job_or_submission_id == "dead")}
        def publish_error(self, key, kind, text, job, retries):
            with open(cluster / f"screen-{job}", "a") as screen:
                screen.write(text)

    SCRIPT_MODE, JobID, _raylet = "driver", Names(from_hex=str), Names(GcsClient=GcsClient)
    worker = Names(connected=False, node=Names(get_session_dir_path=lambda: str(cluster / "session")))
    _private = Names(worker=Names(global_worker=worker, disconnect=lambda exiting: print("disconnected", exiting)))
    atexit.register(lambda: _private.worker.disconnect(True))

    def init(mode, address, job):
        vars(worker).update(connected=True, mode=mode, gcs_client=GcsClient(address), current_job_id=bytes.fromhex(job))
"""
PROCESS = f"""
    import ctypes, sys, ray, segdbg
    if sys.argv[1] == "driver":
        segdbg.enable()
    ray.init(*sys.argv[1:])
    if sys.argv[1] == "worker":
        segdbg.enable()
        ctypes.string_at(0 * len("{SECRET}"))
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
    options["env"] = os.environ | {"DB_PASSWORD": SECRET}
    return lambda mode, job="01": subprocess.run([*command, mode, address, job], **options)


def test_the_driver_gets_one_redacted_report_for_a_task_and_its_retry(segdbg, run):
    first, retry = run("worker"), run("worker")
    assert (first.returncode, retry.returncode) == (-11, -11)
    assert "Your code" not in first.stderr and retry.stderr.startswith("segdbg: again on ")
    screen = (segdbg.folder / "screen-01").read_text()
    assert screen.count("Your code") == 1 and SECRET not in screen
    assert [SECRET in each.read_text() for each in segdbg.folder.glob("session/*/*/report.json")] == [True, True]
    (stored,) = filter(None, (file.read_bytes() for file in segdbg.folder.glob("*.kv")))
    assert SECRET.encode() not in zlib.decompress(msgspec.msgpack.decode(stored)["report"])
    assert run("driver", job="02").stderr == ""
    unreadable = segdbg.folder / f"{b'RemoteFunction:01:segdbg/first/0'.hex()}.kv"
    unreadable.write_bytes(b"of another version")
    driver = run("driver")
    assert driver.stderr.startswith("segdbg: 2 Ray workers crashed alike, the first on ")
    assert driver.stdout == "disconnected True\n"
    assert segdbg.report()["repeats"]["count"] == 1 and list(segdbg.folder.glob("*.kv")) == [unreadable]


def test_without_the_store_the_worker_prints_its_report(run, store):
    store.close()
    assert "Your code" in run("worker").stderr


@pytest.mark.heavy
def test_a_worker_that_outlives_its_job_stores_nothing(segdbg, run):
    assert "Your code" in run("worker", job="dead").stderr and not list(segdbg.folder.glob("*.kv"))


@pytest.mark.parametrize("name", ["internal_kv_keys", "global_worker"])
def test_another_version_of_ray_does_not_disturb_the_driver(segdbg, run, name):
    segdbg.script(RAY.replace(name, "renamed"), "ray.py")
    driver = run("driver")
    assert (driver.returncode, driver.stdout, driver.stderr) == (0, "disconnected True\n", "")

import tempfile

import pytest

from tests.harness import SEGDBG

pytestmark = pytest.mark.heavy


def test_a_worker_and_its_retry(segdbg, offline):
    script = segdbg.script("""
        import ctypes, sys, ray
        ray.init(num_cpus=1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, _node_ip_address="127.0.0.1",
                 object_store_memory=100_000_000, _temp_dir=sys.argv[1])
        @ray.remote(max_retries=1)
        def parse():
            return ctypes.string_at(0)
        ray.get(parse.remote())
    """)
    # Without this file Ray asks the clouds' metadata servers where it is, even with usage statistics off.
    (segdbg.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    local = {"HOME": str(segdbg.folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with tempfile.TemporaryDirectory(dir="/tmp") as short_enough_for_sockets:
        done = offline(SEGDBG, "run", "--", "python", script, short_enough_for_sockets, env=local)
    assert done.returncode == 1 and "WorkerCrashedError" in done.stdout
    assert done.stdout.count("Your code") == 1 and "2 processes crashed alike" in done.stdout
    assert [report["python_location"]["function"] for report in segdbg.reports()] == ["parse", "parse"]

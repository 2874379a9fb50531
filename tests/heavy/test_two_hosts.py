"""torchrun and Ray on two hosts that share no folder."""

import json
import os
import shutil
import subprocess
import tempfile
import zipfile

import pytest

from tests.harness import SEGDBG, findings
from tests.heavy.two_hosts import connected_hosts

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]


@pytest.fixture
def hosts(segdbg, jobs):
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs `ip` and root")
    with tempfile.TemporaryDirectory(dir="/tmp") as short_enough_for_sockets:
        yield connected_hosts(segdbg, short_enough_for_sockets)
        segdbg.end_started()


def reports(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("**/report.json"))]


def last_screen(output):
    return " ".join(" ".join(output.splitlines()[-24:]).split())


TRAIN = """
    import ctypes, sys, threading, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(3))
    sys.argv[2:] and threading.Thread(target=exec, args=[sys.argv[2], globals()], daemon=True).start()
    if dist.get_rank() == dist.get_world_size() - 1:
        eval(sys.argv[1])
    dist.all_reduce(torch.ones(3))
"""


def torchrun(segdbg, hosts, last_rank_does, ranks=2, options="", inside=False, thread_does=""):
    """Returns each host's output."""
    started = []
    for number, host in enumerate(hosts):
        segdbg.script(TRAIN, f"{host.name}/train.py")
        launcher = f"torchrun --nnodes 2 --node-rank {number} --master-addr alpha --nproc-per-node {ranks}"
        watch = f"{SEGDBG} run {options} --"
        line = f"{launcher} --no-python {watch} python" if inside else f"{watch} {launcher}"
        started.append(host.start(f"{line} train.py '{last_rank_does}' {thread_does}"))
    return [process.communicate(timeout=300)[0] for process in started]


@pytest.mark.parametrize("inside", [False, True], ids=["around", "inside"])
def test_a_crash_is_blamed_on_its_own_host_only(segdbg, hosts, inside):
    alpha, beta = hosts
    innocent, crashed = torchrun(segdbg, hosts, "ctypes.string_at(0)", inside=inside)
    (report,) = reports(beta.files)
    assert (report["process"]["rank"], report["process"]["host"]) == (3, "beta")
    assert "segdbg investigate" not in crashed
    assert inside or "in rank 3 on beta" in last_screen(crashed)
    said = innocent if inside else last_screen(innocent)
    assert not reports(alpha.files) and "saw no crash in this command" in said and f"{beta.address}, so read" in said


def test_a_rank_that_aborts_as_it_exits_for_a_lost_peer_is_not_blamed(segdbg, hosts):
    busy = "'while True: torch.ones(300, 300) @ torch.ones(300, 300)'"
    innocent, _ = torchrun(segdbg, hosts, "ctypes.string_at(0)", 1, thread_does=busy)
    (report,) = reports(hosts[0].files)
    assert report["findings"][0]["id"] == "peer-lost" and "it had lost another rank" in last_screen(innocent)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_host_that_only_waits_says_so(segdbg, hosts, ranks):
    waiting, stuck = torchrun(segdbg, hosts, "time.sleep(600)", ranks, "--timeout 45")
    alpha, beta = ([each["findings"][0]["summary"] for each in reports(h.files) if each["peers"]] for h in hosts)
    assert len(alpha) == len(beta) == ranks
    assert all(each.startswith("the ranks here only wait") and "in all_reduce at train.py:7" in each for each in alpha)
    assert all(f"rank {2 * ranks - 1} is at train.py:6" in each for each in beta)
    assert "the ranks here only wait" in " ".join(waiting.split())
    assert f"in rank {2 * ranks - 1} on beta" in next(line for line in stuck.splitlines() if "Timed out" in line)


def test_with_a_shared_folder_the_hosts_compare_their_ranks(segdbg, hosts):
    outputs = torchrun(segdbg, hosts, "dist.barrier()", 1, f"--timeout 40 --out {segdbg.out}")
    assert all("rank 1 is in barrier at train.py:6" in " ".join(output.split()) for output in outputs)
    verdicts = [findings(each) for each in segdbg.reports() if each["peers"]]
    assert verdicts == [{"collective-mismatch": "likely"}] * 2


PIPELINE = """
    import ctypes, os, ray, segdbg
    ray.init(runtime_env={"worker_process_setup_hook": "segdbg.enable", "working_dir": "code"})
    segdbg.enable()
    @ray.remote(max_retries=2)
    def parse():
        return ctypes.string_at(0)
    @ray.remote
    class Model:
        def load(self):
            os.abort()
    try:
        ray.get(Model.remote().load.remote())
    except ray.exceptions.ActorDiedError:
        ray.get(parse.remote())
    finally:
        ray.shutdown()
"""


KILLED_DRIVER = """
    import ctypes, os, ray, segdbg, signal
    ray.init(runtime_env={"worker_process_setup_hook": "segdbg.enable"})
    parse = ray.remote(max_retries=0)(lambda: ctypes.string_at(0))
    ray.wait([parse.remote()])
    os.kill(os.getpid(), signal.SIGKILL)
"""
NEXT_JOB = """
    import ray, time
    ray.init()
    store = ray._private.worker.global_worker.gcs_client
    while any(b"segdbg" in key for key in store.internal_kv_keys(b"", b"fun")):
        time.sleep(0.1)
"""


@pytest.fixture
def ray_cluster(hosts):
    """Returns the environment for a driver on alpha. Workers run on beta."""
    alpha = hosts[0]
    env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": alpha.home}
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
    modest = "--disable-usage-stats --num-gpus 0 --resources '{\"TPU\": 0}' --object-store-memory 100000000"
    roles = ("--head --include-dashboard false --num-cpus 0", f"--address {alpha.address}:6379 --num-cpus 1")
    for host, role in zip(hosts, roles, strict=True):
        # Without this file Ray asks the clouds' metadata servers where it is, even with usage statistics off.
        (host.files / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        done = host.run(f"ray start {role} --node-ip-address {host.address} {modest} > log 2>&1", env)
        assert done.returncode == 0, (host.files / "log").read_text()
    return env | {"RAY_ADDRESS": "auto"}


def test_a_driver_that_is_killed_leaves_nothing_in_the_store(segdbg, hosts, ray_cluster):
    segdbg.script(KILLED_DRIVER, "alpha/killed.py")
    segdbg.script(NEXT_JOB, "alpha/next_job.py")
    hosts[0].run("python killed.py", ray_cluster)
    (log,) = hosts[1].files.glob("ray/session_2*/logs/worker-*-01000000-*.err")
    assert "segdbg: on beta: SIGSEGV" in log.read_text()
    assert hosts[0].run("python next_job.py", ray_cluster).returncode == 0


def test_a_ray_cluster_that_is_already_up(segdbg, hosts, ray_cluster):
    (alpha, beta), env = hosts, ray_cluster
    (alpha.files / "code").mkdir()
    segdbg.script("", "alpha/code/empty.py")
    segdbg.script(PIPELINE, "alpha/pipeline.py")
    done = alpha.run("python pipeline.py", env)
    assert done.returncode == 1 and "WorkerCrashedError" in done.stdout
    assert done.stdout.count("Your code") == 2 and "the last crash here" not in done.stdout
    assert "segdbg investigate" not in done.stdout
    assert "3 Ray workers crashed alike, the first on beta" in done.stdout
    assert [each["python_location"]["function"] for each in reports(alpha.files)] == ["load", "parse"]
    assert len(list(beta.files.glob("ray/session_2*/segdbg-reports/*/report.json"))) == 4
    assert alpha.run(f"{SEGDBG} bundle").returncode == 0
    with zipfile.ZipFile(*alpha.files.glob("*.zip")) as bundle:
        posted = b"".join(map(bundle.read, bundle.namelist()))
    assert b"parse" in posted and b"beta" not in posted and env["RAY_AUTH_TOKEN"].encode() not in posted

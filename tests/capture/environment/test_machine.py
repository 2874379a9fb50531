"""The machine, its cgroups, the allow-list and ranks."""

import os
import platform
import resource

import pytest

from segdbg.capture.environment.machine import describe_machine
from segdbg.capture.environment.ranks import job_and_rank
from segdbg.capture.environment.variables import allowed_variables
from segdbg.linux import cgroup


def test_this_machine():
    found = describe_machine(os.getpid(), f"/proc/{os.getpid()}/root", {"OMP_NUM_THREADS": "2", "HOME": "/h"})
    name, version = platform.libc_ver()
    assert found.libc == (f"glibc {version}" if name == "glibc" else "musl")
    assert found.kernel == platform.release()
    assert found.cpu_flags
    assert found.limits["core"] == 0
    assert found.usage["nofile"].limit == resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert 3 <= found.usage["nofile"].used < found.usage["as"].used
    assert found.variables == {"OMP_NUM_THREADS": "2"}


@pytest.mark.parametrize(
    "line",
    [
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release Build  (b@host)",
    ],
)
def test_a_container_has_its_own_os_and_the_hosts_driver(tree, line):
    tree.write("/proc/driver/nvidia/version", f"{line}\nGCC version:  gcc version 12.2.0\n")
    tree.link("/etc/os-release", tree.write("/os", 'NAME="Rocky"\nPRETTY_NAME="Rocky Linux 9.4"\n'))
    found = describe_machine(7, str(tree.root), {}, str(tree.at("/proc")))
    assert (found.os, found.gpu.driver, found.libc, found.limits) == ("Rocky Linux 9.4", "550.54.15", None, {})


def write_cgroups(tree, membership, mounts, files):
    tree.write("/proc/7/cgroup", membership)
    lines = (f"1 2 0:3 {top} {tree.at(point)} rw shared:4 - {source}\n" for top, point, source in mounts)
    tree.write("/proc/self/mountinfo", "".join(lines))
    for path, content in files.items():
        tree.write(path, content)
    return str(tree.at("/proc"))


def test_cgroup_2_with_a_limit_above_the_process(tree):
    files = {
        "/cg/job/step/memory.events": "oom 5\noom_kill 2\n",
        "/cg/job/step/memory.current": "100\n",
        "/cg/job/step/memory.max": "max\n",
        "/cg/job/memory.current": "900\n",
        "/cg/job/memory.max": "1000\n",
        "/cg/job/memory.stat": "active_file 100\ninactive_file 200\n",
        "/cg/job/step/pids.current": "4\n",
        "/cg/job/step/pids.max": "max\n",
    }
    proc = write_cgroups(tree, "0::/job/step\n", [("/", "/cg", "cgroup2 cgroup2 rw")], files)
    assert cgroup.oom_kill_count(7, proc) == 2
    assert cgroup.memory_usage(7, proc) == (600, 1000)
    assert cgroup.pids_usage(7, proc) == (4, None)
    assert cgroup.oom_kill_count(8, proc) is None


def test_cgroup_1_in_a_container(tree):
    mounts = [("/", "/unified", "cgroup2 cgroup2 rw"), ("/docker/c", "/cpu", "cgroup cgroup rw,cpu")]
    mounts.append(("/docker/c", "/memory", "cgroup cgroup rw,memory"))
    files = {
        "/memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
        "/memory/memory.usage_in_bytes": "500\n",
        "/memory/memory.limit_in_bytes": "9223372036854771712\n",
    }
    proc = write_cgroups(tree, "4:memory:/docker/c\n1:cpu:/docker/c\n0::/\n", mounts, files)
    assert cgroup.oom_kill_count(7, proc) == 3
    assert cgroup.memory_usage(7, proc) == (500, None)
    assert cgroup.pids_usage(7, proc) is None


def test_the_allow_list():
    kept = ["CUDA_VISIBLE_DEVICES", "HSA_TOOLS_LIB", "LD_PRELOAD", "RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM"]
    dropped = ["CUDA_API_KEY", "HIP_auth", "MKL_LICENSE", "ROCM_REPO_URL", "OMP_TOKEN", "HF_TOKEN", "HOME", "PATH"]
    assert list(allowed_variables(dict.fromkeys(kept + dropped, "1"))) == kept
    assert allowed_variables({"LD_PRELOAD": "/\udcff.so"}) == {"LD_PRELOAD": "/\\udcff.so"}
    assert allowed_variables({"LD_LIBRARY_PATH": "/a:/" + "b" * 5000}) == {"LD_LIBRARY_PATH": "/a:…"}


TORCHRUN = "TORCHELASTIC_RUN_ID=none MASTER_ADDR=node1 MASTER_PORT=29500"
ERROR_FILE = "TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_k3x/attempt_0/1/error.json"
SRUN = "SLURM_JOB_ID=9 SLURM_STEP_ID=2 SLURM_PROCID=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (None, None)),
        ("RANK=captain", (None, None)),
        ("RANK=-1 MASTER_ADDR=h MASTER_PORT=1", (None, None)),
        ("RANK=0 TORCHELASTIC_RUN_ID=abc", ("abc", 0)),
        (f"RANK=1 {TORCHRUN} {ERROR_FILE} GROUP_WORLD_SIZE=1", ("k3x", 1)),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_MCA_ess_base_jobid=77", ("77", 3)),
        (f"{SRUN} OMPI_COMM_WORLD_RANK=3 PMIX_NAMESPACE=77", ("9/77", 3)),
        ("SLURM_JOB_ID=9 SLURM_PROCID=3", ("9", 3)),
        ("PMI_RANK=4 PMI_SIZE=8", (None, 4)),
        ("SLURM_JOB_ID=9 SLURM_PROCID=0", ("9", None)),
        ("SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_STEP_ID=4294967290", ("9", None)),
        (f"{SRUN} PMIX_NAMESPACE=slurm.pmix.9.2", ("9.2", 1)),
        (f"{SRUN} RANK=12 TORCHELASTIC_RUN_ID=1", ("9.2/1", 12)),
    ],
)
def test_job_and_rank(variables, expected):
    assert launched_with(variables) == expected


@pytest.mark.parametrize(
    ("first", "second", "other_launch"),
    [
        (f"RANK=0 {ERROR_FILE}", "RANK=9", "RANK=0 MASTER_PORT=1"),
        ("PMIX_NAMESPACE=prterun-node1-5@1",) * 2 + ("PMIX_NAMESPACE=prterun-node1-6@1",),
    ],
)
def test_a_launch_over_several_nodes_has_one_id_that_names_no_host(first, second, other_launch):
    jobs = [launched_with(f"{TORCHRUN} GROUP_WORLD_SIZE=2 {each}")[0] for each in (first, second, other_launch)]
    assert jobs[0] == jobs[1] != jobs[2]
    assert "node1" not in jobs[0]


def launched_with(variables):
    return job_and_rank(dict(pair.split("=") for pair in variables.split()))

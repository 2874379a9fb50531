"""Where the dying words tell the cause, the report leads with it."""

import pytest
from msgspec.structs import replace

from segdbg.model.facts import Interpreter, Process
from tests.analysis.builders import ABORT, IN_EXTENSION, conclude, crash, segv, sigabrt
from tests.logs.pastes import explain

THROWN = "terminate called after throwing an instance of 'c10::Error'\nwhat(): "
WATCHDOG = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE) ran for 9 ms"
CLOSED = "[/src/gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.1.0.2]:30381"
READ_ERROR = "[/src/gloo/transport/tcp/pair.cc:534] Read error [10.1.0.2]:30381: "
NCCL_LOST = "NCCL error: remote process exited or there was a network error, NCCL version 2.21.5"
NO_PLUGIN = "This application failed to start because no Qt platform plugin could be initialized."
XCB = 'Could not load the Qt platform plugin "xcb" in "{}" even though it was found.'


def aborted(message, *output):
    return conclude(crash(sigabrt(), [*ABORT, *IN_EXTENSION], message=message, output_tail=list(output))).findings


@pytest.mark.parametrize(
    ("message", "output", "cause", "advice"),
    [
        (THROWN + WATCHDOG, "", "collective-timeout", "other ranks"),
        (THROWN.partition("\n")[0], WATCHDOG, "collective-timeout", "other ranks"),
        (THROWN + CLOSED, "", "peer-lost", "ended before it"),
        (THROWN + READ_ERROR + "Connection reset by peer", "", "peer-lost", "ended before it"),
        (THROWN + NCCL_LOST, "", "peer-lost", "ended before it"),
        (THROWN + "CUDA error: an illegal memory access was encountered", "", "gpu-runtime", "CUDA_LAUNCH_BLOCKING"),
        ("Could not load library libcudnn_ops.so.9. Error: undefined symbol: x", "", "toolkit-mismatch", "cuDNN"),
        ("Could not load library libcudnn.so.8. Error: libcuda.so: cannot open it", "", "toolkit-mismatch", "WSL"),
        ("OMP: Error #15: Initializing libomp.so, but found another", "", "duplicate-runtime", "one source"),
        (NO_PLUGIN, XCB.format("/v/site-packages/cv2/qt/plugins"), "duplicate-runtime", "headless"),
    ],
)
def test_the_cause_leads_and_the_abort_gives_no_advice(message, output, cause, advice):
    first, second = aborted(message, output)
    assert (first.id, second.advice) == (cause, None)
    assert advice in first.advice


@pytest.mark.parametrize(
    ("message", "output", "cause"),
    [
        (THROWN + "no leaf", WATCHDOG, "uncaught-exception"),
        (THROWN + READ_ERROR + "Bad address", "", "uncaught-exception"),
        (NO_PLUGIN, XCB.format(""), "failed-check"),
    ],
)
def test_look_alikes(message, output, cause):
    assert [finding.id for finding in aborted(message, output)] == [cause]


@pytest.mark.parametrize(
    ("signal", "cause"),
    [("Bus error", "truncated-mapping"), ("Killed", "out-of-memory"), ("Segmentation fault", "after-fork")],
)
def test_a_dataloader_worker(signal, cause):
    finding = explain(f"RuntimeError: DataLoader worker (pid 41) is killed by signal: {signal}.\n").findings[0]
    assert finding.id == cause and "DataLoader worker" in finding.summary


def test_a_workers_bus_error_is_not_the_cause_of_another_fault():
    facts = crash(segv(8), output_tail=["ERROR: Unexpected bus error encountered in worker."])
    assert [finding.id for finding in conclude(facts).findings] == ["null-dereference"]


def test_duplicate_openmp_needs_no_signal():
    report = explain("OMP: Error #15: Initializing libiomp5md.dll, but found libiomp5md.dll already initialized.\n")
    assert (report.signal, report.findings[0].id, report.environment.os) == (None, "duplicate-runtime", "Windows")


@pytest.mark.parametrize("prefix", ["", "web-1 | "])
def test_a_ranks_timeout_explains_the_launchers_notice(prefix):
    report = explain(
        f"{prefix}[rank1]:{WATCHDOG}\n{prefix}failed (exitcode: -6) local_rank: 1 (pid: 41) of binary: py\n"
    )
    assert report.findings[0].id == "collective-timeout"


@pytest.mark.parametrize(("rank", "finalizing", "follows"), [(1, True, True), (0, True, False), (1, False, False)])
def test_a_crash_while_a_rank_exits_for_a_lost_peer(rank, finalizing, follows):
    facts = crash(sigabrt(), [*ABORT, *IN_EXTENSION], output_tail=[f"[rank1]: RuntimeError: {CLOSED}"])
    facts = replace(facts, process=Process(rank=rank), interpreter=Interpreter(finalizing=finalizing))
    assert any(finding.id == "peer-lost" for finding in conclude(facts).findings[:1]) == follows


def test_a_gunicorn_timeout_is_not_put_down_to_memory():
    report = explain("[7] [CRITICAL] WORKER TIMEOUT (pid:12)\n[7] [ERROR] Worker (pid:12) was sent SIGKILL!")
    assert [finding.id for finding in report.findings] == ["sent-by-process"]

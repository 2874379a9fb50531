"""Snapshots of running processes, which are left as they were."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.harness import SAMPLES, SEGDBG, can_unshare, crashed_thread, findings, functions, status_of, wait_until

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and os.path.exists("/proc/sys/kernel/yama"), reason="Yama may refuse to attach"
)

ECHO = """
    def idle():
        threading.Event().wait()
    def serve():
        print(os.getpid(), flush=True)
        for line in sys.stdin:
            print(eval(line), flush=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    for _ in range(4):
        threading.Thread(target=idle, daemon=True).start()
    serve()
"""


def ask(process, expression):
    print(expression, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def only_child(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def is_asleep(pid):
    return all(status_of(tid, "State") == "S" for tid in os.listdir(f"/proc/{pid}/task"))


@pytest.fixture
def server(segdbg, job):
    process = segdbg.start(*job(ECHO))
    process.stdout.readline()
    wait_until(lambda: is_asleep(process.pid))
    return process


def test_a_snapshot_of_every_thread(segdbg, server):
    server.send_signal(signal.SIGUSR1)
    done = segdbg("attach", server.pid)
    report = segdbg.report()
    main, *idle = report["threads"]
    assert (done.returncode, report["kind"], report["signal"], report["gaps"]) == (0, "snapshot", None, [])
    assert functions(main, "python") == ["serve", "<module>"] and (main["wait"]["on"], main["gil"]) == (
        "io",
        "released",
    )
    assert [("idle" in functions(thread, "python"), thread["wait"]["on"]) for thread in idle] == [(True, "futex")] * 4
    assert "deadlock" not in findings(report) and "4 threads" in done.stdout
    assert status_of(server.pid, "TracerPid") == "0"
    assert ask(server, "signal.sigpending() == {signal.SIGUSR1}") == "True"


def test_a_stopped_process_stays_stopped(segdbg, server):
    server.send_signal(signal.SIGSTOP)
    os.waitpid(server.pid, os.WUNTRACED)
    segdbg("attach", server.pid)
    assert "serve" in functions(segdbg.report()["threads"][0], "python") and status_of(server.pid, "State") == "T"
    server.send_signal(signal.SIGCONT)
    assert ask(server, "6 * 7") == "42"


@pytest.mark.parametrize("times", [3, pytest.param(100, marks=[pytest.mark.heavy, pytest.mark.timeout(600)])])
@pytest.mark.heavy
def test_a_server_answers_through_many_attaches(segdbg, server, times):
    for _ in range(times):
        attaching = segdbg.start(SEGDBG, "attach", server.pid)
        asked = 0
        while attaching.poll() is None:
            asked += 1
            assert ask(server, f"{asked} * 2") == str(asked * 2)
        assert attaching.returncode == 0
    assert all("serve" in functions(report["threads"][0], "python") for report in segdbg.reports())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_segdbg_may_be_killed_while_it_holds_the_process(segdbg, server, number):
    attaching = segdbg.start(SEGDBG, "attach", "--python-frames", "py-bt", server.pid)  # py-bt holds it for longest
    wait_until(lambda: status_of(server.pid, "State") == "t")
    attaching.send_signal(number)
    assert "Traceback" not in attaching.communicate()[1]
    assert ask(server, "6 * 7") == "42"


def test_children(segdbg, job):
    python, script = job(ECHO)
    shell = segdbg.start("sh", "-c", f"{python} {script}; true")
    child = int(shell.stdout.readline())
    done = segdbg("attach", "--children", shell.pid)
    assert [report["process"]["pid"] for report in segdbg.reports()] == [shell.pid, child]
    assert "serve" in done.stdout


@pytest.mark.parametrize("children", [False, True])
def test_wait_for_a_crash(segdbg, job, children):
    python, script = job(ECHO)
    process = segdbg.start("sh", "-c", f"{'' if children else 'exec'} {python} {script}; true")
    process.stdout.readline()
    waiting = segdbg.start(SEGDBG, "attach", "--wait", *["--children"] * children, process.pid)
    assert "waiting" in waiting.stderr.readline()
    ask(process, "threading.Thread(target=lib.write_at, args=[0]).start()")
    assert "SIGSEGV" in waiting.communicate()[0] and waiting.returncode == 0
    assert "write_at" in functions(crashed_thread(segdbg.report()), "native")
    assert process.wait() == (0 if children else -signal.SIGSEGV)


def test_wait_ends_with_the_process_or_with_ctrl_c(segdbg, server):
    waiting = segdbg.start(SEGDBG, "attach", "--wait", server.pid)
    waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() == 0 and ask(server, "6 * 7") == "42"
    waiting = segdbg.start(SEGDBG, "attach", "--wait", server.pid)
    waiting.stderr.readline()
    ask(server, "os._exit(5)")
    assert "status 5" in waiting.stderr.read() and (waiting.wait(), server.wait()) == (0, 5)
    assert not segdbg.out.exists()


def test_a_deadlock_between_the_gil_and_a_mutex(segdbg):
    process = segdbg.start(sys.executable, SAMPLES / "deadlock.py")

    def deadlock():
        shutil.rmtree(segdbg.out, ignore_errors=True)
        segdbg("attach", process.pid)
        return "deadlock" in findings(segdbg.report())

    wait_until(deadlock)
    threads = segdbg.report()["threads"]
    holder = next(thread for thread in threads if thread["gil"] == "held")
    waiter = next(thread for thread in threads if thread["gil"] == "waiting")
    assert (holder["wait"]["on"], holder["wait"]["owner"]) == ("mutex", waiter["tid"])


def test_a_deadlock_between_two_mutexes(segdbg, job):
    source = """
        libc, both_locked = ctypes.CDLL(None), threading.Barrier(2)
        def lock_both(first, second):
            libc.pthread_mutex_lock(first)
            if both_locked.wait():
                print(flush=True)
            libc.pthread_mutex_lock(second)
        a, b = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
        threading.Thread(target=lock_both, args=(a, b)).start()
        lock_both(b, a)
    """
    process = segdbg.start(*job(source))
    process.stdout.readline()
    wait_until(lambda: is_asleep(process.pid))
    segdbg("attach", process.pid)
    assert findings(segdbg.report())["deadlock"] == "certain"


@pytest.mark.skipif(not can_unshare(), reason="cannot make namespaces")
def test_a_process_in_a_container(segdbg, job, faults_library):
    (segdbg.folder / "inside").mkdir()
    shutil.copy("/bin/true", segdbg.folder / "inside" / "lib.so")  # the same path is another file outside
    python, script = job(ECHO, "inside/lib.so")
    setup = f"mount -t tmpfs none inside && cp {faults_library} inside/lib.so && exec {python} {script}"
    outer = segdbg.start("unshare", "-pfm", "--mount-proc", "sh", "-c", setup)
    assert outer.stdout.readline() == "1\n"
    pid = only_child(outer.pid)
    print("lib.install_handler(b'hang'), lib.read_at(0)", file=outer.stdin, flush=True)
    wait_until(lambda: Path(f"/proc/{pid}/syscall").read_text().startswith("34 "))
    segdbg("attach", pid)
    main, *idle = segdbg.report()["threads"]
    assert "read_at" in functions(main, "native") and "serve" in functions(main, "python")
    assert ["idle" in functions(thread, "python") for thread in idle] == [True] * 4


@pytest.mark.skipif(not can_unshare(), reason="cannot make namespaces")
def test_wait_on_a_containers_first_process(segdbg, job):
    outer = segdbg.start("unshare", "-pf", *job(ECHO))
    outer.stdout.readline()
    waiting = segdbg.start(SEGDBG, "attach", "--wait", only_child(outer.pid))
    waiting.stderr.readline()
    ask(outer, "lib.write_at(0)")
    assert (waiting.wait(), outer.wait()) == (0, -signal.SIGSEGV) and segdbg.report()["kind"] == "crash"


def test_what_cannot_be_attached_to(segdbg, server):
    zombie = segdbg.start("true")
    os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
    tracing = "import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); print(os.getpid(), flush=True); input()"
    traced = segdbg.start(sys.executable, "-c", tracing)  # PTRACE_TRACEME makes this test its tracer
    thread = next(tid for tid in os.listdir(f"/proc/{server.pid}/task") if tid != str(server.pid))
    cases = {
        2**31 - 1: "there is no process",
        zombie.pid: "zombie",
        traced.stdout.readline().strip(): "already traced by process",
        thread: f"segdbg attach {server.pid}",
    }
    for pid, words in cases.items():
        done = segdbg("attach", pid)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr

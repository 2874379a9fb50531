"""--launcher preload, in what only it can do or get wrong. The `launcher` fixture runs it through the shared tests."""

import os
import platform
import shutil
import socket
import subprocess
import sys

import pytest

from segdbg.launch.crash_policy import HANDLER_PATIENCE
from segdbg.launch.untraced.messages import GREETING_SIZE
from tests.harness import (
    PROGRAMS,
    SEGDBG,
    SLOWDOWN,
    can_unshare,
    crashed_thread,
    fake_gdb,
    findings,
    functions,
    is_alive,
    wait_until,
)

PRELOAD = ["--launcher", "preload"]
DENY_PTRACE = [sys.executable, PROGRAMS / "deny_ptrace.py"]
GVISOR = ["runsc", "--network=none", "--ignore-cgroups", "--overlay2=none", "do", "--force-overlay=false"]
BESIDE_A_WAITING_THREAD = """
def waits():
    ready.set()
    threading.Event().wait()
ready = threading.Event()
threading.Thread(target=waits, daemon=True).start()
ready.wait()
lib.read_at(0x30)
"""


def assert_both_threads(report):
    crashed, other = report["threads"]
    assert (functions(crashed, "native")[0], functions(crashed, "python")) == ("read_at", ["<module>"])
    assert "waits" in functions(other, "python") and len(functions(other, "native")) > 2


def test_the_job_has_no_tracer(segdbg):
    assert segdbg("run", *PRELOAD, "grep", "TracerPid", "/proc/self/status").stdout.split() == ["TracerPid:", "0"]


def test_best_effort_falls_to_it_under_seccomp(segdbg, job):
    running = segdbg.start(*DENY_PTRACE, SEGDBG, "run", "--best-effort", *job(BESIDE_A_WAITING_THREAD))
    assert "using --launcher preload" in running.communicate()[1] and running.returncode == 139
    assert_both_threads(segdbg.report())


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("runsc"), reason="needs gVisor, as root")
@pytest.mark.heavy
def test_best_effort_falls_to_it_under_gvisor(segdbg, job):
    segdbg.start(*GVISOR, SEGDBG, "run", "--best-effort", *job(BESIDE_A_WAITING_THREAD)).communicate()
    assert_both_threads(segdbg.report())


def test_with_no_library_either_best_effort_reads_what_the_job_printed(segdbg, job):
    without = "import segdbg.preload, segdbg.cli; segdbg.preload.__file__ = '/nowhere/x'; segdbg.cli.main()"
    command = [*DENY_PTRACE, sys.executable, "-c", without, "run", "--best-effort", *job("lib.read_at(0x30)")]
    said = segdbg.start(*command, env={"PYTHONFAULTHANDLER": "1"}).communicate()[1]
    report = segdbg.report()
    assert (report["kind"], report["python_location"]["line"]) == ("crash", 3)
    assert "the stacks" not in [gap["what"] for gap in report["gaps"]] and "untraced" in said


def test_a_process_that_dies_unseen_is_not_given_an_earlier_workers_stacks(segdbg, job):
    source = """
        def worker():
            lib.read_at(0)
        os.waitpid(os.fork() or worker(), 0)
        lib.read_at(0)
    """
    report = segdbg.crash("env", "-u", "LD_PRELOAD", "PYTHONFAULTHANDLER=1", *job(source), options=PRELOAD)
    assert report["python_location"]["line"] == 6


@pytest.mark.parametrize(
    "call", ["overflow()", "thread = threading.Thread(target=overflow); thread.start(); thread.join()"]
)
def test_a_stack_overflow(segdbg, job, call):
    report = segdbg.crash(*job(f"overflow = lambda: lib.recurse(1 << 30)\n{call}"), options=PRELOAD)
    assert findings(report)["stack-overflow"] == "certain"


def test_forked_and_spawned_workers(segdbg, job):
    source = """
        import multiprocessing
        def work():
            lib.write_at(0)
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
                print(worker.exitcode)
    """
    done = segdbg("run", *PRELOAD, "--fail-on-crash", *job(source))
    assert (done.returncode, done.stdout) == (139, "-11\n-11\n")
    assert [report["python_location"]["function"] for report in segdbg.reports()] == ["work", "work"]


def test_a_wrapper_that_passes_the_signal_on_is_no_second_crash(segdbg, job):
    report = segdbg.crash("timeout", 100 * SLOWDOWN, *job("lib.write_at(0)"), options=PRELOAD)
    assert report["python_location"]["line"] == 3


def test_a_waiting_thread_keeps_its_system_call(segdbg, job):
    source = """
        pipe = os.pipe()[0]
        reader = threading.Thread(target=os.read, args=(pipe, 1), daemon=True)
        reader.start()
        while open(f"/proc/self/task/{reader.native_id}/syscall").read().split()[1:2] != [hex(pipe)]:
            pass
        lib.write_at(0)
    """
    wait = segdbg.crash(*job(source), options=PRELOAD)["threads"][1]["wait"]
    assert (wait["on"], wait["call"]) == ("io", "read")


def test_a_process_that_has_used_up_its_descriptors(segdbg, job):
    source = """
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        with contextlib.suppress(OSError):
            while True:
                os.dup(0)
        lib.read_at(0)
    """
    assert functions(crashed_thread(segdbg.crash(*job(source), options=PRELOAD)), "native")[0] == "read_at"


@pytest.mark.skipif(not can_unshare(), reason="needs a PID namespace")
def test_the_first_process_of_a_container(segdbg, job):
    container = ["unshare", "-pfm", "--mount-proc"]
    assert_both_threads(segdbg.crash(*container, *job(BESIDE_A_WAITING_THREAD), options=PRELOAD))


def test_with_the_guard(segdbg, job):
    source = """
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc(1 << 20))
        libc.free(block)
        lib.read_at(block)
    """
    report = segdbg.crash(*job(source), options=[*PRELOAD, "--guard"])
    assert findings(report)["use-after-free"] == "certain"
    assert [frame["line"] for frame in report["memory_error"]["freed"]["frames"] if frame["kind"] == "python"] == [6]


def test_after_segdbg_is_killed_the_job_runs_on_and_dies_as_it_would(segdbg, job):
    source = """
        print(flush=True)
        input()
        if not os.fork():
            lib.write_at(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    running = segdbg.start(SEGDBG, "run", *PRELOAD, "--", *job(source))
    running.stdout.readline()
    running.kill()
    wait_until(lambda: not is_alive(running.pid))
    assert running.communicate("\n")[0] == "-11\n"


def test_a_held_process_dies_and_keeps_its_report_if_segdbg_is_killed(segdbg, job):
    os.mkfifo(segdbg.folder / "gate")
    gdb = fake_gdb(segdbg.folder, "read line < gate")
    running = segdbg.start(SEGDBG, "run", *PRELOAD, "--gdb", gdb, *job("print(os.getpid(), flush=True)\nos.abort()"))
    pid = int(running.stdout.readline())
    with open(segdbg.folder / "gate", "w"):
        running.kill()
    wait_until(lambda: not is_alive(pid))
    assert segdbg.report()["signal"]["name"] == "SIGABRT"


@pytest.mark.heavy
def test_a_handler_that_waits_for_a_slow_capture_has_not_hung(segdbg, job):
    gdb = fake_gdb(segdbg.folder, f"sleep {HANDLER_PATIENCE + 0.5}")
    report = segdbg.crash(*job("lib.read_at(0)"), options=[*PRELOAD, "--gdb", gdb], env={"PYTHONFAULTHANDLER": "1"})
    assert report["signal"]["handler"] == "re-raised"


def test_a_stall_has_stacks_where_ptrace_is_refused(segdbg, job):
    options = ["--best-effort", "--stall", "1"]
    segdbg.start(*DENY_PTRACE, SEGDBG, "run", *options, *job("print(flush=True)\nthreading.Event().wait()"))
    wait_until(lambda: any((report["python_location"] or {}).get("line") == 4 for report in segdbg.reports()))
    assert len(functions(segdbg.reports()[-1]["threads"][0], "native")) > 2


def test_connections_that_are_not_the_handlers_are_ignored(segdbg, job):
    command = job("print(os.environ['SEGDBG_HANDLER'][16:], flush=True)\ninput()\nlib.write_at(0)")
    running = segdbg.start(SEGDBG, "run", *PRELOAD, "--", *command)
    name = "\0" + running.stdout.readline().strip()
    lines = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(3)]
    for line, message in zip(lines, (None, b"hello", bytes(GREETING_SIZE)), strict=True):
        line.connect(name)
        if message:
            line.send(message)
            assert line.recv(1) != b"s"
    running.communicate("\n")
    assert running.returncode == 139 and segdbg.report()["python_location"]["line"] == 5


@pytest.mark.heavy
def test_a_python_handler_that_returns_to_the_fault_for_ever(segdbg, job, untraced_library):
    # On aarch64 a division never faults.
    crashes = ["read_at", "write_to_constant", "trap", *(["divide"] if platform.machine() == "x86_64" else [])]
    source = f"""
        for number in (signal.SIGSEGV, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP):
            signal.signal(number, print)
        for name in {crashes}:
            if not os.fork():
                lib[name](0, 0)
        input()
    """
    segdbg.start(SEGDBG, "run", *PRELOAD, "--", *job(source, untraced_library))
    wait_until(lambda: len(segdbg.reports()) == len(crashes))
    found = {(report["culprit"]["function"], report["signal"]["handler"]) for report in segdbg.reports()}
    assert found == {(name, "hung") for name in crashes}


@pytest.mark.parametrize("options", [[], ["--guard"]])
def test_a_handler_runs_on_the_stack_that_it_asked_for_and_can_unwind_and_return(
    segdbg, job, untraced_library, options
):
    source = "lib.mend_a_fault_in_a_handler(results := (ctypes.c_bool * 3)())\nprint(*results)"
    done = segdbg("run", *PRELOAD, *options, *job(source, untraced_library))
    assert (done.returncode, done.stdout, done.stderr) == (0, "True True True\n", "")


def test_a_sandbox_that_answers_system_calls_in_a_handler_runs_on(segdbg, job, untraced_library):
    done = segdbg(
        "run", *PRELOAD, *job("lib.answer_socket_calls_in_a_handler()\nprint(lib.socket())", untraced_library)
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "77\n", "")


@pytest.mark.parametrize(("then_aborts", "status"), [(False, 3), (True, -6)])
@pytest.mark.parametrize("start", [[SEGDBG, "run", *PRELOAD], []], ids=["run", "enable"])
@pytest.mark.heavy
def test_a_handler_whose_exec_fails_has_one_report(segdbg, job, untraced_library, start, then_aborts, status):
    source = f"""
        import segdbg; segdbg.enable()
        lib.install_handler_that_fails_to_exec({then_aborts})
        if not os.fork():
            lib.read_at(0x30)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert segdbg.start(*start, *job(source, untraced_library)).communicate()[0] == f"{status}\n"
    assert segdbg.report()["signal"]["address"] == "0x30"


def test_a_crash_after_more_handlers_than_the_library_can_follow(segdbg, job):
    source = """
        handlers = [ctypes.CFUNCTYPE(None, ctypes.c_int)(print) for _ in range(40)]
        for handler in handlers:
            ctypes.CDLL(None).signal(signal.SIGSEGV, handler)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        lib.read_at(0)
    """
    assert functions(crashed_thread(segdbg.crash(*job(source), options=PRELOAD)), "native")[0] == "read_at"


def test_the_job_sees_only_its_own_signal_actions(segdbg):
    source = "import signal; print([signal.getsignal(number) for number in range(1, 32)])"
    bare = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert segdbg("run", *PRELOAD, sys.executable, "-c", source).stdout == bare.stdout


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl")
def test_it_is_harmless_in_a_program_of_another_libc(segdbg):
    source = segdbg.script('#include <stdio.h>\nint main() { puts("ran"); }', "a.c")
    subprocess.run(["musl-gcc", source, "-o", segdbg.folder / "a"], check=True)
    done = segdbg("run", *PRELOAD, "./a")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")

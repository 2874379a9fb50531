"""The original fault is reported whatever a handler does next, and a recovered one never is."""

import os
import shutil
import signal

import pytest

from tests.harness import SEGDBG, crashed_thread, functions, status_of, wait_until


def assert_original(report, handler):
    assert [report["signal"][key] for key in ("name", "code", "address", "handler")] == [
        *("SIGSEGV", "SEGV_MAPERR", "0x30", handler)
    ]
    assert functions(crashed_thread(report), "native")[0] == "read_at"
    assert functions(crashed_thread(report), "python") == ["<module>"]


@pytest.mark.parametrize(
    ("style", "status", "handler"),
    [
        ("raise", 139, "re-raised"),
        ("raise-when-unblocked", 139, "re-raised"),
        ("kill", 139, "re-raised"),
        ("return", 139, None),
        ("abort", 134, "re-raised"),
        ("fault", 134, "re-raised"),
        ("probe-then-raise", 139, "re-raised"),
        ("exit", 3, "exited"),
        ("exec", 4, "exec"),
    ],
)
@pytest.mark.each_launcher
def test_a_handler_that_dies(segdbg, job, launcher, style, status, handler):
    done = segdbg("run", "--launcher", launcher, "--", *job(f"lib.install_handler(b'{style}')\nlib.read_at(0x30)"))
    assert done.returncode == status
    assert_original(segdbg.report(), handler)


@pytest.mark.each_launcher
def test_faulthandler(segdbg, job, launcher):
    done = segdbg("run", "--launcher", launcher, "--", *job("lib.read_at(0x30)"), env={"PYTHONFAULTHANDLER": "1"})
    assert done.stderr.index("Fatal Python error") < done.stderr.index("SIGSEGV")
    assert_original(segdbg.report(), "re-raised")


@pytest.mark.parametrize(
    ("handler", "most_stops"),
    [
        ("import faulthandler; faulthandler.enable(open(os.devnull, 'w'))", 200),
        ("lib.install_handler(b'chatter')", 2000),
    ],
)
def test_a_handler_that_prints_a_lot_is_not_stopped_at_every_write(segdbg, job, handler, most_stops):
    source = f"""
def deep(depth):
    return deep(depth - 1) if depth else lib.read_at(0x30)
if not os.fork():
    {handler}
    deep(90)
print(os.wait3(0)[2].ru_nvcsw)
"""
    assert int(segdbg("run", *job(source)).stdout) < most_stops  # each stop is a context switch
    assert segdbg.report()["signal"]["handler"] == "re-raised"


def test_a_handler_that_execs_after_faulthandler(segdbg, job):
    segdbg("run", *job("lib.install_handler(b'exec')\nimport faulthandler\nfaulthandler.enable()\nlib.read_at(0x30)"))
    assert_original(segdbg.report(), "exec")


@pytest.mark.parametrize("style", ["hang", "spin"])
def test_a_handler_that_hangs_is_reported_and_left_alone(segdbg, job, launcher, style):
    command = job(f"lib.install_handler(b'{style}')\nlib.read_at(0x30)")
    running = segdbg.start(SEGDBG, "run", "--launcher", launcher, "--", *command)
    next(line for line in running.stderr if line.startswith("Saved in"))
    assert running.poll() is None
    running.terminate()
    assert running.wait() == 128 + signal.SIGTERM
    assert_original(segdbg.report(), "hung")


@pytest.mark.heavy
def test_a_crash_after_a_slow_recovery_gets_its_own_report(segdbg, job, launcher):
    command = job("lib.install_handler(b'slow')\nlib.probe(8)\nos.abort()")
    running = segdbg.start(SEGDBG, "run", "--launcher", launcher, "--", *command)
    wait_until(segdbg.reports)
    running.communicate("go on")
    assert [report["signal"]["name"] for report in segdbg.reports()] == ["SIGSEGV", "SIGABRT"]


def test_a_signal_that_was_handled_in_the_same_wait_is_not_blamed(segdbg, job):
    command = job(
        "signal.signal(signal.SIGTRAP, lambda *_: print(flush=True))\nprint(os.getpid(), flush=True)\ninput()"
    )
    running = segdbg.start(SEGDBG, "run", "--", *command)
    pid = int(running.stdout.readline())
    for number in (signal.SIGTRAP, signal.SIGABRT):
        wait_until(lambda: status_of(pid, "State") == "S")
        os.kill(pid, number)
        running.stdout.readline()
    assert running.wait() == 134 and segdbg.report()["signal"]["name"] == "SIGABRT"


@pytest.mark.heavy
def test_a_python_handler_that_returns_to_the_fault_for_ever(segdbg, job):
    segdbg.start(SEGDBG, "run", "--", *job("signal.signal(signal.SIGSEGV, print)\nlib.read_at(0x30)"))
    assert_original(wait_until(segdbg.reports)[0], "hung")


@pytest.mark.parametrize(
    "source",
    [
        "lib.install_handler(b'')\nfor _ in range(200):\n    lib.probe(8)",
        "lib.install_handler(b'mend')\nlib.touch_protected_page(2100)",
        "lib.install_handler(b'')\nlib.probe(8)\nos.execlp('true', 'true')",
        "lib.install_handler(b'')\nlib.recover_then(0)",
        "lib.install_handler(b'')\nlib.recover_then(2)",
        "signal.signal(signal.SIGABRT, lambda *_: None)\nsignal.raise_signal(signal.SIGABRT)",
        "signal.signal(signal.SIGBUS, signal.SIG_IGN)\nsignal.raise_signal(signal.SIGBUS)",
    ],
)
@pytest.mark.each_launcher
def test_a_handler_that_recovers_causes_no_report(segdbg, job, launcher, source):
    if launcher == "gdb":  # each fault is dear there, and only `watch` counts them to find a loop
        source = source.replace("2100", "50")
    done = segdbg("run", "--launcher", launcher, "--", *job(source))
    assert (done.returncode, done.stderr, segdbg.out.exists()) == (0, "", False)


def test_an_old_recovered_fault_is_not_blamed(segdbg, job, launcher):
    report = segdbg.crash(*job("lib.install_handler(b'')\nlib.recover_then(1)"), options=["--launcher", launcher])
    assert (report["signal"]["name"], report["signal"]["handler"]) == ("SIGABRT", None)


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK")
def test_a_jvm_causes_no_report(segdbg, launcher):
    source = """
        class Nulls {
            static int length(String text) { try { return text.length(); } catch (RuntimeException e) { return 0; } }
            public static void main(String[] arguments) {
                long total = 0;
                for (int n = 0; n < 2_000_000; n++) total += length(n % 100_000 == 99_999 ? null : "x");
                System.out.println(total);
            }
        }
    """
    done = segdbg("run", "--launcher", launcher, "--", "java", segdbg.script(source, "Nulls.java"))
    assert (done.returncode, done.stdout, segdbg.out.exists()) == (0, "1999980\n", False)

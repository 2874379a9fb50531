"""A system call ends as it would have without a tracer, although signals that the job ignores now wake it."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from segdbg.launch.watch import cut_calls
from segdbg.launch.watch.pause import paused
from segdbg.linux import proc
from segdbg.model.stop import Reason
from segdbg.native.arch import cpus
from tests.harness import PROGRAMS, SEGDBG, functions, status_of, wait_until

SIZE, PIPE_SIZE = 1_000_000, 65536
WHOLE = {
    **dict.fromkeys(("write", "writev", "send", "sendmsg", "sendfile", "recv", "recvmsg"), (SIZE, 0)),
    "closed": (PIPE_SIZE, 0),
    "recv-timeout": (1, 0),
    "epoll": (1, 0),
}
needs_attach = pytest.mark.skipif(os.geteuid() != 0 and os.path.exists("/proc/sys/kernel/yama"), reason="Yama")
needs_sched = pytest.mark.skipif(not os.path.exists("/proc/self/sched"), reason="the kernel does not time sleeps")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "cut_calls"
    subprocess.run(["g++", "-x", "c", "-Wall", "-Wextra", "-Werror", PROGRAMS / "cut_calls.c", "-o", path], check=True)
    return path


def ending(printed):
    result, error, is_intact, seconds = printed.split()
    assert is_intact == "y"
    return (int(result), int(error)), float(seconds)


@pytest.mark.parametrize("call", WHOLE)
@pytest.mark.parametrize("waker", ["child", "ignored"])
def test_a_call_is_finished(segdbg, program, call, waker):
    assert ending(subprocess.check_output([program, call, waker], text=True))[0] == WHOLE[call]
    assert ending(segdbg("run", "--", program, call, waker, env={"TRACED": "1"}).stdout)[0] == WHOLE[call]


@needs_sched
def test_a_timeout_goes_on_from_where_it_was(segdbg, program):
    done = segdbg("run", "--", program, "epoll-timed", "child", env={"TRACED": "1"})
    outcome, seconds = ending(done.stdout)
    # The helper lets 0.6 s of the 100 s pass. The kernel times sleeps only to within a few ticks.
    assert outcome == (1, 0) and 0.5 < 100 - int(done.stderr) / 1000 < seconds + 0.1


@needs_sched
def test_a_timeout_in_a_timespec_is_not_cut_short(segdbg, program):
    outcome, seconds = ending(segdbg("run", "--", program, "sigtimedwait", "child", env={"TRACED": "1"}).stdout)
    assert outcome == (-1, errno.EAGAIN) and seconds > 1.4


@pytest.mark.parametrize(("call", "expected"), [("write", (PIPE_SIZE, 0)), ("epoll", (-1, errno.EINTR))])
def test_a_signal_with_a_handler_still_interrupts(segdbg, program, call, expected):
    assert ending(segdbg("run", "--", program, call, "caught", env={"TRACED": "1"}).stdout)[0] == expected


@needs_attach
@pytest.mark.parametrize("call", ["write", "sendmsg", "recv", "epoll", pytest.param("epoll-timed", marks=needs_sched)])
def test_a_snapshot_cuts_no_call(segdbg, program, call):
    process = segdbg.start(program, call, "outside")
    pid = int(process.stdout.readline())
    assert segdbg("attach", pid).returncode == 0 and process.poll() in (None, 0)
    assert ending(process.communicate("\n")[0])[0] == WHOLE[call.removesuffix("-timed")]
    assert segdbg.report()["threads"][0]["wait"]["on"] == "io"


@pytest.mark.parametrize("call", ["epoll", "write"])
def test_a_pause_resumes_no_call_that_a_handler_has_ended(segdbg, call):
    program = segdbg.folder / "interrupted_calls"
    subprocess.run(["gcc", PROGRAMS / "interrupted_calls.c", "-o", program], check=True)
    process = segdbg.start(program, call)
    process.stdout.readline()
    for _ in range(100):
        with paused(process.pid, Reason.SNAPSHOT):
            pass
        time.sleep(0.002)
        assert process.poll() is None


UNBUFFERED = """
    import os, subprocess, sys
    def shout():
        print("x" * 1_000_000)
    child = subprocess.Popen(["cat"], stdout=subprocess.DEVNULL)
    print(os.getpid(), child.pid, file=sys.stderr)
    shout()
"""


def is_writing(pid):
    return Path(f"/proc/{pid}/syscall").read_text().startswith(f"{cpus.of_kernel().call_numbers['write']} 0x1 ")


def test_unbuffered_python_loses_no_output(segdbg):
    running = segdbg.start(SEGDBG, "run", "--", sys.executable, "-u", segdbg.script(UNBUFFERED))
    pid, child = map(int, running.stderr.readline().split())
    wait_until(lambda: is_writing(pid))
    sleeps = status_of(pid, "voluntary_ctxt_switches")
    running.stdin.close()
    wait_until(lambda: status_of(child, "State") == "Z" and status_of(pid, "voluntary_ctxt_switches") != sleeps)
    assert len(running.stdout.read()) == 1_000_001


@needs_attach
def test_a_snapshot_of_a_blocked_writer_has_its_python_frames(segdbg):
    process = segdbg.start(sys.executable, "-u", segdbg.script(UNBUFFERED))
    wait_until(lambda: is_writing(process.pid))
    segdbg("attach", process.pid)
    (thread,) = segdbg.report()["threads"]
    assert functions(thread, "python") == ["shout", "<module>"] and thread["wait"]["call"] == "write"
    assert len(process.communicate()[0]) == 1_000_001


@needs_attach
@pytest.mark.heavy
def test_a_write_that_outlasts_segdbg_gives_a_true_count(segdbg):
    source = "import os, sys\nprint(os.write(1, bytes(1_000_000)), file=sys.stderr)"
    process = segdbg.start(sys.executable, segdbg.script(source))
    wait_until(lambda: is_writing(process.pid))
    waiting = segdbg.start(SEGDBG, "attach", "--wait", process.pid)
    waiting.stderr.readline()
    process.send_signal(signal.SIGWINCH)
    wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().split()[3:4] == [hex(SIZE - PIPE_SIZE)])
    waiting.terminate()
    assert waiting.wait() == 0
    printed, count = process.communicate()
    assert len(printed) == int(count)


def test_a_slow_look_at_a_sleeper_does_not_shorten_its_timeout(monkeypatch):
    clock = [100.0]

    def seconds_asleep(_):
        clock[0] += 1  # segdbg lost its CPU before it could read the time
        return clock[0] - 90

    waiting = proc.Blocked(cpus.of_kernel().call_numbers["epoll_pwait"], (), 0, 0)
    monkeypatch.setattr(proc, "blocked_at", lambda _: waiting)
    monkeypatch.setattr(proc, "seconds_asleep", seconds_asleep)
    monkeypatch.setattr(cut_calls, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    calls = cut_calls.CutCalls()
    calls.before_waking(os.getpid())
    assert calls._sleeps[os.getpid()][0] == 90

"""A reader that takes nothing stalls neither the job nor segdbg, and loses nothing by it."""

import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.harness import SEGDBG, wait_until

CRASH_THEN_GO_ON = """
    import subprocess
    if not os.fork():
        lib.write_at(0)
    os.wait()
    for _ in range(20):
        subprocess.run(["true"])
    print("went on", flush=True)
    input()
"""


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    with open(reader, "rb") as read_end, open(writer, "wb") as write_end:
        yield read_end, write_end


@pytest.mark.parametrize("options", [[], ["--no-capture"]])
def test_a_crash_stalls_nobody(segdbg, job, full_pipe, options):
    reader, writer = full_pipe
    running = segdbg.start(SEGDBG, "run", *options, "--", *job(CRASH_THEN_GO_ON), stderr=writer)
    writer.close()
    assert running.stdout.readline() == "went on\n"
    running.terminate()
    assert running.wait() == 128 + signal.SIGTERM and b"SIGSEGV" in reader.read()


@pytest.mark.heavy
def test_a_timeout_ends_a_job_that_is_blocked_on_its_output(segdbg, launcher, full_pipe):
    options = ["--launcher", launcher, "--timeout", 1]
    running = segdbg.start(SEGDBG, "run", *options, "--", "sh", "-c", "exec yes >&2", stderr=full_pipe[1])
    assert running.wait() == 124 and segdbg.report()["kind"] == "hang"


@pytest.mark.parametrize("ending", ["", "os.abort()"])
def test_what_fits_a_pipe_without_segdbg_fits_it_with_segdbg(segdbg, ending):
    script = segdbg.script(f"import os\nos.write(2, (b'x' * 2099 + b'\\n') * 30)\n{ending}")
    running = segdbg.start(SEGDBG, "run", "--", sys.executable, script)
    running.wait()
    said = running.stderr.read()
    assert said.startswith(("x" * 2099 + "\n") * 30) and ("SIGABRT" in said) == bool(ending)


@pytest.mark.heavy
def test_a_descendant_that_fills_the_pipe_does_not_keep_segdbg(segdbg):
    running = segdbg.start(SEGDBG, "run", "sh", "-c", "yes >&2 & echo $!; read line")
    child = int(running.stdout.readline())
    wait_until(lambda: Path(f"/proc/{child}/syscall").read_text().startswith("1 "))
    running.stdin.close()
    assert running.wait() == 1 and running.stderr.readline() == "y\n"

"""The job cannot tell that segdbg is there."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.harness import PROGRAMS, SEGDBG, can_unshare, is_alive, status_of, wait_until

COUNT_SIGNALS = """
    import signal, sys
    watched = {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGRTMIN + 1, signal.SIGRTMIN + 2}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    print("ready", flush=True)
    while (number := signal.sigwait(watched)) != signal.SIGRTMIN + 2:
        print(int(number), flush=True)
"""


@pytest.fixture
def run(launcher):
    return [SEGDBG, "run", "--launcher", launcher, "--"]


@pytest.mark.parametrize("closes_stdin", [False, True])
@pytest.mark.each_launcher
def test_everything_inherited_is_the_same(segdbg, run, closes_stdin):
    portrait = segdbg.folder / "self portrait"
    subprocess.run(["g++", "-x", "c", PROGRAMS / "self_portrait.c", "-o", portrait], check=True)

    def unusual_start():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 1000))
        os.umask(0o27)
        if closes_stdin:
            os.close(0)

    arguments = [portrait, b"\xff\xfe", "", "a b", "$HOME", "*", "'\"\\", "--out", "--", "line\nbreak"]
    environment = {b"PATH": os.environb[b"PATH"], b"odd-name": b"\xff", b"LANG": b"C", b"EMPTY": b""}
    environment |= {name: value for name, value in os.environb.items() if name == b"SEGDBG_GDB"}
    with open(os.devnull) as extra:
        bare, traced = (
            subprocess.run(
                [*prefix, *arguments],
                env=environment,
                cwd=segdbg.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=[extra.fileno()],
                preexec_fn=unusual_start,
            )
            for prefix in ([], run)
        )
    assert (traced.returncode, traced.stderr) == (42, b"")
    added = (b"env LD_PRELOAD=", b"env SEGDBG_HANDLER=") if "preload" in run else ()
    assert [line for line in traced.stdout.split(b"\n") if not line.startswith(added)] == bare.stdout.split(b"\n")
    assert not segdbg.out.exists()


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096, reason="too few descriptors")
@pytest.mark.parametrize("numbers", ["[2000]", "range(12, 1500)"])
def test_descriptors_above_the_limit_are_passed_on(segdbg, job, run, numbers):
    start = f"""
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
        for number in {numbers}:
            os.dup2(1, number)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))
        os.execv(sys.argv[1], sys.argv[1:])
    """
    command = job(f"os.write({numbers}[-1], b'%d' % os.sysconf('SC_OPEN_MAX'))\nos.write(2, b'said')\nlib.write_at(0)")
    printed, said = segdbg.start(sys.executable, segdbg.script(start, "start.py"), *run, *command).communicate()
    assert printed == "1024" and said.startswith("said") and segdbg.report()["gaps"] == []


def test_order_and_bytes_hold_under_one_pipe(segdbg, run):
    script = segdbg.script("import os\nfor n in range(3000):\n    os.write(1 + n % 2, b'%d\\r\\xff\\n' % n * 20)")
    done = subprocess.run([*run, sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.stdout == b"".join(b"%d\r\xff\n" % n * 20 for n in range(3000))


def test_a_closed_reader_gives_sigpipe(segdbg, run):
    running = segdbg.start(*run, "yes", stderr=subprocess.STDOUT)
    assert running.stdout.readline() == "y\n"
    running.stdout.close()
    assert running.wait() == 128 + signal.SIGPIPE


def test_no_capture_hands_over_the_same_pipe(segdbg, launcher):
    running = segdbg.start(SEGDBG, "run", "--launcher", launcher, "--no-capture", "readlink", "/proc/self/fd/2")
    assert running.stdout.read() == f"pipe:[{os.fstat(running.stderr.fileno()).st_ino}]\n"


def test_a_reader_sees_it_when_the_job_closes_stdout(segdbg):
    running = segdbg.start(SEGDBG, "run", "sh", "-c", "exec >&-; read line")
    assert running.stdout.read() == "" and running.poll() is None


@pytest.mark.parametrize("destination", ["pipe", "file"])
def test_the_output_tail_is_kept(segdbg, job, launcher, destination):
    command = job("print('10%\\r20%\\rlast words', file=sys.stderr)\nlib.write_at(0)")
    log = segdbg.folder / "log"
    log.write_text("from an earlier run\n")
    with log.open("a") as file:
        stderr = file if destination == "file" else subprocess.PIPE
        segdbg("run", "--launcher", launcher, "--", *command, capture_output=False, stderr=stderr)
    assert segdbg.report()["output_tail"] == ["last words"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(segdbg, run, send):
    running = segdbg.start(*run, sys.executable, segdbg.script(COUNT_SIGNALS))
    assert running.stdout.readline() == "ready\n"
    # The last one is queued rather than merged, so a second copy could not hide.
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGRTMIN + 1):
        send(running.pid, number)
        assert running.stdout.readline() == f"{number:d}\n"
    os.kill(running.pid, signal.SIGRTMIN + 2)
    assert running.communicate() == ("", "") and running.returncode == 0


def test_a_signal_for_the_jobs_parent_reaches_segdbgs(segdbg):
    job = "sh -c 'kill -USR1 $PPID; read line; echo $line'"
    shell = segdbg.start("sh", "-c", f"trap 'echo told' USR1; exec 3<&0; {SEGDBG} run -- {job} <&3 & wait; wait")
    assert shell.stdout.readline() == "told\n"
    assert shell.communicate("alive\n")[0] == "alive\n"


def test_lines_of_two_jobs_on_one_pipe_stay_whole(segdbg):
    script = segdbg.script(
        "import os, sys\nfor _ in range(20_000):\n    os.write(2, sys.argv[1].encode() * 99 + b'\\n')"
    )
    each = f"{SEGDBG} run -- {sys.executable} {script}"
    said = segdbg.start("sh", "-c", f"{each} a & {each} b; wait").stderr
    assert set(said) == {"a" * 99 + "\n", "b" * 99 + "\n"}


@pytest.mark.parametrize("name", ["TERM", "INT"])
@pytest.mark.each_launcher
def test_being_told_to_end_is_no_crash(segdbg, launcher, name):
    done = segdbg("run", "--launcher", launcher, "--", "sh", "-c", f"kill -{name} $$")
    assert (done.returncode, done.stderr, segdbg.out.exists()) == (128 + getattr(signal, f"SIG{name}"), "", False)


def test_the_job_can_be_stopped_and_continued_by_itself(segdbg):
    running = segdbg.start(SEGDBG, "run", "sh", "-c", "echo $$; kill -STOP $$; echo on")
    pid = int(running.stdout.readline())
    wait_until(lambda: status_of(pid, "State") in "tT" and status_of(running.pid, "State") == "S")
    while is_alive(pid):
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: status_of(pid, "State") in "tTZX")
    assert running.communicate() == ("on\n", "")


def test_the_job_and_its_output_outlive_segdbg(segdbg):
    running = segdbg.start(SEGDBG, "run", "sh", "-c", "echo ready; read line; echo $line; echo $line >&2")
    assert running.stdout.readline() == "ready\n"
    running.kill()
    running.wait()
    assert running.communicate("still here\n") == ("still here\n", "still here\n")


def test_descendants_that_live_on_are_let_go(segdbg):
    running = segdbg.start(SEGDBG, "run", "sh", "-c", "exec 3<&0; (read line <&3; echo $line >&2) & echo $!")
    pid = int(running.stdout.readline())
    assert running.wait() == 0 and status_of(pid, "TracerPid") == "0"
    assert running.communicate("late\n") == ("", "late\n")


@pytest.mark.skipif(not can_unshare(), reason="cannot make a PID namespace")
def test_as_a_containers_first_process(segdbg, run, job):
    command = job(
        """
        import subprocess
        orphan = subprocess.check_output("true & echo $!", shell=True).decode().strip()
        while os.path.exists(f"/proc/{orphan}"):
            os.sched_yield()
        signal.signal(signal.SIGTERM, lambda *_: lib.write_at(0))
        os.kill(1, signal.SIGTERM)
        threading.Event().wait()
        """
    )
    running = segdbg.start("unshare", "-pfm", "--mount-proc", *run, *command)
    running.communicate()
    assert running.returncode == 139 and segdbg.report()["kind"] == "crash"


WORKLOADS = {
    "pools": """
        import multiprocessing
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(8) as pool:
                    assert pool.map(abs, range(50)) == list(range(50))
    """,
    "threads with pipelines": """
        import concurrent.futures, subprocess
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            said = pool.map(lambda n: subprocess.check_output(f"echo {n} | cat | cat", shell=True), range(100))
        assert list(map(int, said)) == list(range(100))
    """,
    "killed children": """
        import contextlib, subprocess
        for _ in range(40):
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run("while :; do /bin/true; done", shell=True, timeout=0.03)
    """,
    "many children": """
        import subprocess
        for _ in range(2000):
            subprocess.run(["true"], check=True)
    """,
}


@pytest.mark.parametrize("times", [1, pytest.param(20, marks=[pytest.mark.heavy, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_that_hang_under_plain_gdb(segdbg, launcher, name, times):
    for _ in range(times):
        done = segdbg("run", "--launcher", launcher, "--", sys.executable, segdbg.script(WORKLOADS[name]))
        assert (done.returncode, done.stderr, segdbg.out.exists()) == (0, "", False)

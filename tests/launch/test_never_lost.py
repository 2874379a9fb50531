"""No crash is lost: in any process, at any moment, and whatever happens to gdb or the disk."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.harness import (
    SEGDBG,
    can_unshare,
    crashed_thread,
    fake_gdb,
    findings,
    functions,
    is_alive,
    status_of,
    wait_until,
)

FORKED = """
def forked(work):
    pid = os.fork()
    if pid == 0:
        work()
        os._exit(0)
    return pid
"""


@pytest.fixture
def gated_gdb(segdbg):
    """A gdb that says when a capture has begun, and waits there."""

    class Gate:
        path = fake_gdb(segdbg.folder, "echo $$ > began; read line < gate")

        def wait_for_capture(self):
            return int((segdbg.folder / "began").read_text())

        def open(self):
            (segdbg.folder / "gate").write_text("go\n")

    os.mkfifo(segdbg.folder / "began")
    os.mkfifo(segdbg.folder / "gate")
    return Gate()


def test_behind_a_shell_that_exits_well(segdbg, job):
    python, script = job("lib.write_at(0)")
    assert segdbg("run", "sh", "-c", f"{python} {script}; true").returncode == 0
    assert segdbg.report()["process"]["is_child"] is True
    assert segdbg("run", "--fail-on-crash", "sh", "-c", f"{python} {script}; true").returncode == 139
    assert segdbg("run", "--fail-on-crash", "sh", "-c", f"{python} {script}; exit 5").returncode == 5


def test_the_gdb_launcher_says_that_it_missed_a_child(segdbg, job):
    python, script = job("lib.write_at(0)")
    done = segdbg("run", "--launcher", "gdb", "--fail-on-crash", "sh", "-c", f"{python} {script}; true")
    assert done.returncode == 139 and "SIGSEGV" in done.stderr and "--launcher watch" in done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_in_a_worker(segdbg, job, method):
    source = f"""
        import multiprocessing
        def work():
            lib.write_at(0)
        if __name__ == "__main__":
            multiprocessing.get_context("{method}").Process(target=work).start()
    """
    report = segdbg.crash(*job(source))
    assert report["python_location"]["function"] == "work" and report["process"]["forked"] == (method != "spawn")


def test_several_at_once_give_one_verdict(segdbg, job):
    done = segdbg(
        "run", *job(FORKED + "for pid in [forked(lambda: lib.write_at(0)) for _ in range(5)]:\n    os.wait()")
    )
    assert len({report["process"]["pid"] for report in segdbg.reports()}) == 5
    assert done.stderr.count("Your code") == 1 and "5 processes crashed alike" in done.stderr


def test_the_first_of_different_crashes_leads(segdbg, job):
    done = segdbg("run", *job(FORKED + "os.waitpid(forked(lambda: lib.write_at(0)), 0)\nos.abort()"))
    assert [report["signal"]["name"] for report in segdbg.reports()] == ["SIGSEGV", "SIGABRT"]
    assert done.stderr.lstrip().startswith("SIGSEGV") and "then SIGABRT" in done.stderr


def test_one_crashs_dying_words_are_not_lent_to_the_next(segdbg, job):
    segdbg("run", *job(FORKED + "os.waitpid(forked(lib.fail_assert), 0)\nos.abort()"))
    first, second = segdbg.reports()
    assert "bent" in first["message"] and second["message"] is None


def test_unrelated_output_is_not_taken_for_dying_words(segdbg, job):
    report = segdbg.crash(
        *job("print('F0101 00:00:00.0 1 a.cc:1] Check failed: x' + '\\nstep' * 50, file=sys.stderr)\nos.abort()")
    )
    assert report["message"] is None and report["output_tail"]


@pytest.mark.skipif(not can_unshare(), reason="cannot make a PID namespace")
@pytest.mark.parametrize(("source", "name"), [("lib.write_at(0)", "SIGSEGV"), ("lib.fail_assert()", "SIGABRT")])
@pytest.mark.heavy
def test_a_containers_first_process_still_dies(segdbg, job, source, name):
    command = job(f"os.kill(1, signal.SIGBUS)\n{source}")
    done = segdbg("run", "--", "unshare", "-pf", *command)
    assert done.returncode == 139 and segdbg.reports()[0]["signal"]["name"] == name


def test_threads_that_crash_together_give_one_report(segdbg, job, launcher):
    source = """
        together = threading.Barrier(6)
        for _ in range(6):
            threading.Thread(target=lambda: (together.wait(), lib.write_at(0))).start()
    """
    report = segdbg.crash(*job(source), options=["--launcher", launcher])
    assert "write_at" in functions(crashed_thread(report), "native")


def test_after_the_main_thread_has_gone(segdbg, launcher, faults_library):
    source = segdbg.script(
        'extern "C" void crash_after_main_thread();\nint main() { crash_after_main_thread(); }', "m.cpp"
    )
    subprocess.run(["g++", source, faults_library, "-o", segdbg.folder / "main"], check=True)
    report = segdbg.crash("./main", options=["--launcher", launcher])
    assert report["signal"]["address"] == "0x20" and "write_at" in functions(crashed_thread(report), "native")


@pytest.mark.heavy
def test_a_crash_loop_is_counted(segdbg, job):
    source = """
def crash(rank):
    os.environ["RANK"] = str(rank)
    lib.write_at(0)
for rank in range(13):
    os.waitpid(forked(lambda: crash(rank)), 0)
"""
    done = segdbg("run", *job(FORKED + source))
    reports = segdbg.reports()
    assert len(reports) == 10 and reports[0]["repeats"] == {"count": 3, "ranks": [10, 11, 12]}
    assert "13 processes crashed alike; 3 were only counted" in done.stderr and len(done.stderr.splitlines()) < 80


def test_others_run_on_during_a_capture_and_may_kill_the_crashed_one(segdbg, job, gated_gdb):
    source = """
import subprocess
pid = forked(lambda: lib.write_at(0x40))
input()
subprocess.run(["true"])
os.kill(pid, signal.SIGKILL)
print("killed", flush=True)
"""
    running = segdbg.start(SEGDBG, "run", "--gdb", gated_gdb.path, *job(FORKED + source))
    gated_gdb.wait_for_capture()
    print(file=running.stdin, flush=True)
    assert running.stdout.readline() == "killed\n"
    gated_gdb.open()
    assert running.wait() == 0
    thread = crashed_thread(segdbg.report())
    assert "write_at" in functions(thread, "native") and "<lambda>" in functions(thread, "python")


def test_a_held_process_still_dies_if_segdbg_is_killed(segdbg, job, gated_gdb):
    command = job("print(os.getpid(), flush=True)\nsignal.raise_signal(signal.SIGSEGV)\nprint('survived')")
    running = segdbg.start(SEGDBG, "run", "--gdb", gated_gdb.path, *command)
    pid = int(running.stdout.readline())
    gated_gdb.wait_for_capture()
    running.kill()
    wait_until(lambda: not is_alive(pid))
    gated_gdb.open()
    assert running.stdout.read() == "" and wait_until(segdbg.reports)[0]["signal"]["name"] == "SIGSEGV"


@pytest.mark.parametrize(("behaviour", "why"), [("kill -9 $$", "gdb died"), ("exec sleep 600", "gdb hung")])
@pytest.mark.heavy
def test_without_gdbs_help(segdbg, job, behaviour, why):
    gdb = fake_gdb(segdbg.folder, behaviour)
    done = segdbg("run", "--gdb", gdb, *job("lib.read_at(0x30)"), env={"PYTHONFAULTHANDLER": "1"})
    report = segdbg.report()
    assert done.returncode == 139 and why in done.stderr and why in report["gaps"][0]["why"]
    assert report["signal"]["address"] == report["signal"]["registers"]["rdi"] == "0x30"
    assert [frame["kind"] for frame in crashed_thread(report)["frames"]] == ["native", "gap", "python"]


def test_if_the_capture_itself_is_killed(segdbg, job, gated_gdb):
    running = segdbg.start(SEGDBG, "run", "--gdb", gated_gdb.path, *job("lib.read_at(0x30)"))
    gdb = gated_gdb.wait_for_capture()
    os.kill(int(status_of(gdb, "PPid")), signal.SIGKILL)
    wait_until(lambda: not is_alive(gdb))
    assert "SIGSEGV at address 0x30" in running.communicate()[1] and running.returncode == 139


def test_with_no_room_on_any_disk(segdbg, job):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    done = segdbg("run", *job("lib.write_at(0)"), preexec_fn=no_room)
    assert done.returncode == 139 and segdbg.reports() == []
    assert all(part in done.stderr for part in ("SIGSEGV", "lib.write_at(0)", "Could not save", "sp="))


def test_sigkill_of_the_first_process(segdbg, launcher):
    done = segdbg("run", "--launcher", launcher, "sh", "-c", "echo loading >&2; kill -KILL $$")
    report = segdbg.report()
    assert (done.returncode, report["kind"], report["output_tail"]) == (137, "killed", ["loading"])
    assert not report["process"]["oom_killed"]


def test_the_jobs_own_kill_of_a_child_is_no_crash(segdbg):
    script = segdbg.script("import subprocess\nchild = subprocess.Popen(['sleep', '60'])\nchild.kill()\nchild.wait()")
    done = segdbg("run", sys.executable, script)
    assert (done.returncode, done.stderr, segdbg.out.exists()) == (0, "", False)


RAISE_AGAIN = "import os, subprocess, sys; os.kill(os.getpid(), -subprocess.run(sys.argv[1:]).returncode)"


@pytest.mark.parametrize(("source", "status"), [("lib.write_at(0)", 139), ("lib.fail_assert()", 134)])
def test_a_parent_that_passes_its_childs_signal_on_is_no_new_crash(segdbg, job, source, status):
    command = job(source)
    done = segdbg("run", "--", sys.executable, "-c", RAISE_AGAIN, "timeout", 60, *command)
    assert done.returncode == status and segdbg.report()["process"]["argv"] == list(map(str, command))


@pytest.mark.parametrize(("source", "status"), [("lib.write_at(0)", 139), ("os.abort()", 134)])
def test_a_parent_with_faulthandler_that_passes_a_signal_on_is_no_new_crash(segdbg, job, source, status):
    command = job(source)
    done = segdbg("run", "--", sys.executable, "-X", "faulthandler", "-c", RAISE_AGAIN, *command)
    assert done.returncode == status and segdbg.report()["process"]["is_child"]


@pytest.mark.parametrize("source", ["lib.write_at(0)", "lib.fail_assert()", "os.abort()"])
@pytest.mark.heavy
def test_a_parent_that_crashes_like_its_child_is_a_new_crash(segdbg, job, source):
    segdbg("run", *job(FORKED + f"os.waitpid(forked(lambda: {source}), 0)\n{source}"))
    assert [report["process"]["is_child"] for report in segdbg.reports()] == [True, False]


def test_a_child_that_seccomp_kills(segdbg, job):
    source = """
def forbidden():
    threading.Thread(target=threading.Event().wait).start()
    lib.forbid_getppid()
    os.getppid()
print(os.waitstatus_to_exitcode(os.waitpid(forked(forbidden), 0)[1]))
"""
    done = segdbg("run", *job(FORKED + source))
    report = segdbg.report()
    assert done.stdout == f"-{signal.SIGSYS:d}\n" and report["process"]["is_child"]
    assert (report["signal"]["name"], report["signal"]["code"]) == ("SIGSYS", "SYS_SECCOMP")
    assert report["python_location"]["source"] == "os.getppid()"


@pytest.mark.heavy
def test_a_crash_loop_is_saved_again_once_its_reports_are_cleaned_away(segdbg, job):
    source = """
import glob, shutil
for count in range(11):
    os.waitpid(forked(lambda: lib.write_at(0)), 0)
while len(glob.glob("segdbg-reports/*/report.json")) < 10:
    os.sched_yield()
shutil.rmtree("segdbg-reports")
print(os.waitpid(forked(lambda: lib.write_at(0)), 0)[0])
"""
    done = segdbg("run", *job(FORKED + source))
    assert int(done.stdout) in [report["process"]["pid"] for report in segdbg.reports()]


def test_with_no_room_later_crashes_are_printed_too(segdbg, job):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    source = "for _ in range(2):\n    os.waitpid(forked(lambda: lib.write_at(0)), 0)\nlib.divide(1, 0)"
    said = segdbg("run", *job(FORKED + source), preexec_fn=no_room).stderr
    assert "lib.divide(1, 0)" in said and "not saved either" in said and "3 could not be saved" in said


@pytest.mark.parametrize("second", ["os.abort()", "ctypes.CDLL(None).abort()", "lib.trap()"])
@pytest.mark.parametrize("first", ["lib.free_twice()", "lib.fail_check()"])
@pytest.mark.heavy
def test_a_process_is_not_given_the_words_of_one_that_is_dying_beside_it(segdbg, job, first, second):
    source = f"""
def is_raising(pid):
    return open(f"/proc/{{pid}}/syscall").read().startswith("234 ")  # tgkill
other = forked(lambda: {first})
while "tracing stop" not in open(f"/proc/{{other}}/status").read() or not is_raising(other):
    os.sched_yield()
{second}
"""
    segdbg("run", *job(FORKED + source))
    messages = {report["process"]["is_child"]: report["message"] for report in segdbg.reports()}
    assert messages.keys() == {True, False} and messages[False] is None


def test_words_before_a_long_trace_are_found_through_the_relay(segdbg, job):
    assert "widget" in segdbg.crash(*job("lib.fail_check()"))["message"]


@pytest.mark.heavy
def test_many_that_crash_together_die_before_gdb_has_read_them(segdbg, job):
    source = """
def crash(rank):
    os.environ["RANK"] = str(rank)
    os.read(start, 1)
    [lib.throw_error, lib.fail_assert, lambda: lib.write_at(0), lambda: lib.recurse(10**9)][rank % 4]()
start, go = os.pipe()
for rank in range(8):
    forked(lambda: crash(rank))
os.write(go, bytes(8))
print(*(os.WTERMSIG(os.wait()[1]) for _ in range(4)), flush=True)
for _ in range(4):
    os.wait()
"""
    gdb = fake_gdb(segdbg.folder, "while [ ! -e gate ]; do sleep 0.05; done")
    running = segdbg.start(SEGDBG, "run", "--gdb", gdb, *job(FORKED + source))
    assert set(running.stdout.readline().split()) <= {"6", "11"}
    (segdbg.folder / "gate").touch()
    running.communicate()
    reports = {report["process"]["rank"]: report for report in segdbg.reports()}
    assert sorted(reports) == list(range(8)) and not any(report["gaps"] for report in reports.values())
    for rank, report in reports.items():
        assert [*findings(report)][:1] == [
            ["uncaught-exception", "failed-check", "null-dereference", "stack-overflow"][rank % 4]
        ]
        assert "crash" in functions(crashed_thread(report), "python") and report["environment"]["limits"]
        assert ["no such widget", "bent", "", ""][rank % 4] in (report["message"] or "")
        assert report["signal"]["instruction"] or rank % 4 < 2


def test_a_gdb_that_dies_on_debug_info_costs_only_source_lines(segdbg, job):
    # The first gdb's input ends once it has been told to load the library. Requests are in hex.
    cut = f'while read -r line; do printf "%s\\n" "$line"; case $line in *{b"libfaults".hex()}*) break;; esac; done'
    once = f'[ -e died ] || {{ touch died; {cut} | exec gdb "$@"; exit; }}'
    report = segdbg.crash(*job("lib.write_at(0)"), options=["--gdb", fake_gdb(segdbg.folder, once)])
    assert [gap["what"] for gap in report["gaps"]] == ["some source lines"]
    assert "ffi_call" in functions(crashed_thread(report), "native")

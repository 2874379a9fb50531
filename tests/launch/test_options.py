"""--repeat, --timeout, --best-effort and --out, and each way that `run` can fail to start."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.harness import PROGRAMS, SEGDBG, functions, is_alive

DENY_PTRACE = [sys.executable, PROGRAMS / "deny_ptrace.py"]


def test_repeat_stops_at_the_first_crash(segdbg, launcher):
    script = "echo run >> runs; test $(wc -l < runs) = 3 && kill -SEGV $$; exit 7"
    done = segdbg("run", "--launcher", launcher, "--repeat", 9, "sh", "-c", script)
    assert (done.returncode, len(segdbg.reports())) == (139, 1) and "run 3 of 9" in done.stderr
    assert (segdbg.folder / "runs").read_text() == "run\n" * 3


def test_repeat_without_a_crash_gives_the_last_status(segdbg, launcher):
    done = segdbg("run", "--launcher", launcher, "--repeat", 2, "sh", "-c", "echo run; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "run\nrun\n", "")


@pytest.mark.heavy
def test_a_crash_that_an_earlier_run_left_behind_is_still_reported(segdbg, job):
    source = """
        import glob, time
        if os.path.exists("ran"):
            while not glob.glob("segdbg-reports/*/report.json"):
                time.sleep(0.01)
            os.kill(int(open("ran").read()), signal.SIGKILL)
        elif child := os.fork():
            print(child, file=open("ran", "w"), flush=True)
            while not open(f"/proc/{child}/syscall").read().startswith("34 "):  # pause(), in its handler
                time.sleep(0.01)
        else:
            lib.install_handler(b"hang")
            lib.read_at(0x30)
    """
    done = segdbg("run", "--repeat", 2, "--fail-on-crash", "--", *job(source))
    assert (done.returncode, segdbg.report()["signal"]["handler"]) == (139, "hung")


def test_repeat_keeps_no_descriptor_of_an_earlier_run(segdbg, launcher):
    find_segdbg = "p=$PPID; grep -q segdbg /proc/$p/comm || p=$(cut -d' ' -f4 /proc/$p/stat)"
    count = f"{find_segdbg}; ls -l /proc/$p/fd | grep -c memfd"
    # The first run starts before segdbg has opened all that it keeps.
    _, second, third = segdbg("run", "--launcher", launcher, "--repeat", 3, "sh", "-c", count).stdout.split()
    assert second == third


def test_repeat_ends_when_segdbg_is_told_to(segdbg):
    running = segdbg.start(SEGDBG, "run", "--repeat", 9, "sh", "-c", "echo run; read line")
    running.stdout.readline()
    running.terminate()
    assert running.wait() == 143 and running.stdout.read() == ""


def test_timeout_reports_every_process_then_ends_them(segdbg, job, launcher):
    source = """
        def stubborn():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            threading.Event().wait()
        def polite():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit("got TERM"))
            threading.Event().wait()
        polite() if os.fork() else stubborn()
    """
    done = segdbg("run", "--launcher", launcher, "--timeout", 3, *job(source))
    reports = segdbg.reports()
    assert done.returncode == 124 and "got TERM" in done.stderr
    assert [report["kind"] for report in reports] == ["hang", "hang"]
    assert {functions(report["threads"][0], "python")[-2] for report in reports} == {"polite", "stubborn"}
    assert not any(is_alive(report["process"]["pid"]) for report in reports)


def test_out_is_the_option_then_the_variable(segdbg):
    crash = ("sh", "-c", "kill -SEGV $$")
    segdbg("run", "--out", "a/b", *crash, env={"SEGDBG_OUT": "c"})
    segdbg("run", "--bundle", *crash, env={"SEGDBG_OUT": "c"})
    assert [len(list(segdbg.folder.glob(pattern))) for pattern in ("a/b/*/report.json", "c/*/*.zip")] == [1, 1]


def test_a_parents_secrets_are_kept_out_of_a_childs_markdown(segdbg):
    script = "echo $MY_TOKEN $2 $PLAIN >&2; env -i sh -c 'kill -SEGV $$'; true"
    variables = {"MY_TOKEN": "pear-4821-plum", "PLAIN": "apricot"}
    segdbg("run", "--", "sh", "-c", script, "sh", "--api-key", "fig-7730-lime", env=variables)
    assert "<secret> <secret> apricot" in segdbg("show", "--format", "markdown").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gdb", "/nowhere/gdb"], ["/nowhere/gdb", "conda-forge"]),
        (["--gdb", "./old-gdb"], ["7.6.1", "8.2"]),
        (["--gdb", "./minimal-gdb"], ["Python"]),
        (["--gdb", "true"], ["does not answer as gdb"]),
        (["--out", "/proc/reports"], ["/proc/reports", "--out"]),
        (["--symbols", "nowhere"], ["nowhere", "--symbols"]),
        (["--debug"], ["terminal"]),
        (["--timeout", "0"], ["above 0"]),
        (["--repeat", "0"], ["--repeat"]),
    ],
)
def test_a_bad_start_is_explained_before_the_job_runs(segdbg, arguments, words):
    for name, version in (("old-gdb", "(GDB) Red Hat Enterprise Linux 7.6.1-120.el7"), ("minimal-gdb", "(X 1.0) 13.1")):
        segdbg.script(f"#!/bin/sh\necho 'GNU gdb {version}'", name).chmod(0o755)
    done = segdbg("run", *arguments, "--", "touch", "ran")
    assert done.returncode == 125 and not (segdbg.folder / "ran").exists()
    assert all(word in done.stderr for word in words) and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [("no-such-command", 127, "not found"), ("./job.py", 126, "chmod"), ("./crlf", 127, "#! line")],
)
@pytest.mark.each_launcher
def test_a_command_that_cannot_run(segdbg, launcher, command, status, words):
    segdbg.script("pass")
    segdbg.script("#!/bin/sh\r\ntrue\r\n", "crlf").chmod(0o755)
    done = segdbg("run", "--launcher", launcher, "--", command)
    assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr


def test_seccomp_is_named(segdbg, tracer):
    running = segdbg.start(*DENY_PTRACE, SEGDBG, "run", "--launcher", tracer, "touch", "ran")
    said = running.communicate()[1]
    assert running.returncode == 125 and all(word in said for word in ("seccomp", "SYS_PTRACE", "--launcher preload"))
    assert not (segdbg.folder / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("runsc"), reason="needs gVisor, as root")
@pytest.mark.parametrize(("options", "status", "printed"), [([], 125, ""), (["--best-effort"], 0, "ran\n")])
@pytest.mark.heavy
def test_a_sandbox_in_which_tracing_does_not_work_is_named(segdbg, tracer, options, status, printed):
    sandbox = ["runsc", "--network=none", "--ignore-cgroups", "do", "sh", "-c", '"$@"; echo $? >&2', "sh"]
    command = [sys.executable, "-c", "import threading; threading.Thread(target=print, args=['ran']).start()"]
    running = segdbg.start(*sandbox, SEGDBG, "run", "--launcher", tracer, *options, "--", *command)
    out, said = running.communicate()
    assert out == printed and "gVisor" in said and said.split()[-1] == str(status)


def test_best_effort_runs_the_job_untraced(segdbg, job, tracer):
    command = job("print('ran', flush=True)\nlib.fail_assert()")
    running = segdbg.start(*DENY_PTRACE, SEGDBG, "run", "--launcher", tracer, "--best-effort", *command)
    printed, said = running.communicate()
    assert (running.returncode, printed) == (134, "ran\n") and "warning" in said
    assert "bent" in segdbg.report()["message"]


def test_best_effort_without_gdb_still_has_python_frames(segdbg, job):
    report = segdbg.crash(*job("lib.write_at(0)"), options=["--best-effort", "--gdb", "/nowhere"])
    assert report["python_location"]["line"] == 3


def test_another_tracer_is_named(segdbg, tracer):
    done = segdbg("run", SEGDBG, "run", "--launcher", tracer, "true")
    assert done.returncode == 125 and "already traced" in done.stderr


def test_the_debug_log_has_steps_gdbs_commands_and_the_traceback_behind_a_gap(segdbg, job, launcher):
    segdbg.script("import shutil\nshutil.disk_usage = lambda path: 1 / 0", "sitecustomize.py")
    source = "import mmap\nfile = open('data', 'w+b')\nfile.truncate(9)\nview = mmap.mmap(file.fileno(), 9)\n"
    variables = {"SEGDBG_LOG": "debug.log", "PYTHONPATH": str(segdbg.folder)}
    report = segdbg.crash(*job(source + "file.truncate(0)\nview[0]"), options=["--launcher", launcher], env=variables)
    log = (segdbg.folder / "debug.log").read_text()
    assert "ZeroDivisionError" in report["gaps"][0]["why"]
    assert re.search(r"the memory map failed:\n    Traceback.*sitecustomize.py.*ZeroDivisionError", log, re.DOTALL)
    assert re.search(r"\] the stacks: \d+ ms", log) and re.search(r"\] gdb \d+: unwind.stacks .*: \d+ ms", log)
    assert (segdbg.folder / "debug.log").stat().st_mode & 0o077 == 0


def test_a_debug_log_that_cannot_be_written_costs_only_a_warning(segdbg):
    done = segdbg("run", "--", "echo", "ran", env={"SEGDBG_LOG": "nowhere/debug.log"})
    assert (done.returncode, done.stdout) == (0, "ran\n") and "nowhere/debug.log: No such file" in done.stderr
    for redirection in ("2>/dev/full", "2>&-"):
        shell = segdbg.start("sh", "-c", f"SEGDBG_LOG=nowhere/debug.log {SEGDBG} run -- echo ran {redirection}")
        assert (shell.communicate()[0], shell.returncode) == ("ran\n", 0)


def test_doctor(segdbg):
    segdbg.script("raise SystemExit('imported from the working folder')", "signal.py")
    done = segdbg("doctor", "--python", sys.executable)
    assert done.returncode == 0 and "SIGSEGV captured" in done.stdout and not segdbg.out.exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [([SEGDBG, "doctor", "--gdb", "/nowhere"], "conda-forge"), ([*DENY_PTRACE, SEGDBG, "doctor"], "SYS_PTRACE")],
)
def test_doctor_fails_with_the_fix(command, words):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "FAIL" in done.stdout and words in done.stdout


@pytest.mark.parametrize("command", ["", "run", "attach", "core", "explain", "show", "list", "bundle", "doctor"])
def test_every_help_has_an_example(segdbg, command):
    assert f"Example:\n    segdbg {command}" in segdbg(*command.split(), "--help").stdout


def test_version_and_completion(segdbg):
    assert segdbg("--version").stdout.startswith("segdbg 0.")
    words = {"_SEGDBG_COMPLETE": "complete_bash", "COMP_WORDS": "segdbg run --la", "COMP_CWORD": "2"}
    assert segdbg(env=words).stdout.split() == ["--launcher"]


def test_waiting_imports_nothing_heavy(segdbg):
    segdbg("run", "true")
    done = segdbg("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "segdbg" in imported and not imported & {"typer", "msgspec", "rich", "elftools", "pexpect", "cxxfilt"}
    assert os.listdir(segdbg.folder) == []

"""The public Python API."""

import subprocess
import sys
import textwrap
import typing

import pytest

import segdbg as package
from tests.harness import SLOWDOWN, crashed_thread, findings, functions

FAULTHANDLER_LOG = """Fatal Python error: Segmentation fault

Current thread 0x00007f0000000001 (most recent call first):
  File "/work/job.py", line 7 in convert
"""


@pytest.fixture
def enabled(segdbg, job):
    """Runs a job with no segdbg around it. The source starts on line 4."""

    def run(source, before=""):
        command = job(f"{before}import segdbg; segdbg.enable()\n{source}")
        return subprocess.run(command, cwd=segdbg.folder, capture_output=True, text=True, timeout=120 * SLOWDOWN)

    return run


def test_the_import_loads_nothing_else():
    source = "import sys; before = set(sys.modules); import segdbg; print(*sorted(set(sys.modules) - before))"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stdout.split()
    assert set(loaded) - {"__future__"} == {"segdbg", "segdbg.api"}
    assert package.__all__ == ["Report", "enable", "explain", "load"]


def test_the_type_hints_can_be_read_at_run_time():
    returned = [typing.get_type_hints(function)["return"] for function in (package.load, package.explain)]
    assert returned == [package.Report, package.Report]


def test_a_crash_is_reported_and_the_next_enable_tells_of_it_once(segdbg, enabled):
    done = enabled("os.chdir('/')\nlib.read_at(0x30)")
    assert done.returncode == -11 and "Saved in" in done.stderr
    report = package.load(segdbg.out)
    assert isinstance(report, package.Report)
    assert (report.signal.name, report.python_location.line, report.culprit.function) == ("SIGSEGV", 5, "read_at")
    assert "the last crash here was SIGSEGV" in enabled("").stderr
    assert enabled("").stderr == ""


@pytest.mark.parametrize("order", ["before", "after"])
def test_with_faulthandler(segdbg, enabled, order):
    enabling = "import faulthandler; faulthandler.enable(); "
    done = enabled(f"{enabling * (order == 'after')}lib.read_at(0x30)", before=enabling * (order == "before"))
    assert done.returncode == -11 and "Fatal Python error" in done.stderr
    assert [segdbg.report()["signal"][key] for key in ("address", "handler")] == ["0x30", "re-raised"]


def test_an_overflow_in_a_thread_of_a_fork(segdbg, enabled):
    source = """
if not os.fork():
    threading.Thread(target=lib.recurse, args=[1 << 30]).start()
    threading.Event().wait()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert enabled(source).stdout == "-11\n"
    report = segdbg.report()
    assert findings(report)["stack-overflow"] == "certain" and report["process"]["is_child"]
    assert "wait" in functions(report["threads"][1], "python")


WORKERS = """
import multiprocessing
def start(work):
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    print(worker.exitcode, flush=True)
def crash():
    lib.read_at(0x30)
def start_another():
    start(crash)
if __name__ == "__main__":
    import segdbg
    before = dict(os.environ)
    segdbg.enable("elsewhere")
    start(globals()[sys.argv[2]])
    print(os.environ == before)
elif sys.argv[2] == "start":
    crash()
"""


@pytest.mark.parametrize(
    ("method", "work", "statuses", "caller"),
    [
        ("spawn", "start_another", ["-11", "0"], "run"),
        ("forkserver", "crash", ["-11"], "run"),
        ("spawn", "start", ["-11"], "<module>"),
    ],
)
def test_workers_that_start_from_a_new_program(segdbg, job, method, work, statuses, caller):
    printed, _ = segdbg.start(*job(WORKERS), method, work).communicate()
    segdbg.out = segdbg.folder / "elsewhere"
    report = segdbg.report()
    assert printed.split() == [*statuses, "True"] and report["process"]["is_child"]
    assert functions(crashed_thread(report), "python")[:2] == ["crash", caller]


def test_a_worker_that_cannot_import_segdbg_still_starts(segdbg):
    source = """
        import multiprocessing, segdbg
        segdbg.enable()
        multiprocessing.set_executable("./python")
        worker = multiprocessing.get_context("spawn").Process(target=print, args=["worked"])
        worker.start()
    """
    (segdbg.folder / "own").mkdir()
    segdbg.script("raise ImportError", "own/segdbg.py")
    segdbg.script(f'#!/bin/sh\nPYTHONPATH=own exec {sys.executable} "$@"\n', "python").chmod(0o755)
    assert segdbg.start(sys.executable, "-c", textwrap.dedent(source)).communicate() == ("worked\n", "")


def test_a_crash_after_python_has_shut_down(segdbg, enabled):
    done = enabled("ctypes.CDLL(None).__cxa_atexit(lib.read_at, 0x30, None)")
    assert done.returncode == -11 and functions(crashed_thread(segdbg.report()), "native")[0] == "read_at"


def test_a_handler_that_recovers_causes_no_report(segdbg, enabled):
    done = enabled("lib.install_handler(b'')\nlib.probe(8)")
    assert (done.returncode, done.stderr, segdbg.out.exists()) == (0, "", False)


def test_under_run_there_is_one_report(segdbg, job, launcher):
    report = segdbg.crash(*job("import segdbg; segdbg.enable()\nlib.read_at(0x30)"), options=["--launcher", launcher])
    assert functions(crashed_thread(report), "native")[0] == "read_at" and report["signal"]["handler"] is None


def test_under_a_run_that_was_started_with_python_options_there_is_one_report(segdbg, job):
    command = job("import segdbg; segdbg.enable()\nlib.read_at(0x30)")
    segdbg.start(sys.executable, "-X", "utf8", "-m", "segdbg", "run", "--", *command).communicate()
    assert segdbg.report()["signal"]["handler"] is None


@pytest.mark.parametrize("disguise", ["sys.frozen = True; ", "sys.executable = '/bin/sh'; "])
def test_a_crash_never_starts_a_frozen_or_embedding_program_again(enabled, disguise):
    done = enabled("lib.read_at(0x30)", before=disguise)
    assert done.returncode == -11 and "not enabled: sys.executable is no Python" in done.stderr


def test_a_crash_gets_a_line_if_its_python_can_no_longer_be_run(enabled):
    before = "os.symlink(sys.executable, 'python'); sys.executable = os.path.abspath('python'); "
    done = enabled("os.remove('python')\nlib.read_at(0x30)", before=before)
    assert done.returncode == -11 and "segdbg: no report" in done.stderr


def test_where_it_cannot_work_it_warns(segdbg):
    with pytest.warns(RuntimeWarning, match="not enabled: cannot save reports"):
        package.enable("/dev/null/reports")


def test_explain():
    report = package.explain("\N{BOM}" + FAULTHANDLER_LOG.replace("\n", "\r\n"))
    assert (report.signal.name, report.python_location.function) == ("SIGSEGV", "convert")


def test_bad_input_raises_built_in_errors(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(FileNotFoundError, match="missing"):
        package.load(tmp_path / "missing")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        package.load(tmp_path / "notes.txt")
    for text, cause in (("", "blank"), ("all is well", "no fatal signal")):
        with pytest.raises(ValueError, match=cause):
            package.explain(text)
    with pytest.raises(TypeError, match="bytes"):
        package.explain(FAULTHANDLER_LOG.encode())

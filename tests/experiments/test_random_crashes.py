"""Races, hangs and their patches, on real jobs. Each patch is applied as a user would paste it."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from segdbg.experiments import hang_watch, provocations, standstill
from segdbg.experiments.patches import collecting, exits, lifetimes
from segdbg.experiments.patches.project import Project
from segdbg.experiments.running import RealRunner
from segdbg.experiments.trial import Limits, Provocation, Trial
from segdbg.isolation.scratch import scratch_folder
from segdbg.model.options import Guard, Launcher
from tests.harness import findings


@pytest.fixture(scope="session")
def faults_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("native") / "libthreads.so"
    source = Path(__file__).with_name("programs") / "threads.c"
    options = ["-O1", "-D_FORTIFY_SOURCE=2", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["gcc", *options, source, "-o", library], check=True)
    return library


def investigate(segdbg, command, *options):
    done = segdbg("investigate", "--offline", "--format", "json", *options, "--", *command)
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def output_once_cured(segdbg, command, name):
    before = command[1].read_bytes()
    report = investigate(segdbg, command)
    cure = report["investigation"]["cures"][0]
    assert (cure["kind"], cure["name"], command[1].read_bytes()) == ("code", name, before)
    subprocess.run(cure["command"], shell=True, cwd=segdbg.folder, check=True)
    return report, subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(params=["one run", pytest.param("investigate", marks=pytest.mark.heavy)])
def output_once_patched(request, segdbg):
    """The cheap way applies the first patch that one crash leads to."""

    def output(command, maker, name, **fields):
        if request.param == "investigate":
            return output_once_cured(segdbg, command, name)[1]
        report = one_run(command, Limits(60, 0, 1), **fields).report
        change = next(maker(Project(str(segdbg.folder), [report], [])))
        assert change.name == name
        subprocess.run(["patch", "-p1"], input=change.patch.encode(), cwd=segdbg.folder, check=True)
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return output


def one_run(command, limits, **fields):
    trial = Trial(list(map(str, command)), os.environ, str(command[1].parent), **fields)
    with scratch_folder() as scratch, closing(RealRunner(trial, scratch, in_place=True, reaches_out=False)) as runner:
        handle = runner.start(trial, limits)
        while not runner.ended([handle]):
            pass
        return handle.end()


RACE = """
    from concurrent.futures import ThreadPoolExecutor
    def total(steps):
        return lib.checksum(steps, {})
    with ThreadPoolExecutor(2) as pool:
        print(len(set(pool.map(total, [20000] * 400))))
"""


def test_a_race_is_cured_by_a_lock_that_stays_out_of_the_bundle(segdbg, job):
    report, output = output_once_cured(segdbg, job(RACE.format(20000)), "one at a time")
    assert (output, findings(report)["concurrent-entry"]) == ("1\n", "likely")
    shown = segdbg("show").stdout
    assert "one thread at a time in total" in shown and report["investigation"]["files_written"] == 0
    assert "RLock" in segdbg("show", "--all").stdout and "RLock" not in segdbg("show", "--format", "markdown").stdout


def test_stalls_bring_a_narrow_race_about(job):
    command, limits = job(RACE.format(300)), Limits(60, 0, 1)
    run = next(
        filter(
            lambda run: run.has_crashed, (one_run(command, limits, provocation=provocations.STALL) for _ in range(40))
        )
    )
    assert not any("provoker" in (frame.module or "") for frame in run.report.all_frames)


MEETING = Provocation("threads meet at work", "meet,", "meet_at('work')")


@pytest.mark.parametrize("provocation", [*provocations.BLIND, MEETING], ids=lambda each: each.words)
def test_a_correct_job_does_not_mind_a_provocation(job, provocation):
    command = job("""
        import hashlib, queue, subprocess, zlib
        from concurrent.futures import ThreadPoolExecutor
        done = queue.Queue()
        def work(number):
            data = bytes([number]) * 100_000
            assert zlib.decompress(zlib.compress(data)) == data and hashlib.sha256(data).digest()
            done.put(number)
            return sum(lib.wait_briefly() for _ in range(5))
        with ThreadPoolExecutor(3) as pool:
            cut_short = sum(pool.map(work, range(30)))
        signal.signal(signal.SIGURG, signal.signal(signal.SIGURG, signal.SIG_IGN))
        child = os.fork() or os._exit(lib.wait_briefly())
        print(cut_short, done.qsize(), os.waitpid(child, 0)[1], subprocess.getoutput("echo well"))
    """)
    run = one_run(command, Limits(60, 0, 1), provocation=provocation)
    assert (run.status, run.output[-1]) == (0, "0 30 0 well")


def test_a_daemon_thread_is_waited_for(output_once_patched, job):
    command = job("""
        def report():
            lib.work_for(100_000)
            print("sent")
        threading.Thread(target=report, daemon=True).start()
        while not lib.is_at_work():
            pass
    """)
    assert output_once_patched(command, exits.waiting_for_threads, "wait at exit") == "sent\n"


def test_garbage_is_collected_in_the_main_thread(output_once_patched, job):
    command = job("""
        class Widget:
            def __init__(self):
                self.parent = self
                lib.make_widget()
            def __del__(self):
                ctypes.PyDLL(lib._name).free_widget()
        def load():
            return len([[] for _ in range(5000)])
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            for _ in range(3):
                print(pool.submit(load).result())
                Widget()
    """)
    assert output_once_patched(command, collecting.in_the_main_thread, "collect in the main thread") == "5000\n" * 3


def test_an_owner_is_kept_alive(output_once_patched, job):
    command = job("""
        lib.make_table.restype = ctypes.c_void_p
        class Table:
            def __init__(self):
                self.address = ctypes.c_void_p(lib.make_table())
            def __del__(self, free=lib.free_table):
                free(self.address)
        def first_row():
            return Table().address
        print(lib.first_of(first_row()))
    """)
    assert output_once_patched(command, lifetimes.keeping_alive, "keep alive", guard=Guard.NATIVE) == "0\n"


DEADLOCK = """
    def move(source):
        lib.transfer(source)
        print("moved")
    for thread in [threading.Thread(target=move, args=[source]) for source in (0, 1)]:
        thread.start()
"""


def test_a_hang_is_noticed_and_cured(segdbg, job):
    report, output = output_once_cured(segdbg, job(DEADLOCK), "one at a time")
    assert (report["kind"], report["python_location"]["function"], output.count("moved")) == ("hang", "move", 2)
    assert "runs hang" in segdbg("show").stdout


def test_a_pools_hang_is_noticed_though_a_look_interrupts_its_threads(job):
    command = job("""
        import multiprocessing
        def work(_):
            threading.Event().wait()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [1])
    """)
    run = one_run(command, Limits(60, 0, 1))
    assert (run.report.kind, run.report.python_location.function) == ("hang", "work")


def test_no_patch_is_judged_in_place_where_it_could_not_reach_the_job(segdbg, job):
    found = investigate(segdbg, job(DEADLOCK), "--dry-run", "--in-place")["investigation"]
    assert "code" not in [each["kind"] for each in found["experiments"]] and "--in-place" in found["notes"][0]


def test_a_busy_hang_takes_a_timeout(segdbg, job):
    report = investigate(segdbg, job("while True:\n    pass"), "--dry-run", "--timeout", "0.5")
    assert (report["kind"], report["python_location"]["file"].endswith("job.py")) == ("hang", True)


def test_a_job_that_is_asleep_has_not_hung(job):
    """Once a hang is known, the stacks are read after a moment of quiet."""
    command = job("""
        import asyncio, select, subprocess, time
        time.sleep(0.9)
        asyncio.run(asyncio.sleep(0.9))
        subprocess.run(["sleep", "0.9"])
        woken = threading.Event()
        threading.Timer(0.9, woken.set).start()
        woken.wait()
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.alarm(1)
        signal.pause()
    """)
    assert one_run(command, Limits(60, 0, 1, known_hang=frozenset([None]))).status == 0


@pytest.mark.heavy
def test_a_job_that_a_librarys_thread_keeps_waking_has_not_hung(job, monkeypatch):
    for module in (standstill, hang_watch):
        monkeypatch.setattr(module, "WITHOUT_PROOF", 5.0)
    command = job("""
        import queue, sched
        ticks, timetable = queue.SimpleQueue(), sched.scheduler()
        for tick in range(28):
            timetable.enter(tick / 4, 0, ticks.put, [tick])
        threading.Thread(target=timetable.run).start()
        while ticks.get() < 27:
            pass
    """)
    assert one_run(command, Limits(60, 0, 1)).status == 0


def test_a_hang_is_noticed_without_ptrace(job):
    run = one_run(job(DEADLOCK), Limits(60, 0, 1), launcher=Launcher.preload)
    assert (run.has_crashed, run.report.kind) == (True, "hang")


@pytest.mark.heavy
def test_a_cure_by_import_order_gains_a_patch(segdbg):
    segdbg.script("", "early.py")
    segdbg.script("import ctypes, sys\n'early' in sys.modules and ctypes.string_at(0)", "late.py")
    script = segdbg.script('"""A job."""\n\nimport early\nimport late\n')
    (cure,) = investigate(segdbg, [sys.executable, script])["investigation"]["cures"]
    assert (cure["kind"], cure["name"]) == ("import-order", "late") and " -c " in cure["command"]
    subprocess.run(["patch", "-p1", "-i", cure["patch_file"]], cwd=segdbg.folder, check=True)
    subprocess.run([sys.executable, script], check=True)

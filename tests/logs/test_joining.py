"""What belongs to one crash, and what does not."""

import itertools

import pytest

from segdbg.errors import SegdbgError
from tests.logs.pastes import LOGS, essence, explain

DUMP = """Fatal Python error: Segmentation fault

Current thread 0x00007f0000000740 (most recent call first):
  File "/app/{0}.py", line 4 in {0}
  File "/app/job.py", line 9 in <module>
"""
SHELL = "Segmentation fault (core dumped)\n"
SELF_CONTAINED = ["absl", "asan", "backward", "faulthandler", "glog_check", "lldb", "macos", "torchrun", "ucx"]


def more(report):
    return [gap.what for gap in report.gaps if "more crash" in gap.what]


def kinds(report):
    return [kind for kind, _ in itertools.groupby(frame.kind for frame in report.crashed_thread.frames)]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(SELF_CONTAINED, 2)))
def test_a_later_crash_is_counted_and_lends_nothing(first, second):
    report = explain(LOGS[first] + LOGS[second])
    assert essence(report)[:3] == essence(explain(LOGS[first]))[:3]
    assert len(more(report)) + bool(report.repeats) == 1


def test_the_same_format_three_times():
    report = explain(DUMP.format("load") + DUMP.format("save") + SHELL + DUMP.format("load"))
    assert (report.python_location.function, more(report)) == ("load", ["2 more crashes"])


def test_ranks_that_write_in_turn():
    dumps = [[f"[rank{rank}]: {line}\n" for line in DUMP.format(name).splitlines()] for rank, name in enumerate("aab")]
    report = explain("".join(itertools.chain(*zip(*dumps, strict=True))))
    assert [frame.function for frame in report.crashed_thread.frames] == ["a", "<module>"]
    assert (report.process.rank, report.repeats.ranks, more(report)) == (0, [1], ["1 more crash"])


def test_another_ranks_words_are_not_this_crashs():
    dump = "".join(f"[rank0]: {line}\n" for line in DUMP.format("load").splitlines())
    assert explain("[rank1]: free(): invalid pointer\n" + dump).message is None


def test_a_panic_that_was_caught_is_not_the_message_of_a_later_fault():
    caught = LOGS["rust"].partition("note: Some")[0]
    report = explain(caught + "pyo3_runtime.PanicException: index out of bounds\n" + DUMP.format("load"))
    assert (report.message, kinds(report), more(report)) == (None, ["python"], [])


def test_an_exception_that_was_caught_is_not_the_stack_of_a_later_fault():
    assert kinds(explain(LOGS["c10_captured"] + DUMP.format("load"))) == ["python"]


def test_a_stop_by_sigterm_is_no_crash():
    stopped = "*** SIGTERM received at time=1767348672 on cpu 0 ***\nPC: @ 0x7f0000001001 (unknown) epoll_wait\n"
    report = explain(stopped + DUMP.format("load"))
    assert (report.signal.name, kinds(report), more(report)) == ("SIGSEGV", ["python"], [])
    assert explain(stopped).crashed_thread is None


def test_a_handler_that_aborts_does_not_change_the_signal():
    report = explain(DUMP.format("load") + "Aborted (core dumped)\n")
    assert (report.signal.name, more(report)) == ("SIGSEGV", [])


def test_a_symptom_followed_by_its_backtrace():
    report = explain(f"$ python job.py\n{SHELL}\nUnder gdb:\n\n{LOGS['gdb']}")
    assert (kinds(report), more(report)) == (["native"], [])


def test_a_rerun_under_gdb_is_joined_and_said_to_be_one():
    report = explain(DUMP.format("load") + SHELL + "\nUnder gdb:\n\n" + LOGS["gdb"])
    assert kinds(report) == ["native", "gap", "python"]
    assert "later run" in report.gaps[-1].why


def test_a_dump_with_no_current_thread_blames_none():
    report = explain(DUMP.format("load").replace("Current thread", "Thread"))
    assert (report.crashed_thread, len(report.threads), report.gaps[0].what) == (None, 1, "the crashed thread")


def test_an_empty_trace_is_called_empty():
    report = explain(
        "Stack trace (most recent call last) in thread 7:\nSegmentation fault (Signal sent by the kernel [(nil)])"
    )
    assert (report.signal.code, report.signal.address, report.crashed_thread.frames) == ("SI_KERNEL", None, [])
    assert "empty" in report.gaps[0].why


def test_torchruns_root_cause_comes_first():
    entry = "  host : node1\n  rank : {0} (local_rank: {0})\n  exitcode : -{1} (pid: 4{0})\n"
    report = explain(f"Failures:\n{entry.format(1, 6)}Root Cause (first observed failure):\n{entry.format(2, 11)}")
    assert (report.signal.name, report.process.rank, report.process.pid) == ("SIGSEGV", 2, 42)


@pytest.mark.parametrize(
    "text",
    [
        "We fixed a segmentation fault and now handle SIGSEGV.\n",
        "Aborted!\n",
        "buffer[0x10000]\n",
        "#1 thing to do (maybe)\n#2 another\n",
        "1: first\n2: second\n",
        "Process finished with exit code -1073741510 (0xC000013A: interrupted by Ctrl+C)\n",
        "Abgebrochen (vom Benutzer)\n",
        "C++ Traceback (most recent call last):\n0   geo::query(int)\n1   geo::walk(int)\nValueError: no leaf\n",
        "\tlibm.so.6 => /lib/libm.so.6 (0x00007f0000001000)\n" * 4,
        "7f0000001000-7f0000002000 r-xp 00000000 08:01 41 /lib/libm.so.6\n" * 4,
        "/lib/liba.so\n/lib/libb.so\n/lib/libc.so\n",
        "geo.c:3:1: warning: unused\ngeo.c:4:1: warning: unused\ngeo.c:5:1: warning: unused\n",
        "INFO geo.cc:3 loaded\nINFO geo.cc:4 loaded\nINFO geo.cc:5 loaded\n",
        "worker stopped by signal 15\n",
        "==1==ERROR: LeakSanitizer: detected memory leaks\n    #0 0x7f0000001001 in malloc (/l/a.so+0x1001)\n",
    ],
)
def test_ordinary_text_is_no_crash(text):
    with pytest.raises(SegdbgError):
        explain(text)


@pytest.mark.parametrize(
    ("earlier", "name"),
    [
        ("Process 7 stopped\n* thread #1, stop reason = breakpoint 1.1\n  frame #0: 0x1000 libgeo.so`load\n", "lldb"),
        ("Breakpoint 1, load () at geo.c:3\n(gdb) bt\n#0  load () at geo.c:3\n#1  main () at geo.c:9\n", "gdb"),
    ],
)
def test_a_debuggers_earlier_stop_is_not_the_crash(earlier, name):
    assert essence(explain(earlier + LOGS[name])) == essence(explain(LOGS[name]))


def test_two_threads_that_fault_together_are_one_crash():
    header = next(line for line in LOGS["ray"].splitlines(True) if "received at" in line)
    doubled = LOGS["ray"].replace(header, header + header.replace("time=", "time=9"), 1)
    assert essence(explain(doubled)) == essence(explain(LOGS["ray"]))


@pytest.mark.parametrize(
    "mixed",
    [
        "{0}{0}geo::Lostgeo::Lost'\n'\n  what():    what():  no leaf",
        "{0}geo::Lost{0}'\ngeo::Lost'\n  what():  no leaf",
        "{0}{0}{0}\ngeo::Lost'\n" + "'\n" * 12 + "  what():  no leaf",
    ],
)
def test_terminations_that_were_written_into_each_other(mixed):
    start = "terminate called after throwing an instance of '"
    assert explain(mixed.format(start) + "\n").message == f"{start}geo::Lost'\nwhat(): no leaf"


def test_a_stack_without_its_top_blames_nothing():
    report = explain("#24 0x00007f0000001000 in walk () from /l/a.so\n#25 0x00007f0000002000 in run () from /l/a.so\n")
    assert (report.culprit, report.gaps[0].what) == (None, "the place of the crash")


@pytest.mark.parametrize(
    "notice", ["nanny: Worker process 41 was killed by unknown signal", "child (pid 41) died from a fatal signal"]
)
def test_a_signal_without_a_name_is_reported_and_not_guessed(notice):
    report = explain(f"{notice}\nTraceback (most recent call last):\nOSError: the worker is gone\n")
    assert (report.signal, report.message, report.process.pid) == (None, notice, 41)
    assert (report.findings, report.gaps[0].what) == ([], "the signal")
    assert explain(f"{notice}\nexit code 139\n").signal.name == "SIGSEGV"
    for text in (f"{notice}\n{LOGS['faulthandler_c']}", f"{LOGS['faulthandler_c']}{notice}\n"):
        assert essence(explain(text)) == essence(explain(LOGS["faulthandler_c"]))


def test_a_lost_worker_is_not_called_a_python_error():
    with pytest.raises(SegdbgError, match="a process died"):
        explain("Traceback (most recent call last):\nconcurrent.futures.process.BrokenProcessPool: A process ended\n")


def test_a_traceback_after_tvms_frames_is_not_more_of_them():
    traceback = 'Traceback (most recent call last):\n  File "/venv/bin/serve", line 8, in <module>\n'
    assert essence(explain(LOGS["tvm_ffi"] + traceback)) == essence(explain(LOGS["tvm_ffi"]))


def test_roots_repeated_frames_are_no_other_thread():
    frame = "#2  0x00007f0000001000 in walk () from /l/a.so\n"
    thread = "Thread 1 (Thread 0x7f0000000740 (LWP 41)):\n#0  waitpid () at w.c:3\n#1  <signal handler called>\n"
    report = explain(f" *** Break *** segmentation violation\n{thread}{frame}The lines below might hint\n{frame}")
    assert ([thread.tid for thread in report.threads], report.culprit.function) == ([41], "walk")


def test_a_bus_error_on_macos_is_not_put_down_to_dev_shm():
    assert explain("/Users/me/job.py\nBus error: 10\n").findings == []


def test_an_unnumbered_stack_that_starts_in_the_interpreter_lacks_its_top():
    frames = "/l/libpython3.9.so.1.0(PyObject_Call+0x53)[0x7f0000001d23]\npython(Py_Main+0xca4)[0x55e000001b74]\n"
    cut = explain(frames + "Unhandled SIGSEGV: A segmentation fault occurred.\n")
    assert (cut.signal.name, cut.culprit, cut.gaps[0].what) == ("SIGSEGV", None, "the place of the crash")
    assert explain("*** Segmentation fault\nBacktrace:\n" + frames).culprit.function == "PyObject_Call"


def test_named_frames_among_glibcs_own_are_kept():
    report = explain(
        "[E 06/01/20 22:32:27.711] Received signal 11 (Segmentation fault)\n"
        "/l/libc.so.6(+0x3ef20) [0x7f0000028f20]\n/l/libgeo.so: geo::walk(int)\n/l/libui.so(+0x5f) [0x7f0000105c5f]\n"
    )
    assert (report.signal.name, report.culprit.function) == ("SIGSEGV", "geo::walk(int)")


def test_a_handlers_signal_is_known_by_its_number_in_any_language():
    assert explain("signal (11): Erreur de segmentation\n").signal.name == "SIGSEGV"


@pytest.mark.parametrize(("said", "is_doubted"), [("code 0x8001010d", True), ("access violation", False)])
def test_a_windows_exception_that_may_have_been_handled(said, is_doubted):
    stack = 'Current thread 0x1a2c (most recent call first):\n  File "C:\\app\\_main.py", line 5 in run\n'
    report = explain(f"Windows fatal exception: {said}\n\n{stack}")
    assert (report.gaps[0].what == "proof that it died") == is_doubted
    assert report.python_location.file == "C:\\app\\_main.py"  # its `\_` is no Markdown escape

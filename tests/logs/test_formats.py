"""Each producer's output gives the facts that it holds."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.logs.pastes import LOGS, explain

WALK = "geo::Tree::walk"
LOOKUP = ("/app/job.py", 4, "lookup")
# signal, address, culprit, innermost Python frame, message
EXPECTED = {
    "absl": ("SIGSEGV", None, WALK, None, None),
    "absl_abort": ("SIGABRT", None, None, None, "Assertion `path.size() > 5' failed"),
    "asan": ("SIGSEGV", "0x8", WALK, None, "SEGV on unknown address"),
    "asan_stale": (None, None, WALK, None, "heap-use-after-free"),
    "backward": ("SIGSEGV", "0x8", WALK, None, None),
    "backward_source": ("SIGSEGV", "0x8", "walk", None, None),
    "c10_captured": (None, None, None, None, None),
    "dmesg": ("SIGSEGV", "0x8", None, None, None),
    "fatal_python_error": ("SIGABRT", None, None, ("<string>", 1, "<module>"), "Fatal Python error: lost state"),
    "faulthandler": ("SIGABRT", None, None, LOOKUP, "free(): double free detected in tcache 2"),
    "faulthandler_c": ("SIGSEGV", None, WALK, LOOKUP, None),
    "gdb": ("SIGSEGV", None, WALK, None, None),
    "gdb_core": ("SIGSEGV", "0x8", WALK, LOOKUP, None),
    "gdb_full": ("SIGSEGV", "0x8", WALK, None, None),
    "gdb_threads": ("SIGABRT", None, WALK, None, "what(): no route to the leaf"),
    "glibc": ("SIGSEGV", None, WALK, None, None),
    "glibc_old_heap": ("SIGABRT", None, WALK, None, "double free or corruption (!prev)"),
    "glog": ("SIGSEGV", "0x8", WALK, None, None),
    "glog_check": ("SIGABRT", None, "geo::reserve", None, "Check failed: n < 2 (3 vs. 2) too many"),
    "lldb": ("SIGSEGV", "0x8", WALK, None, None),
    "lldb_macos": ("SIGSEGV", "0x8", WALK, None, None),
    "llvm": (None, None, WALK, None, None),
    "macos": ("SIGABRT", None, WALK, None, "Assertion failed: (depth < 64)"),
    "macos_ips": ("SIGSEGV", "0x8", WALK, None, None),
    "omnitrace": ("SIGSEGV", "0x8", None, None, None),
    "open_mpi": ("SIGSEGV", "0x8", WALK, None, None),
    "py_bt": ("SIGSEGV", None, WALK, LOOKUP, None),
    "pystack": ("SIGSEGV", "0x8", WALK, LOOKUP, None),
    "ray": ("SIGSEGV", None, WALK, LOOKUP, None),
    "rust": ("SIGABRT", None, "geo::tree::walk", None, "index out of bounds"),
    "rust_full": ("SIGABRT", None, "geo::tree::walk", None, "index out of bounds"),
    "systemd": ("SIGSEGV", None, WALK, None, None),
    "torchrun": ("SIGABRT", None, "geo::checkDeadline", None, "what(): peer sent nothing for 300 ms"),
    "dmesg_arm64": ("SIGSEGV", None, None, None, None),
    "jvm": ("SIGSEGV", "0x8", WALK, None, None),
    "nsexception": ("SIGABRT", None, WALK, None, "reason: 'no leaf 7'"),
    "paddle": ("SIGSEGV", "0x8", WALK, None, None),
    "petsc": ("SIGSEGV", None, "GeoWalk", None, None),
    "root": ("SIGSEGV", None, WALK, None, None),
    "tvm_ffi": ("SIGSEGV", None, WALK, None, None),
    "windows_event": (None, None, None, None, "an access violation"),
    "valgrind": ("SIGSEGV", "0x8", "peek", None, None),
    "ucx": ("SIGSEGV", "0x8", WALK, None, None),
    "ucx_lines": ("SIGBUS", None, WALK, None, None),
}


def frames(report, kind):
    return [frame for frame in report.crashed_thread.frames if frame.kind == kind]


def functions(name):
    return [frame.function and frame.function.partition("(")[0] for frame in frames(explain(LOGS[name]), "native")]


def holds(text, part):
    return text is None if part is None else part in text


@pytest.mark.parametrize("name", LOGS)
def test_sample(name):
    signal, address, culprit, python, message = EXPECTED[name]
    report = explain(LOGS[name])
    assert (report.kind, report.time) == ("log", None)
    assert ((report.signal.name, report.signal.address) if report.signal else (None, None)) == (signal, address)
    assert holds(report.culprit and report.culprit.function, culprit)
    assert next(((frame.file, frame.line, frame.function) for frame in frames(report, "python")), None) == python
    assert holds(report.message, message)
    assert ("python -X faulthandler" if report.environment.os else "segdbg run -- ") in report.gaps[0].remedy
    assert not any("more crash" in gap.what for gap in report.gaps)


@pytest.mark.parametrize("name", ["glibc", "faulthandler_c", "open_mpi", "ucx", "backward", "asan", "llvm"])
def test_the_stack_starts_at_the_fault_and_not_in_the_handler(name):
    assert functions(name)[:3] == [WALK, "long geo::query<long>", "run"]


def test_llvm_keeps_its_nameless_frames():
    stripped = re.sub(r"(0x\w{16}) .* /app/geo.cpp.*", r"\1 (/app/libgeo.so+0x1130)", LOGS["llvm"])
    report = explain(re.sub(r" llvm::.*\) \(", " (", stripped))
    assert (report.culprit.function, report.culprit.module, report.culprit.offset) == (None, "/app/libgeo.so", "0x1130")
    assert len(frames(report, "native")) == len(functions("llvm")) == 22


@pytest.mark.parametrize("odd", range(4))
@pytest.mark.parametrize("layout", ["#{} 0x7f0000002000 (/l/odd.so+0x2000)", "#{} 0x7f0000002000 /l/odd.so + 0x2000"])
def test_a_frame_in_another_layout_stays_in_its_stack(odd, layout):
    lines = [f"#{number} 0x00007f0000001000 in walk () from /l/a.so" for number in range(4)]
    lines[odd] = layout.format(odd)
    report = explain("\n".join(["Program received signal SIGSEGV, Segmentation fault.", *lines]))
    assert [frame.module for frame in report.crashed_thread.frames] == [
        "/l/odd.so" if number == odd else "/l/a.so" for number in range(4)
    ]


def test_a_nearest_symbol_is_not_the_function():
    (frame, _) = frames(explain(LOGS["omnitrace"]), "native")
    assert (frame.function, frame.module, frame.offset) == (None, "/opt/geo/lib/libgeo.so", "0x6b3d6")
    text = "/l/a.so(init+0x3bd0f2)[0x7f00003be0f2]\n/l/a.so(+0x2001)[0x7f0000002001]\n"
    guess = frames(explain(text), "native")[0]
    assert (guess.function, guess.symbol, guess.offset) == (None, None, "0x3be0f2")


@pytest.mark.parametrize(
    ("name", "tids"),
    [("gdb_threads", [9013, 9012, 9009]), ("gdb_core", [815, 812]), ("systemd", [815, 812]), ("pystack", [9304, 9307])],
)
def test_which_thread_crashed(name, tids):
    threads = explain(LOGS[name]).threads
    assert [(thread.tid, thread.crashed) for thread in threads] == [(tid, tid == tids[0]) for tid in tids]


def test_where_memory_was_freed_is_not_the_stack():
    report = explain(LOGS["asan_stale"])
    assert [len(thread.frames) for thread in report.threads] == [7]


def test_stacks_printed_apart_are_kept_apart():
    kinds = [frame.kind for frame in explain(LOGS["py_bt"]).crashed_thread.frames]
    assert kinds == ["native"] * 12 + ["gap"] + ["python"] * 3
    assert frames(explain(LOGS["py_bt"]), "python")[1].source == "lookup(sys.argv[2])"


@pytest.mark.parametrize(("name", "package"), [("gdb_core", "geo"), ("macos", "geo"), ("c10_captured", "torch")])
def test_the_package_comes_from_the_path(name, package):
    culprit = explain(LOGS[name]).culprit
    assert (culprit.package, culprit.version) == (package, None)


def test_two_ranks_that_wrote_within_each_others_lines():
    report = explain(LOGS["open_mpi"])
    assert (report.process.pid, report.process.rank, report.repeats.count) == (9292, None, 1)
    assert len(frames(report, "native")) == 7


def test_the_kernel_tells_the_access_but_an_old_one_no_offset():
    report = explain(LOGS["dmesg"])
    assert (report.signal.access, report.culprit.module, report.culprit.offset) == ("write", "libgeo.so", None)
    assert explain(LOGS["dmesg"].replace("so[", "so[23d6,")).culprit.offset == "0x23d6"


def test_the_remedy_names_the_command_of_the_log():
    assert "segdbg run -- python3 job.py --fast`" in explain(LOGS["systemd"]).gaps[0].remedy


@pytest.mark.parametrize(
    ("line", "signal"),
    [
        ("Segmentation fault", "SIGSEGV"),
        ("Segmentation fault: 11", "SIGSEGV"),
        ("zsh: bus error  python job.py", "SIGBUS"),
        ("[1]    4121 IOT instruction (core dumped)  python job.py", "SIGABRT"),
        ("[1]+  Floating point exception(core dumped) python job.py", "SIGFPE"),
        ("fish: Job 1, 'python job.py' terminated by signal SIGILL (Illegal instruction)", "SIGILL"),
        ("srun: error: node1: task 3: Segmentation fault (core dumped)", "SIGSEGV"),
        ("RuntimeError: DataLoader worker (pid 41) is killed by signal: Bus error. It is possible that", "SIGBUS"),
        ("ProcessExitedException: process 1 terminated with signal SIGSEGV", "SIGSEGV"),
        ("Process finished with exit code 139 (interrupted by signal 11:SIGSEGV)", "SIGSEGV"),
        ("#  SIGSEGV (0xb) at pc=0x00007f0000ed2f94, pid=41, tid=42", "SIGSEGV"),
        ("[ERROR] Worker (pid:41) was sent SIGABRT!", "SIGABRT"),
        ("[1] [ERROR] Worker (pid:41) was sent code 139!", "SIGSEGV"),
        ("[WARNING] Worker with pid 41 was terminated due to signal 4", "SIGILL"),
        ("Process 'ForkPoolWorker-1' pid:41 exited with 'signal 6 (SIGABRT)'", "SIGABRT"),
        ("WorkerLostError: Worker exited prematurely: signal 11 (SIGSEGV) Job: 3.", "SIGSEGV"),
        ("INFO exited: web (terminated by SIGBUS (core dumped); not expected)", "SIGBUS"),
        ("AH00052: child pid 41 exit signal Segmentation fault (11)", "SIGSEGV"),
        ("Task exited with return code Negsignal.SIGSEGV", "SIGSEGV"),
        ("Abgebrochen (Speicherabzug geschrieben)", "SIGABRT"),
        ("Ошибка сегментирования", "SIGSEGV"),
        ("run.sh: 行 3:  4121 非法指令               （核心已转储） python job.py", "SIGILL"),
        ("./run.sh : ligne 3 : 4121 Erreur de segmentation  python job.py", "SIGSEGV"),
        ("[1]+  Violación de segmento  (`core' generado) python job.py", "SIGSEGV"),
        ("Segmentation fault (コアダンプ)", "SIGSEGV"),
        ("Neoprávněný přístup do paměti (SIGSEGV) (core dumped [obraz paměti uložen])", "SIGSEGV"),
        ("##[error]Process completed with exit code 134.", "SIGABRT"),
        (
            "Jan  2 10:11:12 node1 kernel: [ 12.000100] Out of memory: Killed process 41 (python) anon-rss:9kB",
            "SIGKILL",
        ),
        ("  exitcode  : -11 (pid: 41)", "SIGSEGV"),
    ],
)
def test_a_signal_line_is_enough(line, signal):
    report = explain(f"starting\n{line}\n")
    assert (report.signal.name, report.threads, report.culprit) == (signal, [], None)


def test_this_pythons_faulthandler():
    code = "import ctypes\ndef read(): ctypes.string_at(8)\nread()"
    done = subprocess.run([sys.executable, "-X", "faulthandler", "-c", code], capture_output=True, text=True)
    assert [frame.function for frame in frames(explain(done.stderr), "python")] == ["string_at", "read", "<module>"]


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_this_gdb():
    job = [sys.executable, "-c", "import ctypes; ctypes.CDLL(None).abort()"]
    steps = ["-ex", "run", "-ex", "thread apply all bt"]
    done = subprocess.run(["gdb", "-nx", "-batch", *steps, "--args", *job], capture_output=True, text=True)
    report = explain(done.stdout)
    assert report.signal.name == "SIGABRT"
    assert any("abort" in (frame.function or "") for frame in frames(report, "native"))


@pytest.mark.parametrize(
    ("text", "innermost"),
    [
        ("./a(on_crash+0x1c)[0x400a2c]\n/lib/libc.so.6(+0x35271)[0x7f0000035271]\n./a(walk+0x14)[0x400a72]", "walk"),
        (
            "./a(walk+0x14)[0x400a72]\n/lib/libc.so.6(+0x29d90)[0x7f0000029d90]\n"
            "/lib/libc.so.6(__libc_start_main+0x80)[0x7f0000029e40]\n./a(_start+0x25)[0x400125]",
            "walk",
        ),
    ],
)
def test_a_nameless_frame_in_libc_may_be_the_trampoline_or_the_start_up(text, innermost):
    assert frames(explain(text), "native")[0].function == innermost


@pytest.mark.parametrize(
    ("line", "status", "findings"),
    [
        ("Process finished with exit code -1073741571 (0xC00000FD)", "0xC00000FD", ["stack-overflow"]),
        ("Disposing session as kernel process died ExitCode: 3221226356, Reason:", "0xC0000374", ["heap-corruption"]),
        ("-1073741819", "0xC0000005", []),
        ("Command '['python']' returned non-zero exit status 3221225477.", "0xC0000005", []),
        ("#  EXCEPTION_ACCESS_VIOLATION (0xc0000005) at pc=0x00007ffb00001000, pid=41", "0xC0000005", []),
    ],
)
def test_a_windows_status_is_a_crash_without_a_signal(line, status, findings):
    report = explain(f"{line}\n" * 2)
    assert (report.signal, report.environment.os, [each.id for each in report.findings]) == (None, "Windows", findings)
    assert status in report.message
    assert [gap.what for gap in report.gaps] == ["the stack"]


def test_an_event_names_the_library_and_its_package():
    culprit = explain(LOGS["windows_event"]).culprit
    assert (culprit.package, culprit.offset) == ("geo", "0x23d6")
    assert explain(LOGS["windows_event"].replace("\n", " ")).culprit == culprit


def test_arm64_is_not_judged_by_the_addresses_of_x86():
    text = LOGS["open_mpi"].replace("address: 0x8", "address: 0x7fd0000000")
    arm = explain(text.replace("x86_64", "aarch64"))
    assert (arm.environment.machine, arm.findings[0].confidence) == ("aarch64", "possible")
    assert explain(text).findings[0].confidence == "likely"


def test_the_arm64_kernel_tells_the_access_and_perhaps_not_the_signal():
    report = explain(LOGS["dmesg_arm64"])
    assert (report.signal.access, report.culprit.module) == ("write", "libgeo.so")
    assert "proof of the signal" in [gap.what for gap in report.gaps]
    old = explain("python3[812]: unhandled level 3 translation fault (7) at 0x7f80001000, esr 0x92000007\n").signal
    assert (old.name, old.address, old.access) == ("SIGBUS", "0x7f80001000", "read")


@pytest.mark.parametrize(
    "words",
    [
        "/src/ggml/ggml.c:41: GGML_ASSERT(n > 0) failed",
        "ggml/src/ggml-backend.cpp:41: no buffer can hold it",
        "GGML_ASSERT: ggml.c:41: n > 0",
        "/src/llama-graph.cpp:41: fatal error",
        "geo/plan.cc:41] Non-OK-status: plan.status()\nStatus: INTERNAL: no leaf",
    ],
)
def test_failed_checks_of_ggml_and_xla(words):
    report = explain(f"{'2026-01-02 10:11:12.000100: F ' * ('] ' in words)}{words}\nAborted (core dumped)\n")
    assert (report.message, report.findings[0].id) == (words, "failed-check")

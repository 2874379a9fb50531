"""What a report holds, through both launchers."""

import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.harness import crashed_thread, frames, functions, gdb_major
from tests.platform_skips import ON_AARCH64


@pytest.fixture
def crash(segdbg, job, launcher):
    return lambda source, *options: segdbg.crash(*job(source), options=["--launcher", launcher, *options])


@pytest.mark.each_launcher
def test_a_crash_is_printed_saved_and_shown(segdbg, job, launcher):
    command = job("def store():\n    lib.write_at(12)\nstore()")
    done = segdbg("run", "--launcher", launcher, "--", *command)
    report = segdbg.report()
    assert (done.returncode, done.stdout) == (139, "")
    assert done.stderr.lstrip().startswith("SIGSEGV") and "lib.write_at(12)" in done.stderr
    assert [report["signal"][key] for key in ("name", "code", "address", "access")] == [
        *("SIGSEGV", "SEGV_MAPERR", "0xc", "write")
    ]
    assert (report["python_location"]["function"], report["python_location"]["line"]) == ("store", 4)
    assert report["process"]["argv"] == list(map(str, command))
    assert report["process"]["python_version"] == sys.version.split()[0]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00", report["time"])
    assert report["gaps"] == []

    thread = crashed_thread(report)
    inlined, outer, entry = thread["frames"][:3]
    assert "inlined_store" in inlined["function"] and inlined["inlined"]
    assert inlined["file"] is None if gdb_major() == 8 else inlined["file"].endswith("faults.cpp")
    assert outer["function"] == "faults::Cell<int>::store(int volatile*)" and outer["symbol"].startswith("_ZN6faults")
    assert entry["function"] == "write_at" and entry["module"].endswith("libfaults.so")
    assert functions(thread, "python") == ["store", "<module>"] and not frames(thread, "gap")
    assert thread["gil"] == "released"

    (folder,) = segdbg.out.iterdir()
    assert segdbg("show").stdout == (folder / "report.txt").read_text()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("lib.read_at(8)", ("SIGSEGV", "SEGV_MAPERR", "0x8", "read")),
        ("lib.read_at(ctypes.c_long(0x4141414141414140))", ("SIGSEGV", "SI_KERNEL", "0x4141414141414140", "read")),
        ("lib.call_at(0)", ("SIGSEGV", "SEGV_MAPERR", "0x0", "execute")),
        ("lib.divide(1, 0)", ("SIGFPE", "FPE_INTDIV")),
        ("lib.trap()", ("SIGILL", "ILL_ILLOPN")),
        ("lib.breakpoint()", ("SIGTRAP", "SI_KERNEL")),
        ("os.abort()", ("SIGABRT", "SI_TKILL", None, None)),
        ("os.kill(os.getpid(), signal.SIGBUS)", ("SIGBUS", "SI_USER", None, None)),
    ],
)
def test_each_fatal_signal(segdbg, job, launcher, source, expected):
    command = job(source)
    done = segdbg("run", "--launcher", launcher, "--", *command)
    signal = segdbg.report()["signal"]
    assert tuple(signal[key] for key in ("name", "code", "address", "access"))[: len(expected)] == expected
    assert done.returncode == 128 - subprocess.run(command).returncode


def test_a_call_to_null_keeps_its_caller(crash):
    first, second = crashed_thread(crash("lib.call_at(0)"))["frames"][:2]
    assert (first["pc"], first["function"], first["module"], second["function"]) == ("0x0", None, None, "call_at")


def test_a_smashed_stack_invents_no_frames(crash):
    thread = crashed_thread(crash("lib.smash_stack()"))
    assert [frame["kind"] for frame in thread["frames"]] == ["native", "gap", "python"]
    # aarch64 faults only once it has returned to the bad address.
    assert functions(thread, "native") == ["" if ON_AARCH64 else "smash_stack"]


def test_a_very_deep_stack_is_cut_and_keeps_its_python_frames(segdbg, crash):
    thread = crashed_thread(crash("lib.recurse(100_000)"))
    assert len(thread["frames"]) < 1100
    assert [frame["kind"] for frame in thread["frames"][-3:]] == ["native", "gap", "python"]
    assert len(segdbg("show").stdout.splitlines()) < 40


def test_a_nameless_function_does_not_take_its_neighbours_name(segdbg, job, launcher, faults_library):
    stripped = segdbg.folder / "stripped.so"
    subprocess.run(["strip", "-o", stripped, faults_library], check=True)
    report = segdbg.crash(*job("lib.call_nameless()", stripped), options=["--launcher", launcher])
    first, second = crashed_thread(report)["frames"][:2]
    assert (first["function"], second["function"]) == (None, "call_nameless")
    assert f"stripped.so+{first['offset']}" in segdbg("show").stdout


def test_a_native_worker_points_at_the_python_thread_that_waits(crash):
    report = crash("def waits():\n    lib.crash_on_thread()\nwaits()")
    assert not frames(crashed_thread(report), "python")
    assert report["python_location"]["function"] == "waits"


@pytest.mark.parametrize(
    ("call", "words"),
    [("fail_assert", ["the widget is bent"]), ("throw_error", ["std::out_of_range", "no such widget: 7"])],
)
def test_dying_words_come_from_memory_when_stderr_is_lost(crash, call, words):
    report = crash(f"os.dup2(os.open(os.devnull, os.O_WRONLY), 2)\nlib.{call}()")
    assert all(word in report["message"] for word in words)


def test_a_job_that_is_not_python(segdbg, launcher):
    report = segdbg.crash("sh", "-c", "kill -SEGV $$", options=["--launcher", launcher])
    assert any("kill" in name for name in functions(crashed_thread(report), "native"))
    assert report["python_location"] is None and report["gaps"] == []


@pytest.mark.skipif(not Path(os.path.realpath(sys.executable) + "-gdb.py").exists(), reason="no py-bt helper")
@pytest.mark.each_launcher
def test_py_bt_agrees_with_memory(segdbg, job, launcher):
    command = job("def größe():\n    yield lib.write_at(0)\ndef outer():\n    return list(größe())\nouter()")
    for source in ("memory", "py-bt"):
        segdbg("run", "--launcher", launcher, "--python-frames", source, "--", *command)
    from_memory, from_py_bt = segdbg.reports()
    assert (from_memory["python_frames_from"], from_py_bt["python_frames_from"]) == ("memory", "py-bt")
    stacks = [
        [(frame["function"], frame["line"]) for frame in crashed_thread(report)["frames"]]
        for report in (from_memory, from_py_bt)
    ]
    assert stacks[0] == stacks[1] and ("größe", 4) in stacks[0]


@pytest.mark.skipif(
    sys.version_info < (3, 11) or bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="Py_Version"
)
def test_an_unknown_python_keeps_its_native_stack(crash):
    report = crash(
        """
        version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(ctypes.addressof(version) & ~4095), 4096, 7)
        version.value = 0x036300F0
        if sys.version_info >= (3, 13):
            (ctypes.c_ulong * 2).in_dll(ctypes.pythonapi, "_PyRuntime")[1] = version.value
        lib.write_at(0)
        """,
        "--python-frames=memory",
    )
    assert "write_at" in functions(crashed_thread(report), "native") and report["python_frames_from"] is None
    assert any("3.99" in gap["why"] for gap in report["gaps"])


def test_locals_are_recorded_only_when_asked_for(segdbg, job):
    command = job("def work(name, count):\n    lib.write_at(0)\nwork('pear' * 2, 3)")
    segdbg("run", "--", *command)
    segdbg("run", "--locals", "--", *command)
    plain, with_locals = (frames(crashed_thread(report), "python")[0]["locals"] for report in segdbg.reports())
    assert (plain, with_locals) == (None, {"name": "'pearpear'", "count": "3"})


def test_odd_paths_stay_text(segdbg, job, launcher, faults_library):
    folder = segdbg.folder / os.fsdecode(b"a b'\"; shell touch pwned\n\xff")
    folder.mkdir()
    shutil.copy(faults_library, folder)
    report = segdbg.crash(*job("lib.write_at(0)", folder / "libfaults.so"), options=["--launcher", launcher])
    assert "write_at" in functions(crashed_thread(report), "native")
    assert not (segdbg.folder / "pwned").exists()


@pytest.mark.parametrize("how", ["os.replace('new.so', 'used.so')", "open('used.so', 'wb').write(new)"])
def test_a_replaced_library_lends_no_names(segdbg, job, launcher, faults_library, how):
    library = faults_library.read_bytes()
    (segdbg.folder / "used.so").write_bytes(library)
    build_id = re.search(rb"\x03\0\0\0GNU\0(.{20})", library, re.DOTALL)[1]
    impostor = library.replace(build_id, bytes(20)).replace(b"read_at", b"WRONG_1")
    (segdbg.folder / "new.so").write_bytes(impostor)
    source = f"read, new = lib.read_at, open('new.so', 'rb').read()\n{how}\nread(0)"
    report = segdbg.crash(*job(source, "./used.so"), options=["--launcher", launcher])
    first = crashed_thread(report)["frames"][0]
    assert first["module"].endswith("used.so")
    assert first["function"] == "read_at" or (first["function"] is None and "used.so" in str(report["gaps"]))
    assert functions(crashed_thread(report), "python") == ["<module>"]


def test_a_script_that_was_edited_since_lends_no_source(crash):
    report = crash("os.utime(__file__, (2**31, 2**31))\nlib.write_at(0)")
    assert frames(crashed_thread(report), "python")[0]["source"] is None
    assert "changed" in report["gaps"][0]["why"]


def test_a_library_that_is_also_mapped_as_data(crash):
    report = crash(
        """
        import mmap
        paths = {line.split()[-1] for line in open("/proc/self/maps") if "python" in line.rpartition("/")[2]}
        copies = [mmap.mmap(os.open(path, os.O_RDONLY), 0, prot=mmap.PROT_READ) for path in paths]
        lib.write_at(0)
        """
    )
    paths = [module["path"] for module in report["modules"]]
    assert report["python_frames_from"] == "memory" and len(paths) == len(set(paths))


def test_a_crash_in_the_vdso(crash):
    thread = crashed_thread(crash("ctypes.CDLL(None).clock_gettime(5, 8)"))
    assert thread["frames"][0]["module"] == "[vdso]" and "clock_gettime" in functions(thread, "native")[1]
    assert len(frames(thread, "gap")) <= ON_AARCH64  # its vDSO may have no unwind information


def test_the_jobs_python_settings_do_not_reach_gdb(segdbg, job, launcher):
    (segdbg.folder / "bad").mkdir()
    (segdbg.folder / "bad" / "sitecustomize.py").write_text(
        "import os\nif 'gdb' in os.path.basename(os.readlink('/proc/self/exe')):\n    os._exit(9)"
    )
    report = segdbg.crash(*job("lib.write_at(0)"), options=["--launcher", launcher], env={"PYTHONPATH": "bad"})
    assert report["gaps"] == []

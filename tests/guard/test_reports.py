"""`run --guard` on Python jobs."""

import os
import platform
import shutil
import subprocess
import sys
import textwrap
import zipfile

import pytest

from segdbg import preload
from segdbg.errors import SegdbgError
from segdbg.launch import guarding
from segdbg.launch.job.preloading import own_library
from segdbg.model.options import Guard
from tests.harness import PROGRAMS, SAMPLES, crashed_thread, findings, frames, functions
from tests.interpreters import build_of, found_interpreters

HEADER = """\
import ctypes, mmap, os, threading
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
def make(size):
    return libc.malloc(size)
def drop(block):
    libc.free(block)
"""
USE_AFTER_FREE = "block = make(100)\ndrop(block)\nctypes.string_at(block + 8, 4)"
DROPPED_BUFFER = """
buffer = ctypes.create_string_buffer({})
address = ctypes.addressof(buffer)
del buffer
ctypes.string_at(address, 2)
"""


@pytest.fixture
def crash(segdbg):
    def run(source, *options, python=sys.executable, before=(), env=None):
        script = segdbg.script(HEADER + textwrap.dedent(source).lstrip("\n"))
        return segdbg.crash(*before, python, script, options=options or ["--guard"], env=env)

    return run


def lines(stack):
    return [frame["source"].strip() for frame in frames(stack, "python") if frame["file"].endswith("job.py")]


def gaps(report):
    return {gap["what"]: gap for gap in report["gaps"]}


@pytest.mark.parametrize("python", {build_of(each): each for each in found_interpreters()}.values(), ids=build_of)
@pytest.mark.heavy
def test_three_merged_stacks_on_every_interpreter(crash, python):
    source = """
    def größe():
        yield make(100)
    (block,) = größe()
    list(map(drop, [block]))
    ctypes.string_at(block + 8, 4)
    """
    report = crash(source, "--guard-all", python=python)
    error = report["memory_error"]
    assert (error["kind"], error["size"], error["offset"], report["guard"]) == ("use-after-free", 100, 8, "all")
    assert findings(report) == {"use-after-free": "certain"}
    assert functions(error["allocated"], "python") == ["make", "größe", "<module>"]
    assert lines(error["freed"]) == ["libc.free(block)", "list(map(drop, [block]))"]
    assert lines(crashed_thread(report)) == ["ctypes.string_at(block + 8, 4)"]
    kinds = [frame["kind"] for frame in error["freed"]["frames"]]
    assert kinds[: kinds.index("python") + 2][-3:] == ["native", "python", "native"]


@pytest.mark.parametrize(
    ("source", "kind", "offset", "found_later"),
    [
        ("block = make(64)\ndrop(block)\ndrop(block)", "double-free", 0, False),
        ("drop(make(64) + 16)", "invalid-free", 16, False),
        ("ctypes.memset(make(64) + 64, 1, 1)", "overflow", 64, False),
        ("ctypes.memset(make(mmap.PAGESIZE) - 1, 1, 1)", "underflow", -1, False),
        ("block = make(5)\nctypes.memset(block, 1, 6)\ndrop(block)", "overflow", 5, True),
        ("ctypes.memset(make(64) - 2, 1, 1)", "underflow", -2, True),
    ],
)
def test_each_kind(crash, source, kind, offset, found_later):
    report = crash(source)
    error = report["memory_error"]
    assert (error["kind"], error["offset"], error["found_later"]) == (kind, offset, found_later)
    assert findings(report)["buffer-overflow" if kind.endswith("flow") else kind] == "certain"
    assert functions(error["allocated"], "python")[0] == "make"
    assert ("not of the bad write" in " ".join(report["findings"][0]["evidence"])) == found_later


def test_an_overflow_into_a_pooled_neighbour_is_put_down_to_the_block_that_it_came_from(crash):
    source = """
    blocks = sorted(make(3000) for _ in range(50))
    first, second = next(pair for pair in zip(blocks, blocks[1:]) if pair[1] - pair[0] < 4000)
    ctypes.memset(first, 1, second - first)
    drop(second)
    """
    error = crash(source, env={"SEGDBG_GUARD_PAGES": "0"})["memory_error"]
    assert (error["kind"], error["offset"]) == ("overflow", 3000)


@pytest.mark.parametrize(
    "frame_pointers", ["-fomit-frame-pointer", pytest.param("-fno-omit-frame-pointer", marks=pytest.mark.heavy)]
)
def test_a_native_stack_is_recorded_through_frames_of_every_shape(segdbg, crash, frame_pointers):
    source = """
        #define _ __attribute__((noipa))
        _ double small(void* block) { __builtin_free(block); return 1; }
        _ double with_floats(void* block, double kept) { return small(block) * kept; }
        _ double large(void* block) { volatile char room[300000]; room[0] = 2; return with_floats(block, 2) + room[0]; }
        _ double middling(void* block) { volatile char room[700]; room[0] = 2; return large(block) + room[0]; }
        _ double growing(void* block, int size) { volatile char room[size]; return middling(block) + room[0]; }
    """
    signing = ["-mbranch-protection=standard"] if platform.machine() == "aarch64" else []
    flags = ["-O2", "-shared", "-fPIC", frame_pointers, *signing]
    subprocess.run(["gcc", *flags, segdbg.script(source, "shapes.c"), "-o", segdbg.folder / "shapes.so"], check=True)
    job = "block = make(9)\nctypes.CDLL('./shapes.so').growing(ctypes.c_void_p(block), 99)\ndrop(block)"
    freed = crash(job)["memory_error"]["freed"]
    assert functions(freed, "native")[:5] == ["small", "with_floats", "large", "middling", "growing"]
    assert "Py_RunMain" in functions(freed, "native")


def test_a_read_that_goes_on_past_the_page_that_was_opened_for_it(crash):
    source = "block = make(64)\nlibc.memchr(ctypes.c_void_p(block), 1, ctypes.c_size_t(1 << 20))"
    error = crash(source)["memory_error"]
    assert (error["kind"], error["size"], error["offset"]) == ("overflow", 64, 64 + os.sysconf("SC_PAGE_SIZE"))


def test_use_after_munmap(crash):
    source = """
    pages = mmap.mmap(-1, 8192)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    pages.close()
    others = [mmap.mmap(-1, 8192) for _ in range(9)]
    ctypes.string_at(address, 2)
    """
    error = crash(source)["memory_error"]
    assert (error["kind"], lines(error["freed"])) == ("use-after-free", ["pages.close()"])


def test_a_free_on_another_thread_in_a_child_with_faulthandler(crash):
    source = """
    block = make(6 << 20)
    if os.fork() == 0:
        dropper = threading.Thread(target=drop, args=[block])
        dropper.start()
        dropper.join()
        ctypes.string_at(block, 2)
    os.wait()
    """
    report = crash(source, before=["sh", "-c", '"$@"', "sh"], env={"PYTHONFAULTHANDLER": "1"})
    error, process = report["memory_error"], report["process"]
    assert error["allocated"]["tid"] == process["parent_pid"] != error["freed"]["tid"] != process["pid"]
    assert functions(error["freed"], "python")[:2] == ["drop", "run"]


def test_the_tutorial(segdbg):
    report = segdbg.crash(sys.executable, SAMPLES / "heap_corruption.py", options=["--guard"])
    assert report["python_location"]["source"].startswith("records.set_title(")
    assert (report["culprit"]["function"], report["memory_error"]["kind"]) == ("set_title", "overflow")


def test_under_gdb(crash):
    report = crash(USE_AFTER_FREE, "--guard", "--launcher", "gdb")
    assert lines(report["memory_error"]["freed"])[-1] == "drop(block)"


def test_code_that_has_itself_been_freed_is_still_named(crash):
    source = "block = make(9)\nexec(compile('\\n\\ndrop(block)', 'gone.py', 'exec'))\nctypes.string_at(block, 2)"
    frame = frames(crash(source, "--guard-all")["memory_error"]["freed"], "python")[1]
    assert (frame["file"], frame["line"]) == ("gone.py", 3)


@pytest.mark.parametrize("size", [17, 100_000])
def test_guard_all_sees_a_dropped_buffer_of_any_size(crash, size):
    error = crash(DROPPED_BUFFER.format(size), "--guard-all")["memory_error"]
    assert (error["size"], lines(error["freed"])) == (size, ["del buffer"])


def test_guard_all_sees_a_freed_object(crash):
    source = """
    thing = complex(os.getpid())
    address = id(thing)
    del thing
    repr(ctypes.cast(address, ctypes.py_object).value)
    """
    error = crash(source, "--guard-all")["memory_error"]
    assert (error["kind"], error["object_type"], lines(error["freed"])) == ("reference-count", "complex", ["del thing"])


def test_a_crash_that_the_guard_cannot_explain_says_what_to_run_next(segdbg, crash):
    report = crash("ctypes.string_at(1 << 40, 2)")
    assert report["memory_error"] is None
    command = f"segdbg run --guard-all -- {sys.executable} {segdbg.folder}/job.py"
    assert command in gaps(report)["the guard saw no misuse"]["remedy"]


def test_a_process_without_the_guard_is_told_so(crash):
    assert "all checks by the guard" in gaps(crash("os.abort()", before=["env", "-u", "LD_PRELOAD"]))


def test_past_its_pages_it_checks_less_and_says_so(crash, heap_user):
    source = "kept = [make(8) for _ in range(17_000)]\nblock = make(64)\ndrop(block)\ndrop(block)"
    report = crash(source, before=[heap_user, "old-kernel"])
    assert report["memory_error"]["kind"] == "double-free" and "checks on some blocks" in gaps(report)


def test_list_bundle_and_symbols_cover_the_past_stacks(segdbg, crash):
    symbols = segdbg.folder / "symbols"
    symbols.mkdir()
    subprocess.run(["g++", "-g", "-shared", "-fPIC", PROGRAMS / "owner.cpp", "-o", symbols / "full.so"], check=True)
    subprocess.run(["strip", symbols / "full.so", "-o", segdbg.folder / "libowner.so"], check=True)
    source = """
    lib = ctypes.CDLL("./libowner.so")
    password = "hunter2hunter2"; lib.close_table()
    lib.read_table()
    """
    assert "Table::~Table()" not in functions(crash(source)["memory_error"]["freed"], "native")
    assert "use after free" in segdbg("list").stdout
    assert "Table::~Table" in segdbg("show", "--all", "--symbols", symbols).stdout
    assert segdbg("bundle", "-o", "out.zip").returncode == 0
    with zipfile.ZipFile(segdbg.folder / "out.zip") as bundle:
        shared = b"".join(map(bundle.read, bundle.namelist()))
    assert b"lib.close_table()" in shared and b"hunter2" not in shared


def test_a_secret_in_the_jobs_command_stays_out_of_a_childs_bundle(segdbg, job):
    script = " ".join(map(str, job("lib.read_at(ctypes.c_long(1 << 40))"))) + "; true"
    report = segdbg.crash("sh", "-c", script, "sh", "--token", "correct-horse")
    assert "--guard" in report["findings"][0]["advice"] and "correct-horse" in report["process"]["job_argv"]
    segdbg("bundle", "-o", "out.zip")
    with zipfile.ZipFile(segdbg.folder / "out.zip") as bundle:
        assert b"correct-horse" not in b"".join(map(bundle.read, bundle.namelist()))


def test_it_is_refused_beside_a_sanitizer():
    with pytest.raises(SegdbgError, match=r"libasan\.so\.8"):
        guarding.guarded([b"LD_PRELOAD=/lib/libasan.so.8"], Guard.NATIVE)


def test_it_loads_from_a_path_that_ld_preload_cannot_spell(tmp_path, monkeypatch, heap_user):
    folder = tmp_path / "my env:1"
    folder.mkdir()
    shutil.copy(own_library("guard"), folder)
    monkeypatch.setattr(preload, "__file__", str(folder / "__init__.py"))
    environment = dict(os.fsdecode(entry).split("=", 1) for entry in guarding.guarded([], Guard.NATIVE))
    assert subprocess.run([heap_user, "free", "read", "0", "8"], env=environment).returncode == -11

"""Reports from real cores."""

import gzip
import lzma
import os
import resource
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from xopen import xopen

from segdbg.capture.cores.core_target import core_target
from segdbg.capture.threads.python_frames import find_interpreter
from segdbg.native.arch import cpus
from segdbg.native.elf.core_file import CoreFile
from tests.harness import crashed_thread, functions, gdb_major

KERNEL_WRITES_HERE = Path("/proc/sys/kernel/core_pattern").read_text().strip() == "core"
CRASH = "def stores(count):\n    lib.write_at(0x30)\nstores(7)"


def allow_cores():
    resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.fixture
def dump(segdbg):
    def write(command, by="gcore", signals=0):
        """`signals`: how many to pass on before the one that kills."""
        if by == "kernel":
            if not KERNEL_WRITES_HERE or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
                pytest.skip("the kernel's cores go elsewhere")
            subprocess.run(command, cwd=segdbg.folder, preexec_fn=allow_cores, capture_output=True)
        else:
            steps = ["run", *["continue"] * signals, "gcore core"]
            gdb = [os.environ.get("SEGDBG_GDB", "gdb"), "-nx", "-batch", "-iex", "set auto-solib-add off"]
            gdb += [word for step in steps for word in ("-ex", step)]
            subprocess.run([*gdb, "--args", *command], cwd=segdbg.folder, capture_output=True)
        (core,) = segdbg.folder.glob("core*")
        return core

    return write


@pytest.mark.parametrize("by", ["kernel", "gcore"])
def test_a_core_gives_the_same_report_as_run(segdbg, job, dump, by):
    command = job(CRASH)
    done = segdbg("core", "--locals", dump(command, by))
    segdbg("run", "--locals", *command)
    from_core, live = segdbg.reports()
    assert done.returncode == 0 and "lib.write_at(0x30)" in done.stdout
    assert from_core["gaps"] == [] or (by, gdb_major()) == ("gcore", 8)  # whose cores have no build ids
    for part in ("culprit", "signature"):
        assert from_core[part] == live[part]
    stacks = [
        [(frame["function"], frame["line"], frame["locals"]) for frame in crashed_thread(report)["frames"]]
        for report in (from_core, live)
    ]
    assert stacks[0] == stacks[1] and from_core["process"]["argv"] == live["process"]["argv"]
    assert [from_core["process"]["host"], from_core["environment"]["cpu"], from_core["environment"]["os"]] == [None] * 3


@pytest.mark.parametrize("by", ["kernel", "gcore"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("lib.write_at(0x30)", ["SIGSEGV", "SEGV_MAPERR", "0x30", "write"]),
        ("lib.fail_assert()", ["SIGABRT", "SI_TKILL", None, None]),
    ],
)
@pytest.mark.heavy
def test_the_fault_beneath_faulthandler(segdbg, job, dump, by, source, expected):
    python, script = job(source)
    segdbg("core", dump([python, "-X", "faulthandler", script], by, signals=1))
    report = segdbg.report()
    assert [report["signal"][key] for key in ("name", "code", "address", "access")] == expected
    assert "libfaults" in report["culprit"]["module"]
    assert "<signal handler called>" not in functions(crashed_thread(report), "native")


def test_a_timers_handler_is_not_taken_for_the_fault(segdbg, job, dump):
    source = """
        libc = ctypes.CDLL(None)
        lib.install_handler(b"")
        lib.probe(0x111)
        libc.signal(signal.SIGALRM, libc.abort)
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        signal.pause()
    """
    segdbg("core", dump(job(source), signals=1))
    assert segdbg.report()["signal"]["name"] == "SIGABRT"


@pytest.mark.parametrize("compression", ["gz", "xz", "zst"])
@pytest.mark.heavy
def test_a_compressed_core_is_told_by_its_content(segdbg, dump, compression):
    core = dump(["sh", "-c", "kill -SEGV $$"])
    with xopen(segdbg.folder / "packed", "wb", format=compression, compresslevel=1, threads=0) as packed:
        packed.write(core.read_bytes())
    segdbg("core", "packed")
    assert any("kill" in name for name in functions(crashed_thread(segdbg.report()), "native"))


@pytest.mark.skipif(gdb_major() == 8, reason="its cores have no build ids")
def test_a_file_of_another_build_lends_no_names_and_sysroot_finds_the_right_one(segdbg, job, dump, faults_library):
    library = Path(shutil.copy(faults_library, segdbg.folder))
    core = dump(job(CRASH, library))
    sysroot = segdbg.folder / "sysroot"
    library.rename(segdbg.folder / "kept")
    shutil.copy("/bin/true", library)
    segdbg("core", core)
    first = segdbg.report()
    assert crashed_thread(first)["frames"][0]["function"] is None and "libfaults.so" in first["gaps"][0]["what"]
    assert first["gaps"][0]["why"] == "the file that is there now is not the build that was running"
    assert first["python_location"]["function"] == "stores"

    for path in (module["path"] for module in first["modules"] if module["path"].startswith("/")):
        copy = sysroot / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(segdbg.folder / "kept" if path == str(library) else path, copy)
    segdbg("core", core, "--sysroot", sysroot)
    assert "write_at" in functions(crashed_thread(segdbg.reports()[1]), "native")


@pytest.mark.skipif(gdb_major() == 8, reason="its cores have no build ids")
def test_a_python_core_on_another_cpu_says_whose_files_it_needs(segdbg, job, dump, monkeypatch):
    path, here = dump(job(CRASH)), cpus.of_kernel()
    monkeypatch.setattr(cpus, "of_kernel", lambda: cpus.UNKNOWN)
    with path.open("rb") as file:
        target = core_target(CoreFile(file, path), 0, Path("/bin/true"), None)
        find_interpreter(target)
        gaps = target.gaps + target.libraries.gaps({target.process.executable})
    named = [gap for gap in gaps if gap.what.startswith("names in")]
    assert named and all(f"from an {here.name} machine" in gap.why for gap in named)


def test_a_library_whose_program_headers_were_moved(segdbg, job, dump, faults_library):
    """As patchelf leaves them: in a new last segment, whose address is not its offset."""
    data = bytearray(faults_library.read_bytes())
    offset, count = struct.unpack_from("<Q16xH", data, 32)
    data += bytes(-len(data) % 4096)
    new_segment = struct.pack("<IIQQQQQQ", 1, 6, len(data), 1 << 24, 1 << 24, 4096, 4096, 4096)
    table = data[offset : offset + 56 * count] + new_segment
    struct.pack_into("<Q", data, 32, len(data))
    struct.pack_into("<H", data, 56, count + 1)
    library = segdbg.folder / "patched.so"
    library.write_bytes(data + table.ljust(4096, b"\0"))
    segdbg("core", dump(job(CRASH, library)))
    segdbg("run", *job(CRASH, library))
    assert ["write_at" in functions(crashed_thread(report), "native") for report in segdbg.reports()] == [True, True]


def test_exe_finds_an_executable_that_has_moved(segdbg, dump):
    source = segdbg.script("int main() { *(volatile int*)8 = 0; }", "main.cpp")
    subprocess.run(["g++", source, "-o", segdbg.folder / "main"], check=True)
    core = dump(["./main"])
    (segdbg.folder / "main").rename(segdbg.folder / "moved")
    assert "--exe" in segdbg("core", core).stdout
    segdbg("core", core, "--exe", "moved")
    assert [functions(crashed_thread(report), "native")[0] for report in segdbg.reports()] == ["", "main"]


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_off_core_gives_what_it_can(segdbg, job, dump, packed):
    core = dump(job(CRASH), "kernel")
    data = gzip.compress(core.read_bytes(), 1) if packed else core.read_bytes()
    core.write_bytes(data[: len(data) // 2])
    assert segdbg("core", core).returncode == 0
    report = segdbg.report()
    assert report["signal"]["address"] == "0x30" and any("cut off" in gap["why"] for gap in report["gaps"])


@pytest.mark.heavy
def test_what_is_not_a_usable_core(segdbg, dump):
    core = dump(["sh", "-c", "kill -SEGV $$"]).read_bytes()
    cases = {
        b"": "is empty",
        b"Segmentation fault\n": "segdbg explain",
        b"\x04\x22\x4d\x18....": "lz4 -d",
        b"ProblemType: Crash\n": "apport-unpack",
        Path(sys.executable).read_bytes(): "not a core file",
        core[:18] + b"\xf3\0" + core[20:]: "another CPU (RISC-V)",
        core[:100]: "cut off",
        lzma.compress(core)[:40]: "damaged",
    }
    for contents, words in cases.items():
        (segdbg.folder / "input").write_bytes(contents)
        done = segdbg("core", "input")
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert "no such file" in segdbg("core", "missing").stderr and not segdbg.out.exists()


def test_a_core_that_does_not_fit_when_unpacked(segdbg):
    (segdbg.folder / "big.gz").write_bytes(gzip.compress(b"\x7fELF" + b"x" * (4 << 20)))
    done = segdbg("core", "big.gz", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert done.returncode == 1 and "TMPDIR" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("by", ["kernel", "gcore"])
def test_a_bus_error_whose_handler_aborts(segdbg, job, dump, by):
    source = """
        import mmap
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGBUS, libc.abort)
        with open("data", "w+b") as file:
            file.truncate(8192)
            mapped = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        mapped[5000]
    """
    segdbg("core", dump(job(source), by, signals=1))
    assert [segdbg.report()["signal"][key] for key in ("name", "code")] == ["SIGBUS", "BUS_ADRERR"]


@pytest.mark.parametrize("by", ["run", "kernel"])
def test_an_overflow_into_a_guard_region(segdbg, job, dump, by):
    command = job("lib.overflow_guarded_stack()")
    if subprocess.run(command).returncode == 0:
        pytest.skip("this kernel has no guard regions")
    segdbg("run", *command) if by == "run" else segdbg("core", dump(command, by))
    (finding,) = segdbg.report()["findings"]
    assert (finding["id"], finding["confidence"]) == ("stack-overflow", "certain")
    assert f"{15 * resource.getpagesize() >> 10} KiB" in finding["summary"]

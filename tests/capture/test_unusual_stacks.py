"""Stacks that gdb cannot follow by itself, or that segdbg may not read."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from segdbg.native.elf.elf_file import ElfFile
from tests.harness import SEGDBG, crashed_thread, frames, functions, gdb_major
from tests.interpreters import build_of, found_interpreters
from tests.platform_skips import ON_AARCH64

WITH_PERF = [python for python in found_interpreters() if int(build_of(python).rstrip("t").split(".")[1]) >= 12]


@pytest.mark.skipif(gdb_major() < 10, reason="it cannot take an unwinder")
@pytest.mark.parametrize("python", WITH_PERF, ids=build_of)
def test_perf_trampolines_do_not_cut_the_stack(segdbg, job, launcher, python):
    _, script = job("def inner():\n    lib.write_at(0)\ndef outer():\n    inner()\nouter()")
    report = segdbg.crash(python, "-X", "perf", script, options=["--launcher", launcher])
    Path(f"/tmp/perf-{report['process']['pid']}.map").unlink(missing_ok=True)
    thread = crashed_thread(report)
    assert functions(thread, "python") == ["inner", "outer", "<module>"] and not frames(thread, "gap")
    assert all(frame["module"] for frame in frames(thread, "native"))
    assert "PyEval_EvalCode" in functions(thread, "native")


def test_generated_code_is_not_called_damage(segdbg, job):
    # Both clear the frame pointer, put zeros on the stack, and call their second argument.
    instructions = "ff7fbfa9 ff7fbfa9 1d0080d2 20003fd6 00000000" if ON_AARCH64 else "6a00 6a00 6a00 31ed ffd6 0f0b"
    source = f"""
        import mmap
        code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, prot=7)
        code.write(bytes.fromhex("{instructions}"))
        ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_void_p)(ctypes.addressof(ctypes.c_char.from_buffer(code)))(
            0, ctypes.cast(lib.read_at, ctypes.c_void_p)
        )
    """
    thread = crashed_thread(segdbg.crash(*job(source)))
    assert [frame["kind"] for frame in thread["frames"]] == ["native", "native", "gap", "python"]
    assert "generated at run time" in thread["frames"][2]["note"]


def test_a_library_whose_debug_info_gdb_cannot_unpack_keeps_its_names(segdbg, job, faults_library):
    library = segdbg.folder / "packed.so"
    subprocess.run(["objcopy", "--compress-debug-sections=zlib", faults_library, library], check=True)
    # Elf_Chdr starts with the method. No gdb knows number 9, just as gdb 12 does not know zstd.
    packed = ElfFile(str(library))
    with library.open("r+b") as file:
        os.pwrite(file.fileno(), b"\x09", packed.section(".debug_info").offset)
    packed.close()
    report = segdbg.crash(*job("lib.write_at(0)", library))
    assert "write_at" in functions(crashed_thread(report), "native") and not frames(crashed_thread(report), "gap")
    assert [gap["what"] for gap in report["gaps"]] == [f"source lines in {library}"]


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to give a capability up")
@pytest.mark.heavy
def test_root_without_the_capability_is_told_to_add_it(segdbg, job):
    def as_in_docker(*arguments):
        command = ["setpriv", "--bounding-set", "-sys_ptrace", SEGDBG, *arguments]
        return subprocess.run(command, cwd=segdbg.folder, capture_output=True, text=True)

    as_in_docker("run", "--", *job("os.setuid(4321)\nlib.write_at(0)"))
    report = segdbg.report()
    assert report["signal"]["name"] == "SIGSEGV" and "--cap-add=SYS_PTRACE" in report["gaps"][0]["remedy"]
    assert "damaged" not in str(crashed_thread(report))
    assert "--cap-add=SYS_PTRACE" in as_in_docker("doctor").stdout

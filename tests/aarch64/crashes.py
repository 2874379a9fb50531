"""aarch64's own crashes, and what each report must say.

On aarch64, `python -m tests.aarch64.crashes FOLDER` records them anew, for `recorded/`.
"""

import json
import lzma
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.harness import Segdbg, crashed_thread, findings, functions

HERE = Path(__file__).parent
RECORDED = HERE / "recorded"
SIGNING = ["gcc", "-g", "-O1", "-mbranch-protection=standard", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-w"]


class Crash(NamedTuple):
    call: str
    signal: str
    access: str | None
    cause: str
    words: str
    """Part of the cause's summary."""
    caller: str | None
    """A native function that must be on the stack."""


TEXT = int.from_bytes(b"a string", "little")
CRASHES = {
    "read": Crash("read_field(None)", "SIGSEGV", "read", "null-dereference", "8 bytes in", "read_field"),
    "write": Crash("write_element(None, 5)", "SIGSEGV", "write", "null-dereference", "0x14", "write_element"),
    "text": Crash(f"read_field(L({TEXT}))", "SIGSEGV", "read", "wild-address", "'a string'", "read_field"),
    # Without its top byte, 2.0 is NULL.
    "number": Crash("read_field(L(2 << 61))", "SIGSEGV", "read", "wild-address", "number 2", "read_field"),
    "tagged": Crash("write_constant(0x2a)", "SIGSEGV", "write", "write-to-read-only", "read-only", "write_constant"),
    "memset": Crash("clear_past_the_end()", "SIGSEGV", "write", "wild-address", "nothing", "clear_past_the_end"),
    "atomic": Crash("add_across_a_line()", "SIGBUS", "write", "misaligned-access", "multiple of 8", "add_atomically"),
    "wild atomic": Crash("add_atomically(L(0x123456d))", "SIGBUS", "write", "wild-address", "0x123", "add_atomically"),
    "null call": Crash("call(None)", "SIGSEGV", "execute", "bad-jump", "NULL function pointer", "call"),
    "odd call": Crash("call_between_instructions()", "SIGBUS", "execute", "bad-jump", "not aligned", "call"),
    "return": Crash("return_to(L(0x12345678))", "SIGSEGV", "execute", "bad-jump", "no caller", None),
    "overflow": Crash("recurse(0)", "SIGSEGV", "write", "stack-overflow", "through recurse", "recurse"),
    "trap": Crash("trap()", "SIGTRAP", None, "failed-check", "trap", "trap"),
    "zeros": Crash("run_zeros()", "SIGILL", None, "illegal-instruction", "jump into data", "run_zeros"),
    "newer cpu": Crash("use_new_instruction()", "SIGILL", None, "illegal-instruction", "MOPS", "use_new_instruction"),
    "handled": Crash("fault_with_handler(SVE)", "SIGSEGV", "read", "null-dereference", "0x8", "fault_with_handler"),
}


def build_library(folder):
    library = folder / "libarm.so"
    subprocess.run([*SIGNING, "-shared", "-fPIC", HERE / "programs" / "faults.c", "-o", library], check=True)
    return library


def command_for(crash, segdbg, library):
    source = f"""
        import ctypes
        lib, L, SVE = ctypes.CDLL({str(library)!r}), ctypes.c_ulong, " sve " in open("/proc/cpuinfo").read()
        def work():
            lib.{crash.call}
        work()
    """
    return [sys.executable, segdbg.script(source)]


def check(report, crash):
    assert (report["signal"]["name"], report["signal"]["access"]) == (crash.signal, crash.access)
    assert {cause for cause, confidence in findings(report).items() if confidence != "possible"} == {crash.cause}
    assert crash.words in report["findings"][0]["summary"]
    assert report["python_location"]["function"] == "work" and report["gaps"] == []
    native = functions(crashed_thread(report), "native")
    assert crash.caller is None or crash.caller in native
    assert crash.caller in (None, "recurse") or native[-1] == "_start"


def record(into):
    with tempfile.TemporaryDirectory() as name:
        folder, reports = Path(name), {}
        library = build_library(folder)
        for title, crash in CRASHES.items():
            segdbg = Segdbg(Path(tempfile.mkdtemp(dir=folder)))
            reports[title] = segdbg.crash(*command_for(crash, segdbg, library))
        (into / "reports.json.xz").write_bytes(lzma.compress(json.dumps(reports).encode()))
        alone = ["-nostdlib", "-static", "-Wl,--eh-frame-hdr"]
        subprocess.run([*SIGNING, *alone, HERE / "programs" / "tiny.c", "-o", "tiny"], cwd=folder, check=True)
        resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        subprocess.run(["./tiny"], cwd=folder, env={})
        for made in ("tiny", "core"):
            (into / f"{made}.xz").write_bytes(lzma.compress((folder / made).read_bytes()))


if __name__ == "__main__":
    record(Path(sys.argv[1]))

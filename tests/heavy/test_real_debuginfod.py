"""elfutils' debuginfod. It listens on every interface, so it runs where there is only loopback."""

import shutil
import subprocess

import pytest

from tests.harness import PROGRAMS, SEGDBG, crashed_thread

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not shutil.which("debuginfod"), reason="needs debuginfod")]

SESSION = """
    import os, signal, subprocess, sys, time, urllib.request
    job = [sys.executable, "-c", "import ctypes; ctypes.CDLL('./libvalues.so').enter(None)"]
    run = [sys.argv[1], "run", "--debuginfod", "--locals", "--", *job]
    os.environ.update(DEBUGINFOD_URLS="", DEBUGINFOD_CACHE_PATH="cache", no_proxy="*")
    os.mkdir("served")
    command = ["debuginfod", "-F", "-d", ":memory:", "-p", "8002", "served"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    # Its first grooming drops what is being scanned meanwhile, so the library comes after that.
    next(line for line in server.stdout if "groomed database" in line)
    os.rename("unstripped.so", "served/libvalues.so")
    while True:
        try:
            urllib.request.urlopen(f"http://127.0.0.1:8002/buildid/{sys.argv[2]}/debuginfo")
            break
        except OSError:
            server.send_signal(signal.SIGUSR1)  # scan again
            time.sleep(1)
    os.environ["DEBUGINFOD_URLS"] = "http://127.0.0.1:8002"
    subprocess.run(run)
    server.kill()
    server.wait()
    subprocess.run(run)
"""


def test_names_source_and_variables_from_the_server_and_then_from_the_cache(segdbg, offline):
    build_id, library = "ef" * 20, segdbg.folder / "unstripped.so"
    flags = ["-g", "-O2", "-w", "-shared", "-fPIC", f"-Wl,--build-id=0x{build_id}"]
    subprocess.run(["g++", *flags, PROGRAMS / "values.cpp", "-o", library], check=True)
    subprocess.run(["strip", library, "-o", segdbg.folder / "libvalues.so"], check=True)
    output = offline("python", segdbg.script(SESSION), SEGDBG, build_id).stdout
    assert output.count("fetching debug info for libvalues.so") == 1, output
    fetched, cached = segdbg.reports()
    for report in (fetched, cached):
        frame = next(frame for frame in crashed_thread(report)["frames"] if frame["arguments"])
        assert frame["source"].endswith("// CRASH") and frame["arguments"]["scale"] == "0.25"
    assert "libvalues" not in cached["gaps"][0]["why"]

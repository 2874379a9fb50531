import subprocess
import sys
import textwrap

import pytest

from tests.harness import PROGRAMS


@pytest.fixture(scope="session")
def faults_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("native") / "libfaults.so"
    flags = ["-g", "-O1", "-shared", "-fPIC", "-pthread", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-w"]
    subprocess.run(["g++", *flags, "-Wl,--build-id", PROGRAMS / "faults.cpp", "-o", library], check=True)
    return library


@pytest.fixture
def job(segdbg, faults_library):
    """Writes a script in which `lib` is faults.cpp, and returns its command. The source starts on line 3."""

    def write(source, library=faults_library):
        header = f"import ctypes, os, signal, sys, threading\nlib = ctypes.CDLL({str(library)!r})\n"
        return [sys.executable, segdbg.script(header + textwrap.dedent(source).lstrip("\n"))]

    return write

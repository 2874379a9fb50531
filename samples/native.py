"""Builds the samples' C++ on first use. It needs g++ and no Python headers."""

import ctypes
import hashlib
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def build(name, *flags, output=None):
    """Compile cpp/NAME.cpp, unless that has been done, and return the library's path."""
    source = HERE / "cpp" / f"{name}.cpp"
    # As in a wheel: optimised, with symbols and without debug info.
    command = ["g++", "-std=c++11", "-O1", "-shared", "-fPIC", "-pthread", str(source), *map(str, flags)]
    version = hashlib.sha256(source.read_bytes() + repr(command).encode()).hexdigest()[:8]
    library = HERE / "build" / version / (output or f"lib{name}.so")
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_name(f"{library.name}.{os.getpid()}")
        try:
            subprocess.run([*command, "-o", str(draft)], check=True)
        except FileNotFoundError:
            sys.exit("This sample needs g++. On Debian or Ubuntu: apt-get install g++")
        draft.replace(library)  # at once, since another run may be loading it
    return library


def load(name, *flags, holding_gil=False):
    """The library, through ctypes. Its functions run with the GIL released, unless `holding_gil`."""
    return (ctypes.PyDLL if holding_gil else ctypes.CDLL)(str(build(name, *flags)))

import pytest

from segdbg.frames.libraries import is_c_library, is_python_library

C_LIBRARIES = [
    "/usr/lib/x86_64-linux-gnu/libc.so.6",
    "/lib64/libc-2.17.so",
    "/lib64/libc-2.28.so (deleted)",
    "/lib64/libpthread-2.17.so",
    "libpthread.so.0",
    "/lib/ld-musl-x86_64.so.1",
    "libc.musl-aarch64.so.1",
    "/usr/lib/system/libsystem_kernel.dylib",
]
PYTHONS = [
    "/opt/conda/bin/python3.12",
    "/usr/bin/python3.13t",
    "python",
    "/usr/lib/libpython3.11.so.1.0",
    "libpython3.7m.so",
    "libpython3.12.dylib",
    "/Library/Frameworks/Python.framework/Versions/3.12/Python",
    r"C:\Python312\python312.dll",
]
NEITHER = [
    None,
    "",
    "libc10.so",
    "libc++.so.1",
    "libc-client.so.2007",
    "libpthreadpool.so",
    "libtorch_python.so",
    "python.cpython-312-x86_64-linux-gnu.so",
    "/usr/lib/python3.12/lib-dynload/mmap.so",
]


@pytest.mark.parametrize("path", C_LIBRARIES + PYTHONS + NEITHER)
def test_a_library_is_told_by_its_file_name(path):
    assert is_c_library(path) == (path in C_LIBRARIES)
    assert is_python_library(path) == (path in PYTHONS)

"""The standard library, libc and the interpreter as Windows, macOS and musl name them."""

import pytest

from segdbg.frames.origins import Origin, python_origin
from segdbg.frames.plumbing import is_plumbing
from segdbg.model.facts import Facts, Frame


@pytest.mark.parametrize(
    ("file", "origin"),
    [
        (r"C:\Anaconda3\envs\geo\lib\threading.py", Origin.STDLIB),
        (r"D:\tools\py\Lib\concurrent\futures\thread.py", Origin.STDLIB),
        (r"C:\app\lib\geometry.py", Origin.USER),
        ("/app/lib/queue.py", Origin.USER),
    ],
)
def test_the_standard_library(file, origin):
    assert python_origin(file) is origin


@pytest.mark.parametrize(
    "fields",
    [
        {"module": "/lib/ld-musl-aarch64.so.1"},
        {"module": "libc.musl-x86_64.so.1"},
        {"function": "get_meta", "file": "src/malloc/mallocng/meta.h"},
        {"module": "/usr/lib/libSystem.B.dylib"},
        {"function": "_platform_memmove$VARIANT$Haswell"},
        {"module": "org.python.python"},
        {"module": r"C:\Windows\System32\KERNELBASE.dll"},
    ],
)
def test_plumbing(fields):
    assert is_plumbing(Frame(kind="native", **fields), Facts(kind="log"))

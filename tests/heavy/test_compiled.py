"""Frames of numba, Cython and Rust, from the real compilers."""

import os
import shutil
import subprocess

import pytest

from tests.harness import crashed_thread, functions

pytestmark = pytest.mark.heavy


def test_numba(segdbg, jobs, launcher):
    script = segdbg.script("""
        import numba, numpy
        @numba.njit
        def put(values, index):
            values[index] = 1.0
        put(numpy.zeros(3), 1 << 44)
    """)
    report = segdbg.crash("python", script, options=["--launcher", launcher])
    assert "__main__::put" in report["culprit"]["function"] and report["python_location"]["line"] == 5
    assert "JIT  __main__::put" in segdbg("show").stdout


def test_cython(segdbg, jobs):
    source = """
        cdef class Table:
            cdef int* rows
            def lookup(self, int index):
                return self.rows[index]
    """
    subprocess.run(["cythonize", "-3", "-i", segdbg.script(source, "fast.pyx")], cwd=segdbg.folder, check=True)
    report = segdbg.crash("python", "-c", "import fast; fast.Table().lookup(3)")
    assert report["culprit"]["function"] == "fast.Table.lookup"


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust(segdbg, jobs, flags):
    source = """
        mod reader {
            #[inline(never)]
            pub fn next(at: *const u32) -> u32 { unsafe { at.read_volatile() } }
        }
        #[no_mangle]
        pub extern "C" fn decode(at: *const u32) -> u32 { reader::next(at) + 1 }
    """
    build = ["rustc", "-O", "--crate-type=cdylib", *flags, segdbg.script(source, "codec.rs")]
    subprocess.run(build, cwd=segdbg.folder, check=True)
    report = segdbg.crash("python", "-c", "import ctypes; ctypes.CDLL('./libcodec.so').decode(16)")
    assert any(name.startswith("codec::reader::next") for name in functions(crashed_thread(report), "native"))
    assert "Rust codec::reader::next" in segdbg("show").stdout


def test_cythons_own_line_and_variables_and_numpys_shapes(segdbg, jobs):
    source = """
        def walk(items, long index):
            cdef double[3] cells
            return cells[index]
    """
    build = ["cythonize", "-3", "-i", "-X", "boundscheck=False", segdbg.script(source, "geo.pyx")]
    subprocess.run(build, cwd=segdbg.folder, check=True, env=os.environ | {"CFLAGS": "-g -O0"})
    script = segdbg.script("""
        import geo, numpy
        def main(points, masked):
            geo.walk([points], 1 << 40)
        main(numpy.zeros((37, 5), "float32"), numpy.ma.zeros(3))
    """)
    native, *rest = crashed_thread(segdbg.crash("python", script, options=["--locals"]))["frames"]
    assert (native["file"], native["line"], native["source"]) == ("geo.pyx", 3, "return cells[index]")
    assert native["arguments"] == {"items": "[ndarray (37, 5) float32]", "index": str(1 << 40)}
    main = next(frame for frame in rest if frame["function"] == "main")
    assert main["locals"] == {"points": "ndarray (37, 5) float32", "masked": "MaskedArray (3,) float64"}

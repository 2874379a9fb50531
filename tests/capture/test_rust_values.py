"""Rust's variables, from the real compiler."""

import shutil
import subprocess
import sys

import pytest

from tests.harness import crashed_thread, frames

SOURCE = """
    pub struct PyObject { count: isize }
    pub struct Bound(std::marker::PhantomData<u8>, std::ptr::NonNull<PyObject>);
    #[no_mangle]
    pub extern "C" fn peek(object: *mut PyObject) -> f64 {
        let (name, cells) = (String::from("bob"), vec![1.5; 1000]);
        let (part, word) = (&cells[..2], &name[1..]);
        let handle = Bound(std::marker::PhantomData, std::ptr::NonNull::new(object).unwrap());
        unsafe { *cells.as_ptr().wrapping_add(1 << 42) }
    }
"""


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_strings_vectors_and_handles(segdbg):
    source = segdbg.script(SOURCE, "codec.rs")
    subprocess.run(["rustc", "-g", "-Awarnings", "--crate-type=cdylib", source], cwd=segdbg.folder, check=True)
    call = "import ctypes; ctypes.PyDLL('./libcodec.so').peek(ctypes.py_object({'rows': 1}))"
    report = segdbg.crash(sys.executable, "-c", call, options=["--locals"])
    assert frames(crashed_thread(report), "native")[0]["locals"] == {
        "name": "'bob'",
        "word": "'ob'",
        "cells": "length 1000 [" + "1.5, " * 10 + "...]",
        "part": "length 2 [1.5, 1.5]",
        "handle": "{'rows': 1}",
    }

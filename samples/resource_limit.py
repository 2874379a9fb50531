"""An allocation fails under a limit on address space, as `ulimit -v` or a batch scheduler sets."""

import ctypes
import resource

import native

tables = native.load("tables")


def load_table(cells):
    tables.reserve_cells(ctypes.c_long(cells))


resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
load_table(cells=3 << 30)

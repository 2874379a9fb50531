"""The log formats: three tables of rules, and a parser for each format that needs more state than rules keep."""

from segdbg.logs.formats import (
    asan,
    gdb,
    in_process,
    lldb,
    notices,
    post_mortem,
    py_bt,
    rust,
    segdbg_report,
    torchrun,
    valgrind,
)

FORMATS = (
    segdbg_report.FORMAT,
    in_process.OMNITRACE,
    post_mortem.SYSTEMD,
    in_process.BACKWARD,
    asan.FORMAT,
    valgrind.FORMAT,
    in_process.C10,
    lldb.FORMAT,
    gdb.FORMAT,
    py_bt.FORMAT,
    in_process.FAULTHANDLER,
    post_mortem.PYSTACK,
    in_process.GLOG,
    in_process.MPI,
    in_process.GLIBC,
    post_mortem.MACOS,
    rust.FORMAT,
    post_mortem.DMESG,
    torchrun.FORMAT,
    notices.FORMAT,
)
"""A line belongs to the first format that reads it, so of two similar formats the stricter comes first."""

"""Stacks of the tail-call interpreter, written to its shape."""

import pytest

from segdbg.frames.worth_showing import telling_frames
from tests.logs.pastes import explain

OUTER = ["_PyEval_EvalFrameDefault", "PyEval_EvalCode"]


def gdb(names):
    lines = (f"#{depth}  {0x7FFFF7A01008 + 64 * depth:#018x} in {name} ()\n" for depth, name in enumerate(names))
    return "Program received signal SIGSEGV, Segmentation fault.\n(gdb) bt\n" + "".join(lines)


def lldb(names):
    lines = (
        f"    frame #{depth}: {0x101008 + 64 * depth:#018x} {'geo.so' if name == 'walk' else 'python3.14'}`{name} + 8\n"
        for depth, name in enumerate(names)
    )
    return "* thread #1, stop reason = EXC_BAD_ACCESS (code=1, address=0x8)\n" + "".join(lines)


@pytest.mark.parametrize("debugger", [gdb, lldb])
@pytest.mark.parametrize("suffix", ["", ".llvm.1028235165", ".cold", ".llvm.71.warm", ".llvm.71.cold.1"])
def test_handlers_are_the_eval_loop(debugger, suffix):
    handler = f"_TAIL_CALL_CALL{suffix}"
    report = explain(debugger(["walk", "PyObject_Vectorcall", handler, *OUTER]))
    assert report.culprit.function == "walk" and list(telling_frames(report.crashed_thread, report)) == [0]
    assert report.signature == explain(debugger(["walk", "PyObject_Vectorcall", *OUTER])).signature

    in_handler = explain(debugger([handler, *OUTER]))
    assert in_handler.culprit.function == handler
    assert in_handler.signature == explain(debugger(["_TAIL_CALL_CALL", *OUTER])).signature

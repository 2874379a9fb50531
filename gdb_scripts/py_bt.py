"""Python frames from CPython's own gdb helper, which needs the interpreter's debug info."""

import contextlib
import io
import re
from typing import Any, Dict, List

import gdb

from . import threads, unwind

_FRAME = re.compile(r'^  File "(.*)", line (\S+), in (.*)$', re.MULTILINE)
_helper: Dict[str, Any] = {"__name__": "cpython_gdb_helper"}


def load(path: str) -> bool:
    """Run the helper here, since gdb would decline to auto-load it. False if the interpreter has no debug info."""
    try:
        gdb.lookup_type("PyObject")
    except gdb.error:
        return False
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), _helper)
    return True


def groups(tid: int, limit: int) -> List[Dict[str, Any]]:
    """What `py-bt` prints for each activation of the eval loop, with that native frame's stack pointer."""
    found = []
    with contextlib.suppress(gdb.error):
        for native in unwind.walk(threads.by_tid()[tid], limit):
            frame = _helper["Frame"](native)
            if frame.is_evalframe():
                found.append({"anchor": threads.register(native, "sp"), "frames": _python_frames(frame)})
    return found


def _python_frames(frame: Any) -> List[Dict[str, Any]]:
    # The helper's classes change with every Python version, so its printed output is parsed instead.
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.suppress(Exception):
        frame.print_traceback()
    return [
        {"kind": "python", "file": file, "line": int(line) if line.isdigit() else None, "function": function}
        for file, line, function in _FRAME.findall(printed.getvalue())
    ]

"""Pretty-printers: libstdc++'s, and one for Python's objects that needs no debug info for the interpreter."""

import contextlib
import glob
import os
import re
import sys
from typing import Any, Optional

import gdb

from . import console

# gdb runs these, so they are looked for only beside gdb and in the system's folders, never among the job's files.
_LIBSTDCXX = (
    os.path.join(gdb.PYTHONDIR, "../../gcc*/python"),
    "/usr/share/gcc*/python",
    "/usr/share/gcc-data/*/*/python",
)
_PYTHON_OBJECT = re.compile(r"_object|_typeobject|(?:tag)?Py\w*Object(?:_fields)?|[\w:]+::Py(?:Object|Any)")


def install(for_python: bool) -> None:
    sys.path.extend(folder for pattern in _LIBSTDCXX for folder in sorted(glob.glob(pattern), reverse=True))
    with contextlib.suppress(ImportError):  # a container then shows its fields
        from libstdcxx.v6 import register_libstdcxx_printers

        register_libstdcxx_printers(None)
    if for_python:
        gdb.current_progspace().pretty_printers.append(_python_printer)


def python_repr(value: Any) -> Optional[str]:
    """For a `PyObject*`. The stub has segdbg's own reader of Python's objects."""
    kind = value.type.strip_typedefs()
    if kind.code != gdb.TYPE_CODE_PTR:
        return None
    names = (kind.target().unqualified().name, kind.target().strip_typedefs().tag)
    if not any(_PYTHON_OBJECT.fullmatch(name or "") for name in names) or not int(value):
        return None
    said = console.output_of("maintenance packet qsegdbg.repr:{:x}".format(int(value)))
    answer = re.search(r'received: "([0-9a-f]+)"', said)
    text = bytes.fromhex(answer.group(1)).decode() if answer else None
    return None if text == "<unreadable>" else text


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        return self._text


def _python_printer(value: Any) -> Optional[_Text]:
    with contextlib.suppress(gdb.error):
        text = python_repr(value)
        return _Text(text) if text else None
    return None
